#include "io/values/underflow.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "base/arithmetic.h"
#include "base/status.h"
#include "base/table_lock.h"
#include "encoding/placement.h"
#include "io/values/blocks.h"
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
    TFMT_RETURN_IF_ERROR(Reorder(AtItsFirstByte(tensor), copy));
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

// Whether evenly spread values below 2^`exponent` are quantized as well as large ones.
absl::StatusOr<bool> MeasureIsAmple(Format encoding, int exponent) {
  const Encoding& own = *EncodingOf(encoding);
  TFMT_ASSIGN_OR_RETURN(
      const Layout layout,
      Layout::Create(DType::kF32, ShapeOfMatrix(own, {RoundUp(4, own.unit.rows),
                                                      RoundUp(256, own.unit.columns)})));
  TFMT_ASSIGN_OR_RETURN(const Tensor plain, Tensor::Empty(layout));
  const auto error_at = [&](int power) -> absl::StatusOr<double> {
    std::minstd_rand random;  // NOLINT: the result must not vary.
    for (float& value : FloatsOf(plain))
      value = std::ldexp(static_cast<float>(random() % 2001) / 1000 - 1, power);
    TFMT_ASSIGN_OR_RETURN(const double error, SquaredError(plain, encoding));
    return std::ldexp(error, -2 * power);
  };
  TFMT_ASSIGN_OR_RETURN(const double error, error_at(exponent));
  TFMT_ASSIGN_OR_RETURN(const double usual_error, error_at(2));
  return error <= 1.5 * usual_error;
}

// Whether values of this RMS are well above those that underflow. That spares most tensors the
// quantizing of their samples.
bool IsAmple(Format encoding, double rms) {
  if (!std::isfinite(rms)) return false;
  static auto& known = *new std::map<std::pair<const Encoding*, int>, bool>;
  const std::pair key(&*EncodingOf(encoding), std::ilogb(rms));
  if (const auto lock = LockTables(); known.contains(key)) return known[key];
  const bool ample = MeasureIsAmple(encoding, key.second).value_or(false);
  const auto lock = LockTables();
  return known[key] = ample;
}

// Measures at most `most_patches` patches of about `patch_values` values, spread over the tensor.
absl::StatusOr<Underflow> MeasureUnderflow(const Tensor& source, Format encoding,
                                           int64_t patch_values, int64_t most_patches,
                                           bool is_sample) {
  const Patches patches(source.shape(), encoding, patch_values);
  const int64_t step = CeilDiv(patches.count(), most_patches);
  double values = 0;
  double errors = 0;
  double usual_errors = 0;
  for (int64_t patch = step / 2; patch < patches.count(); patch += step) {
    TFMT_ASSIGN_OR_RETURN(const Tensor plain, patches.Read(source, patch));
    float largest = 0;
    double squares = 0;
    const absl::Span<float> floats = FloatsOf(plain);
    const float* data = floats.data();
#pragma omp simd reduction(max : largest) reduction(+ : squares)
    for (size_t i = 0; i < floats.size(); ++i) {
      const float size = std::abs(data[i]);
      largest = size > largest ? size : largest;
      squares += double{size} * size;
    }
    values += squares;
    if (largest == 0 || largest >= 4) continue;
    if (is_sample && IsAmple(encoding, std::sqrt(squares / static_cast<double>(floats.size()))))
      continue;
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
  const absl::StatusOr<Underflow> sample = MeasureUnderflow(source, encoding, 2 << 10, 4, true);
  if (!sample.ok() || !sample->is_harmful()) return std::nullopt;
  const absl::StatusOr<Underflow> whole =
      MeasureUnderflow(source, encoding, 64 << 10, source.layout().element_count(), false);
  return whole.ok() && whole->is_harmful() ? std::optional(*whole) : std::nullopt;
}

}  // namespace tfmt
