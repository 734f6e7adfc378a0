// safetensors: the length of a JSON header, the header, then row-major payloads with no gaps.

#ifndef TFMT_IO_SAFETENSORS_H_
#define TFMT_IO_SAFETENSORS_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/catalog.h"

namespace tfmt {

bool LooksLikeSafetensors(const Storage& file);
absl::StatusOr<Catalog> ReadSafetensorsCatalog(const Storage& file);

bool HasSafetensorsExtension(std::string_view path);

// The header comes first, so all tensors are declared before `produce(i)` is asked for each, once.
absl::Status WriteSafetensors(const std::string& path,
                              const std::vector<std::pair<std::string, Layout>>& declared,
                              const Metadata& metadata,
                              absl::FunctionRef<absl::StatusOr<Tensor>(size_t)> produce);

}  // namespace tfmt

#endif  // TFMT_IO_SAFETENSORS_H_
