#include "graph/ops/sliding.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Dims> PerAxis(const OpCall& call, const std::string& key, size_t count,
                             int64_t least) {
  constexpr int64_t kMost = 1 << 24;
  Dims numbers = call.Ints(key, Dims(count, least));
  const auto fits = [&](int64_t number) { return number >= least && number <= kMost; };
  if (numbers.size() == count && std::all_of(numbers.begin(), numbers.end(), fits)) return numbers;
  return Invalid(key, " must be ", count, " numbers from ", least, " to ", kMost, ", not ",
                 numbers);
}

bool PadsToSame(const OpCall& call) {
  const std::string automatic = call.Text("auto_pad", "");
  return automatic == "SAME_UPPER" || automatic == "SAME_LOWER";
}

// The window as its attributes give it, before any automatic padding.
absl::StatusOr<SlidingWindow> GivenWindow(const OpCall& call) {
  const DimSpan shape = call.inputs[0].shape();
  if (shape.size() < 3 || shape.size() > 5)
    return Invalid("its input must have rank 3 to 5, not shape ", shape);
  const size_t axes = shape.size() - 2;
  SlidingWindow window;
  if (call.inputs.size() > 1) {
    const DimSpan kernel = call.inputs[1].shape().last(axes);
    window.kernel.assign(kernel.begin(), kernel.end());
  } else {
    TFMT_ASSIGN_OR_RETURN(window.kernel, PerAxis(call, "kernel_shape", axes, 1));
  }
  TFMT_ASSIGN_OR_RETURN(window.strides, PerAxis(call, "strides", axes, 1));
  TFMT_ASSIGN_OR_RETURN(window.dilations, PerAxis(call, "dilations", axes, 1));
  TFMT_ASSIGN_OR_RETURN(const Dims pads, PerAxis(call, "pads", 2 * axes, 0));
  const std::string automatic = call.Text("auto_pad", "NOTSET");
  if (automatic != "NOTSET" && automatic != "VALID" && !PadsToSame(call))
    return Invalid("auto_pad cannot be ", Quoted(automatic));
  for (size_t i = 0; i < axes; ++i) {
    window.before.push_back(automatic == "NOTSET" ? pads[i] : 0);
    window.after.push_back(automatic == "NOTSET" ? pads[axes + i] : 0);
  }
  return window;
}

// Shares `total` padding between the two ends of axis `i`.
void SharePadding(const OpCall& call, int64_t total, size_t i, SlidingWindow& window) {
  const int64_t half = total >> 1;
  window.before[i] = call.Text("auto_pad", "") == "SAME_UPPER" ? half : total - half;
  window.after[i] = total - window.before[i];
}

}  // namespace

absl::StatusOr<SlidingWindow> WindowOf(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(SlidingWindow window, GivenWindow(call));
  const DimSpan shape = call.inputs[0].shape();
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const int64_t extent = shape[2 + i];
    const int64_t stride = window.strides[i];
    const int64_t reach = CappedProduct(window.kernel[i] - 1, window.dilations[i]) + 1;
    if (PadsToSame(call)) {
      const int64_t needed = (CeilDiv(extent, stride) - 1) * stride + reach - extent;
      SharePadding(call, std::max<int64_t>(needed, 0), i, window);
    }
    const int64_t before = window.before[i];
    const int64_t room = extent + before + window.after[i] - reach;
    int64_t count = room < 0 ? 0 : room / stride + 1;
    // A further window must start inside the input or the padding before it.
    if (call.Int("ceil_mode", 0) != 0 && CeilDiv(room, stride) == count &&
        count * stride < extent + before)
      ++count;
    if (count == 0 || extent == 0 || window.kernel[i] == 0)
      return Invalid("the kernel ", window.kernel, " does not fit the input ", shape);
    window.overhang.push_back(std::max<int64_t>((count - 1) * stride - room, 0));
    window.output.push_back(count);
  }
  return window;
}

absl::StatusOr<SlidingWindow> TransposedWindowOf(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(SlidingWindow window, GivenWindow(call));
  const DimSpan shape = call.inputs[0].shape();
  const size_t axes = window.kernel.size();
  TFMT_ASSIGN_OR_RETURN(const Dims added, PerAxis(call, "output_padding", axes, 0));
  TFMT_ASSIGN_OR_RETURN(const Dims wanted, PerAxis(call, "output_shape", axes, 1));
  for (size_t i = 0; i < axes; ++i) {
    const int64_t extent = shape[2 + i];
    const int64_t whole = CappedProduct(extent - 1, window.strides[i]) + added[i] +
                          CappedProduct(window.kernel[i] - 1, window.dilations[i]) + 1;
    if (call.Has("output_shape") || PadsToSame(call)) {
      const int64_t cut =
          whole - (call.Has("output_shape") ? wanted[i] : CappedProduct(extent, window.strides[i]));
      // A result that is larger than the kernel reaches has its zeros at the end.
      SharePadding(call, std::max<int64_t>(cut, 0), i, window);
      window.after[i] += std::min<int64_t>(cut, 0);
    }
    window.output.push_back(whole - window.before[i] - window.after[i]);
    window.after[i] -= added[i];
    window.overhang.push_back(0);
    if (window.output[i] < 1 || extent == 0 || window.kernel[i] == 0)
      return Invalid("the kernel ", window.kernel, " and its pads leave nothing of ", shape);
  }
  return window;
}

}  // namespace tfmt::graph
