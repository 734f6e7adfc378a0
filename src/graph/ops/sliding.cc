#include "graph/ops/sliding.h"

#include <algorithm>

#include "core/arithmetic.h"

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

}  // namespace

absl::StatusOr<SlidingWindow> WindowOf(const OpCall& call) {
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
  const bool same = automatic == "SAME_UPPER" || automatic == "SAME_LOWER";
  if (!same && automatic != "NOTSET" && automatic != "VALID")
    return Invalid("auto_pad cannot be ", Quoted(automatic));
  for (size_t i = 0; i < axes; ++i) {
    const int64_t extent = shape[2 + i];
    const int64_t stride = window.strides[i];
    const int64_t reach = CappedProduct(window.kernel[i] - 1, window.dilations[i]) + 1;
    int64_t before = automatic == "NOTSET" ? pads[i] : 0;
    int64_t after = automatic == "NOTSET" ? pads[axes + i] : 0;
    if (same) {
      const int64_t total =
          std::max<int64_t>((CeilDiv(extent, stride) - 1) * stride + reach - extent, 0);
      before = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    const int64_t room = extent + before + after - reach;
    int64_t count = room < 0 ? 0 : room / stride + 1;
    // A further window must start inside the input or the padding before it.
    if (call.Int("ceil_mode", 0) != 0 && CeilDiv(room, stride) == count &&
        count * stride < extent + before)
      ++count;
    if (count == 0 || extent == 0 || window.kernel[i] == 0)
      return Invalid("the kernel ", window.kernel, " does not fit the input ", shape);
    window.before.push_back(before);
    window.after.push_back(after);
    window.overhang.push_back(std::max<int64_t>((count - 1) * stride - room, 0));
    window.output.push_back(count);
  }
  return window;
}

}  // namespace tfmt::graph
