// How much the error of each value counts while a tensor is quantized.

#ifndef TFMT_QUANTIZE_IMPORTANCE_H_
#define TFMT_QUANTIZE_IMPORTANCE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace tfmt {

// Refuses a number that is negative or not finite.
absl::Status CheckImportance(absl::Span<const float> numbers);

// The weights of a row-major tensor's values. All rows of a matrix have the same ones.
class Importance {
 public:
  // `numbers` has one row of `columns` for each matrix of the tensor, or one for all. They must
  // pass CheckImportance. Only their ratios within a row matter, and a row of zeros weighs all
  // alike.
  Importance(absl::Span<const float> numbers, int64_t columns, int64_t tensor_values);

  // Writes the weights of `count` values, of which the first has the row-major `index`.
  void Fill(int64_t index, int64_t count, float* out) const;

 private:
  std::vector<float> weights_;
  int64_t columns_;
  int64_t matrix_values_;
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_IMPORTANCE_H_
