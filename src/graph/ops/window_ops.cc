// Convolutions and poolings. The engine computes one by padding the input, viewing that with one
// more axis for each axis of the kernel, and reducing along those. For a kernel of 2, the row
// [a, b, c] is viewed as [[a, b], [b, c]]. This is slow, and serves where oneDNN has no kernel.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "graph/ops/sliding.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Layout> SlidOver(const OpCall& call, const absl::StatusOr<SlidingWindow>& window,
                                std::optional<int64_t> channels) {
  TFMT_RETURN_IF_ERROR(window.status());
  Dims shape = window->output;
  const Tensor& x = call.inputs[0];
  shape.insert(shape.begin(), {x.shape()[0], channels.value_or(x.shape()[1])});
  return Layout::Create(x.dtype(), shape);
}

// Views `x` as (N, C, positions..., kernel...). Element i of an axis is put at `before` +
// `spacing` i, and `fill` is put everywhere else.
absl::StatusOr<Tensor> WindowsOf(const Tensor& x, DType dtype, const SlidingWindow& window,
                                 const Expr& fill, Work& work, DimSpan spacing = {}) {
  const int axes = x.rank() - 2;
  Dims shape = x.layout().map().shape;
  const auto gap = [&](int i) { return spacing.empty() ? 1 : spacing[i]; };
  // With a negative `before`, the first window starts inside the elements.
  const auto cut = [&](int i) { return std::max<int64_t>(-window.before[i], 0); };
  for (int i = 0; i < axes; ++i) {
    const int64_t last_read =
        (window.output[i] - 1) * window.strides[i] + (window.kernel[i] - 1) * window.dilations[i];
    shape[2 + i] = cut(i) + 1 + std::max(last_read, window.before[i] + (shape[2 + i] - 1) * gap(i));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor padded, work.Temporary(dtype, shape));
  Tensor inside = padded;
  Dims strides = padded.layout().strides();
  int64_t offset = 0;
  for (int i = 0; i < axes; ++i) {
    inside = *Slice(inside, 2 + i, cut(i) + window.before[i], {}, gap(i));
    inside = *Slice(inside, 2 + i, 0, x.shape()[2 + i]);
    offset += cut(i) * strides[2 + i];
    shape.push_back(window.kernel[i]);
    strides.push_back(strides[2 + i] * window.dilations[i]);
    shape[2 + i] = window.output[i];
    strides[2 + i] *= window.strides[i];
  }
  TFMT_RETURN_IF_ERROR(work.Write(fill, padded));
  TFMT_RETURN_IF_ERROR(work.Write(x, inside));
  TFMT_ASSIGN_OR_RETURN(const Layout view, Layout::Create(dtype, shape, Format(), strides, offset));
  return Tensor::Wrap(view, padded.storage());
}

// Reduces each window of `windows` into a row-major temporary, which keeps the kernel's axes.
absl::StatusOr<Tensor> Pooled(Reducer reducer, const Expr& windows, DType dtype, DimSpan result,
                              Work& work) {
  Dims kept(result.begin(), result.end());
  kept.resize(2 * result.size() - 2, 1);
  TFMT_ASSIGN_OR_RETURN(Tensor pooled, work.Temporary(dtype, kept));
  TFMT_RETURN_IF_ERROR(work.Reduce(reducer, windows, pooled));
  return pooled;
}

absl::StatusOr<Layout> InferPool(const OpCall& call) {
  if (!call.Has("kernel_shape")) return Invalid("it needs kernel_shape");
  return SlidOver(call, WindowOf(call), {});
}

absl::StatusOr<Layout> InferPoolIndices(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const Layout values, InferPool(call));
  return Layout::Create(DType::kS64, values.shape());
}

absl::Status WriteMaxPool(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor windows, WindowsOf(call.inputs[0], out.dtype(),
                                                        *WindowOf(call), -double{INFINITY}, work));
  TFMT_ASSIGN_OR_RETURN(const Tensor largest,
                        Pooled(Reducer::kMax, windows, out.dtype(), out.shape(), work));
  return work.Write(*Reshape(largest, out.shape()), out);
}

