// The checks that make a shape or an index map safe to compute with.

#ifndef TFMT_LAYOUT_MAP_CHECKS_H_
#define TFMT_LAYOUT_MAP_CHECKS_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/dtype.h"
#include "tfmt/index_map.h"

namespace tfmt {

inline constexpr size_t kMaxDigits = 128;

absl::Status CheckDType(DType dtype);
absl::Status CheckShape(DimSpan shape);
// `what` names `shape` in the error.
absl::Status CheckIndex(DimSpan index, DimSpan shape, std::string_view what);
absl::Status CheckPermutation(absl::Span<const int> order, int rank);

// After this passes, no sum of the map's digits times their strides overflows.
absl::Status CheckMap(const IndexMap& map);

// `axis` in [0, rank), counting a negative one from the end.
absl::StatusOr<int> ResolveAxis(int axis, int rank);

}  // namespace tfmt

#endif  // TFMT_LAYOUT_MAP_CHECKS_H_
