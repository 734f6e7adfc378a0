#include "io/values/underflow.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/encoding.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// Cuts a tensor into patches of whole blocks, each of which lies in one matrix.
class Patches {
 public:
  Patches(DimSpan shape, Format encoding, int64_t values) : size_(shape.size(), 1) {
    const Extents unit = EncodingOf(encoding)->unit;
    const size_t rank = shape.size();
    size_[rank - 1] = std::min(RoundUp(values / 8, unit.columns), shape[rank - 1]);
    if (rank > 1)
      size_[rank - 2] = std::min(RoundUp(values / size_.back() + 1, unit.rows), shape[rank - 2]);
    // Blocks that run on from row to row may fit no patch but the whole.
    if (!Layout::Create(DType::kF32, size_, encoding).ok())
      size_.assign(shape.begin(), shape.end());
    for (size_t axis = 0; axis < rank; ++axis) count_ *= CeilDiv(shape[axis], size_[axis]);
  }

  int64_t count() const { return count_; }

  // In new row-major f32 memory.
  absl::StatusOr<Tensor> Read(Tensor tensor, int64_t patch) const {
    for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
      const int64_t places = CeilDiv(tensor.shape()[axis], size_[axis]);
      const int64_t start = patch % places * size_[axis];
      TFMT_ASSIGN_OR_RETURN(tensor, Slice(tensor, axis, start, start + size_[axis]));
      patch /= places;
    }
    TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kF32, tensor.shape()));
    TFMT_ASSIGN_OR_RETURN(Tensor copy, Tensor::Empty(plain));
    TFMT_RETURN_IF_ERROR(Reorder(tensor, copy));
    return copy;
  }

 private:
  Dims size_;
  int64_t count_ = 1;
};

absl::Span<float> FloatsOf(const Tensor& plain) {
  return {static_cast<float*>(plain.data()), static_cast<size_t>(plain.layout().element_count())};
}

absl::StatusOr<double> SquaredError(const Tensor& plain, Format encoding) {
  TFMT_ASSIGN_OR_RETURN(const Tensor encoded, To(plain, encoding));
  TFMT_ASSIGN_OR_RETURN(const Tensor decoded, To(encoded, Format(), DType::kF32));
  const absl::Span<float> before = FloatsOf(plain);
  const absl::Span<float> after = FloatsOf(decoded);
  double sum = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    const double error = double{after[i]} - before[i];
    sum += error * error;
  }
  return sum;
}

// Measures at most `most_patches` patches of about `patch_values` values, spread over the tensor.
absl::StatusOr<Underflow> MeasureUnderflow(const Tensor& source, Format encoding,
                                           int64_t patch_values, int64_t most_patches) {
  const Patches patches(source.shape(), encoding, patch_values);
  const int64_t step = CeilDiv(patches.count(), most_patches);
  double values = 0;
  double errors = 0;
  double usual_errors = 0;
  for (int64_t patch = step / 2; patch < patches.count(); patch += step) {
    TFMT_ASSIGN_OR_RETURN(const Tensor plain, patches.Read(source, patch));
    float largest = 0;
    for (const float value : FloatsOf(plain)) {
      largest = std::max(largest, std::abs(value));
      values += double{value} * value;
    }
    if (largest == 0 || largest >= 4) continue;
    TFMT_ASSIGN_OR_RETURN(const double error, SquaredError(plain, encoding));
    const int shift = 2 - std::ilogb(largest);
    const double factor = std::ldexp(1.0, shift);
    for (float& value : FloatsOf(plain)) value = static_cast<float>(value * factor);
    TFMT_ASSIGN_OR_RETURN(const double enlarged, SquaredError(plain, encoding));
    errors += error;
    usual_errors += enlarged / factor / factor;
  }
  // A sample of zeros says nothing of the rest.
  if (values == 0) return Underflow{step > 1 ? 1.0 : 0.0, 0};
  return Underflow{std::sqrt(errors / values), std::sqrt(usual_errors / values)};
}

}  // namespace

std::optional<Underflow> FindUnderflow(const Tensor& source, Format encoding) {
  if (source.rank() == 0 || source.layout().element_count() == 0) return std::nullopt;
  const absl::StatusOr<Underflow> sample = MeasureUnderflow(source, encoding, 2 << 10, 4);
  if (!sample.ok() || !sample->is_harmful()) return std::nullopt;
  const absl::StatusOr<Underflow> whole =
      MeasureUnderflow(source, encoding, 64 << 10, source.layout().element_count());
  return whole.ok() && whole->is_harmful() ? std::optional(*whole) : std::nullopt;
}

}  // namespace tfmt