// The flat index of each window's largest element, or of the first such in row-major order. With
// "storage_order" that index counts the spatial axes in column-major order.
absl::Status WritePoolIndices(const OpCall& call, const Tensor& out, Work& work) {
  const Tensor& x = call.inputs[0];
  const SlidingWindow window = *WindowOf(call);
  TFMT_ASSIGN_OR_RETURN(const Tensor flat, Counting(x.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor places, WindowsOf(flat, DType::kS64, window, INT64_MAX, work));
  TFMT_ASSIGN_OR_RETURN(const Tensor windows,
                        WindowsOf(x, x.dtype(), window, -double{INFINITY}, work));
  TFMT_ASSIGN_OR_RETURN(const Tensor largest,
                        Pooled(Reducer::kMax, windows, x.dtype(), out.shape(), work));
  const auto least = [&](const Expr& wins, const Tensor& numbers) {
    return Pooled(Reducer::kMin, Where(wins, numbers, INT64_MAX), DType::kS64, out.shape(), work);
  };
  TFMT_ASSIGN_OR_RETURN(
      Tensor first, least(Maximum(Equal(windows, largest), NotEqual(windows, windows)), places));
  if (call.Int("storage_order", 0) != 0) {
    std::vector<int> order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::reverse(order.begin() + 2, order.end());
    TFMT_ASSIGN_OR_RETURN(const Tensor by_column, Counting(Permute(x, order)->shape()));
    TFMT_ASSIGN_OR_RETURN(const Tensor numbers, WindowsOf(*Permute(by_column, order), DType::kS64,
                                                          window, INT64_MAX, work));
    TFMT_ASSIGN_OR_RETURN(first, least(Equal(places, first), numbers));
  }
  return work.Write(*Reshape(first, out.shape()), out);
}

absl::Status WriteAveragePool(const OpCall& call, const Tensor& out, Work& work) {
  const Tensor& x = call.inputs[0];
  const SlidingWindow window = *WindowOf(call);
  TFMT_ASSIGN_OR_RETURN(const Tensor windows, WindowsOf(x, out.dtype(), window, false, work));
  TFMT_ASSIGN_OR_RETURN(const Tensor sums,
                        Pooled(Reducer::kSum, windows, DType::kF64, out.shape(), work));
  // What a window reaches past the padding is never counted.
  const bool counts_padding = call.Int("count_include_pad", 0) != 0;
  Expr divisor = 1;
  for (size_t i = 0; i < window.output.size(); ++i) {
    const int64_t low = counts_padding ? 0 : window.before[i];
    const int64_t high =
        window.before[i] + x.shape()[2 + i] + (counts_padding ? window.after[i] : 0);
    Dims counts(window.output[i]);
    for (int64_t at = 0; at < window.output[i]; ++at) {
      const auto taps_below = [&](int64_t end) {
        return std::clamp<int64_t>(CeilDiv(end - at * window.strides[i], window.dilations[i]), 0,
                                   window.kernel[i]);
      };
      counts[at] = taps_below(high) - taps_below(low);
    }
    Dims along(window.output.size() - i, 1);
    along[0] = window.output[i];
    TFMT_ASSIGN_OR_RETURN(const Tensor own, TensorOf(counts, along, DType::kF64));
    divisor = divisor * own;
  }
  return work.Write(*Reshape(sums, out.shape()) / divisor, out);
}

// `kReads` is the axis of the weights, after any groups, that counts input channels.
template <int kReads>
absl::StatusOr<Layout> InferConvolution(const OpCall& call) {
  const DimSpan x = call.inputs[0].shape();
  const DimSpan all = call.inputs[1].shape();
  const bool grouped = all.size() == x.size() + 1;
  const DimSpan w = all.subspan(grouped ? 1 : 0);
  const int64_t groups = grouped ? all[0] : 1;
  if (x.size() < 3 || w.size() != x.size() || groups * w[kReads] != x[1] || x[1] == 0)
    return Invalid("weights of shape ", all, " do not fit the input ", x);
  TFMT_RETURN_IF_ERROR(CheckWeights(call, groups * w[1 - kReads]));
  return SlidOver(call, kReads == 1 ? WindowOf(call) : TransposedWindowOf(call),
                  groups * w[1 - kReads]);
}

absl::StatusOr<Tensor> GroupedWeights(const OpCall& call) {
  const Tensor& weights = call.inputs[1];
  return WithUnitAxes(weights, 0, weights.rank() == call.inputs[0].rank() ? 1 : 0);
}

// `weights` are (groups, out, in, kernel...).
absl::Status WriteConvolved(const OpCall& call, const Tensor& windows, const Tensor& weights,
                            const Tensor& out, Work& work) {
  const int axes = out.rank() - 2;
  const DimSpan w = weights.shape();
  Dims split = {out.shape()[0], w[0], 1, w[2]};
  split.insert(split.end(), windows.shape().begin() + 2, windows.shape().end());
  Dims kept = {out.shape()[0], w[0], w[1], 1};
  kept.insert(kept.end(), out.shape().begin() + 2, out.shape().end());
  kept.resize(split.size(), 1);
  TFMT_ASSIGN_OR_RETURN(const Tensor by_group, Reshape(windows, split, Copying::kNever));
  TFMT_ASSIGN_OR_RETURN(const Tensor spread, WithUnitAxes(weights, 3, axes));
  const Expr bias =
      call.inputs.size() > 2 ? Expr(*WithUnitAxes(call.inputs[2], 1, axes)) : Expr(false);
  return WriteSumOfProducts(by_group, spread, kept, bias, out, work);
}

absl::Status WriteConv(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor windows,
                        WindowsOf(call.inputs[0], out.dtype(), *WindowOf(call), false, work));
  return WriteConvolved(call, windows, *GroupedWeights(call), out, work);
}

