// Reading and writing one element, in any format and dtype. For many, use Reorder or Evaluate. Many
// threads may call these, unless one writes a byte that another touches.

#ifndef TFMT_ELEMENT_H_
#define TFMT_ELEMENT_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/expr.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// The element at a logical index, dequantized and cast to T: double, int64_t, uint64_t or bool.
// Negative indices count from the end.
//
//   absl::StatusOr<double> value = GetElement<double>(x, {0, 3, 1, 1});
template <typename T>
[[gnu::visibility("default")]] absl::StatusOr<T> GetElement(const Tensor& tensor, DimSpan index);

// Sets it to `value`, cast or quantized to the tensor's dtype.
absl::Status SetElement(const Tensor& tensor, DimSpan index, const Expr& value);

// The same by flat index, which counts elements in row-major logical order.
template <typename T>
[[gnu::visibility("default")]] absl::StatusOr<T> GetFlat(const Tensor& tensor, int64_t flat);
absl::Status SetFlat(const Tensor& tensor, int64_t flat, const Expr& value);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_ELEMENT_H_
