// What a file of tensors holds, in one form for all types of file.

#ifndef TFMT_IO_CATALOG_H_
#define TFMT_IO_CATALOG_H_

#include <optional>
#include <string>
#include <vector>

#include "tfmt/archive.h"
#include "tfmt/quantization.h"

namespace tfmt {

struct Catalog {
  struct Payload {
    int64_t offset = 0;
    int64_t size = 0;
    std::vector<uint64_t> checksums = {};
  };

  struct Array {
    Layout layout;
    size_t payload;  // Its place in `payloads`.
  };

  struct Entry {
    std::vector<Array> arrays;  // The values, then the scales and zero points if there are any.
    std::optional<Groups> groups = {};
    std::string axis_names = {};
    std::optional<DType> compute_dtype = {};
    std::vector<std::pair<std::string, size_t>> opaque = {};  // Key and payload.
  };

  int64_t chunk_bytes = 0;  // 0 if there are no checksums.
  std::vector<Payload> payloads;
  std::vector<std::string> names;
  std::vector<Entry> entries;  // One per name.
  Metadata metadata;
};

// The payload's part of a mapped `file`.
Storage PayloadIn(const Storage& file, const Catalog::Payload& payload);

// The tensor of `entry` over a mapped `file`. It reads no payload.
absl::StatusOr<Tensor> TensorIn(const Storage& file, const Catalog& catalog,
                                const Catalog::Entry& entry);

// Refuses a name, key or value that is not UTF-8.
absl::Status CheckText(std::string_view what, std::string_view text);
absl::Status CheckMetadata(const Metadata& metadata);

}  // namespace tfmt

#endif  // TFMT_IO_CATALOG_H_
