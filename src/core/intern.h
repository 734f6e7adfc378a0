// The table that gives equal formats one handle, and the two kinds that the core itself needs.

#ifndef TFMT_CORE_INTERN_H_
#define TFMT_CORE_INTERN_H_

#include <memory>

#include "tfmt/format.h"

namespace tfmt {

// The handle of the format with this one's kind and parameters, and with this `identity`.
Format InternFormat(std::unique_ptr<TensorFormat> format, std::string identity);
inline Format InternFormat(std::unique_ptr<TensorFormat> format) {
  return InternFormat(std::move(format), {});
}

std::unique_ptr<TensorFormat> NewStridedFormat();
std::unique_ptr<TensorFormat> NewMappedFormat();

// The row-major map of `shape`, with `blocks` innermost.
absl::StatusOr<IndexMap> RowMajorMap(DimSpan shape, absl::Span<const Block> blocks = {});

}  // namespace tfmt

#endif  // TFMT_CORE_INTERN_H_
