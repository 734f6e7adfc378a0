#include "bench/engine/check.h"

#include <cmath>
#include <random>

#include "base/status.h"
#include "layout/axis_map.h"
#include "reference/reference.h"
#include "tensor/quantization.h"
#include "tfmt/tfmt.h"

namespace tfmt::bench {
namespace {

using reference::Real;

uint64_t BitsAt(const Tensor& tensor, DimSpan index) {
  return reference::LoadBits(tensor, *tensor.layout().OffsetOf(index));
}

float ScaleAt(const Tensor& tensor, DimSpan index) {
  if (tensor.quantization() == nullptr) return 1;
  const Tensor scales = *SpreadParameters(tensor.quantization()->scales, tensor);
  return static_cast<float>(reference::Decode(scales.dtype(), BitsAt(scales, index)));
}

float ValueAt(const Tensor& tensor, DimSpan index) {
  if (tensor.layout().is_encoded())
    return reference::EncodedValue(tensor, tensor.layout().map().OffsetOf(index));
  const Real stored = reference::Decode(tensor.dtype(), BitsAt(tensor, index));
  return static_cast<float>(stored) * ScaleAt(tensor, index);
}

Real Rounded(DType dtype, Real value) {
  return reference::Decode(dtype, reference::Encode(dtype, value));
}

// The bits of a plain job's result, from those of its inputs.
uint64_t PlainResult(const Job& job, uint64_t x, uint64_t y) {
  const DType a = job.inputs().front().dtype();
  const DType b = job.inputs().back().dtype();
  const DType out = job.output().dtype();
  if (job.inputs().size() == 1)
    return a == out ? x : reference::Encode(out, reference::Decode(a, x));
  if (!IsFloat(a) && a == b && a == out) return (x + y) & ~uint64_t{0} >> (64 - BitWidth(out));
  const Real sum = reference::Decode(a, x) + reference::Decode(b, y);
  return reference::Encode(out, IsFloat(a) && BitWidth(a) <= 32 ? static_cast<float>(sum) : sum);
}

absl::StatusOr<bool> AllBytesAgree(const Job& job, const std::vector<Tensor>& inputs) {
  const Tensor& a = inputs.front();
  const Tensor& b = inputs.back();
  TFMT_ASSIGN_OR_RETURN(const Tensor expected, Tensor::Zeros(job.output().layout()));
  reference::ForEachElement({a.layout(), b.layout(), expected.layout()}, [&](const int64_t* at) {
    reference::StoreBits(
        expected, at[2],
        PlainResult(job, reference::LoadBits(a, at[0]), reference::LoadBits(b, at[1])));
  });
  return reference::SameUpToNan(job.output(), expected);
}

double ExactReduction(const Job& job, DimSpan index) {
  Tensor part = job.inputs()[0];
  for (int axis = 0; axis < part.rank(); ++axis) {
    if (job.output().shape()[axis] > 1) part = *Slice(part, axis, index[axis], index[axis] + 1);
  }
  std::optional<double> result;
  reference::ForEachElement({part.layout()}, [&](const int64_t* at) {
    auto value = static_cast<double>(
        part.layout().is_encoded()
            ? reference::EncodedValue(part, at[0])
            : reference::Decode(part.dtype(), reference::LoadBits(part, at[0])));
    if (job.meaning().squares) value = static_cast<float>(value * value);
    result = result ? job.meaning().combine(*result, value) : value;
  });
  return *result / (job.test().op == "mean" ? part.layout().element_count() : 1);
}

bool ElementAgrees(const Job& job, const std::vector<Tensor>& inputs, DimSpan index) {
  const Tensor& out = job.output();
  if (job.is_plain()) {
    return BitsAt(out, index) ==
           PlainResult(job, BitsAt(inputs.front(), index), BitsAt(inputs.back(), index));
  }
  std::vector<float> values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(ValueAt(input, index));
  const double exact = job.meaning().exact != nullptr ? job.meaning().exact(values.data())
                                                      : ExactReduction(job, index);
  const float got = ValueAt(out, index);
  // The weights have a deviation of 0.05, and no encoding of 2 bits or more strays by twice that.
  if (out.layout().is_encoded() && !inputs[0].layout().is_encoded())
    return std::abs(got - exact) < 0.1;
  if (out.quantization() != nullptr) return std::abs(got - exact) <= 0.501 * ScaleAt(out, index);
  // The functions are within 8 units of f32's last place.
  const double slack = std::abs(exact) * 0x1p-20;
  return got >= Rounded(out.dtype(), exact - slack) && got <= Rounded(out.dtype(), exact + slack);
}

}  // namespace

absl::Status CheckOutput(const Job& job, bool whole) {
  const Layout& layout = job.output().layout();
  const bool reduces = job.meaning().reduce != nullptr;
  std::vector<Tensor> inputs;
  for (const Tensor& input : reduces ? std::vector<Tensor>() : job.inputs()) {
    TFMT_ASSIGN_OR_RETURN(inputs.emplace_back(input), Broadcast(input, layout.shape()));
  }
  if (whole && job.is_plain()) {
    TFMT_ASSIGN_OR_RETURN(const bool same, AllBytesAgree(job, inputs));
    return same ? absl::OkStatus() : absl::InternalError("the output differs from the reference's");
  }
  const int64_t count = layout.element_count();
  std::mt19937_64 random(count);
  for (int64_t i = 0; i < std::min<int64_t>(reduces ? 1 + count / 16 : count, 2000); ++i) {
    const Dims index = *layout.IndexOfFlat(i == 0 ? count - 1 : random() % count);
    if (!ElementAgrees(job, inputs, index)) {
      return absl::InternalError(Cat("the output differs from the reference's at ", index));
    }
  }
  return absl::OkStatus();
}

}  // namespace tfmt::bench