// It is a convolution with the kernel turned round, over an input with zeros between its elements.
absl::Status WriteConvTranspose(const OpCall& call, const Tensor& out, Work& work) {
  SlidingWindow window = *TransposedWindowOf(call);
  const Dims spacing = std::exchange(window.strides, Dims(window.strides.size(), 1));
  Tensor weights = *GroupedWeights(call);
  std::vector<int> order = {0, 2, 1};
  for (int i = 0; i < std::ssize(spacing); ++i) {
    window.before[i] = (window.kernel[i] - 1) * window.dilations[i] - window.before[i];
    weights = *Slice(weights, 3 + i, {}, {}, -1);
    order.push_back(3 + i);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor windows,
                        WindowsOf(call.inputs[0], out.dtype(), window, false, work, spacing));
  return WriteConvolved(call, windows, *Permute(weights, order), out, work);
}

constexpr OpInfo::Kind kSlides = OpInfo::Kind::kPrimitive;

constexpr OpInfo kWindowOps[] = {
    {"Conv", kSlides, 2, 3, "strides:i,pads:i,dilations:i,auto_pad:s", InferConvolution<1>,
     WriteConv},
    {"ConvTranspose", kSlides, 2, 3,
     "strides:i,pads:i,dilations:i,auto_pad:s,output_padding:i,output_shape:i", InferConvolution<0>,
     WriteConvTranspose},
    {"MaxPool", kSlides, 1, 1, "kernel_shape:i,strides:i,pads:i,dilations:i,auto_pad:s,ceil_mode:n",
     InferPool, WriteMaxPool},
    {"MaxPoolIndices", kSlides, 1, 1,
     "kernel_shape:i,strides:i,pads:i,dilations:i,auto_pad:s,ceil_mode:n,storage_order:n",
     InferPoolIndices, WritePoolIndices},
    {"AveragePool", kSlides, 1, 1,
     "kernel_shape:i,strides:i,pads:i,dilations:i,auto_pad:s,ceil_mode:n,count_include_pad:n",
     InferPool, WriteAveragePool},
};

}  // namespace

absl::Span<const OpInfo> WindowOps() { return kWindowOps; }

}  // namespace tfmt::graph
