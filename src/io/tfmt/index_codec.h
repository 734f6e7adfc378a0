// A catalog as the FlatBuffer of schema/archive.fbs.

#ifndef TFMT_IO_TFMT_INDEX_CODEC_H_
#define TFMT_IO_TFMT_INDEX_CODEC_H_

#include <optional>
#include <string>

#include "io/catalog.h"

namespace tfmt {

// Refuses a catalog too large for an index.
absl::StatusOr<Storage> EncodeIndex(const Catalog& catalog);

// `bytes` are aligned to 8. `payloads_end` is absent if the payloads lie in shards.
absl::StatusOr<Catalog> DecodeIndex(const Storage& bytes, std::optional<uint64_t> payloads_end);

}  // namespace tfmt

#endif  // TFMT_IO_TFMT_INDEX_CODEC_H_
