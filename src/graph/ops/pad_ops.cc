// Pad. Its second and third inputs, if it has them, take the place of the attributes "value" and
// "pads".

#include <algorithm>

#include "base/arithmetic.h"
#include "graph/ops/ops.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

struct Padding {
  std::string mode;
  Tensor kept;  // The input without what negative pads cut off.
  Dims before = {};
  Dims after = {};
};

absl::StatusOr<Padding> PaddingOf(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  Padding padding = {call.Text("mode", "constant"), x};
  const std::string& mode = padding.mode;
  if (mode != "constant" && mode != "reflect" && mode != "edge" && mode != "wrap")
    return Invalid("it has no mode ", Quoted(mode));
  TFMT_ASSIGN_OR_RETURN(const Dims pads,
                        call.inputs.size() > 2 ? call.Parameter(2) : call.Ints("pads"));
  if (std::ssize(pads) != 2 * x.rank() || !std::all_of(pads.begin(), pads.end(), InLimit))
    return Invalid("the pads ", pads, " do not fit ", x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t start = std::max<int64_t>(-pads[axis], 0);
    const int64_t stop = x.shape()[axis] + std::min<int64_t>(pads[x.rank() + axis], 0);
    padding.before.push_back(std::max<int64_t>(pads[axis], 0));
    padding.after.push_back(std::max<int64_t>(pads[x.rank() + axis], 0));
    const bool repeats = mode != "constant" && padding.before.back() + padding.after.back() > 0;
    // A negative pad may cut into what the other end adds.
    int64_t& added = padding.before.back() > 0 ? padding.before.back() : padding.after.back();
    added += std::min<int64_t>(stop - start, 0);
    if (added < 0 || (repeats && stop <= start))
      return Invalid("the pads ", pads, " leave nothing of ", x.shape(), " to pad");
    TFMT_ASSIGN_OR_RETURN(padding.kept, Slice(padding.kept, axis, start, std::max(start, stop)));
  }
  return padding;
}

absl::StatusOr<Layout> InferPad(const OpCall& call) {
  const DType dtype = call.inputs[0].dtype();
  if (call.inputs.size() > 1 &&
      (call.inputs[1].dtype() != dtype || call.inputs[1].layout().element_count() != 1)) {
    return Invalid("its padding value must be a single number of dtype ", dtype);
  }
  TFMT_ASSIGN_OR_RETURN(const Padding padding, PaddingOf(call));
  Dims shape = padding.kept.layout().map().shape;
  for (size_t i = 0; i < shape.size(); ++i) shape[i] += padding.before[i] + padding.after[i];
  return Layout::Create(dtype, shape);
}

// Pads the axes from `axis` on. Every write reads `from`, so none overlaps its destination.
// Requires borders that are views of `from`.
absl::Status PadAxes(const Padding& padding, const Expr& value, int axis, const Tensor& from,
                     const Tensor& to, Work& work) {
  if (to.layout().element_count() == 0) return absl::OkStatus();
  if (axis == to.rank()) return work.Write(from, to);
  const std::string& mode = padding.mode;
  const int64_t n = from.shape()[axis];
  const int64_t before = padding.before[axis];
  TFMT_RETURN_IF_ERROR(
      PadAxes(padding, value, axis + 1, from, *Slice(to, axis, before, before + n), work));
  for (const bool first : {true, false}) {
    const int64_t count = first ? before : padding.after[axis];
    if (count == 0) continue;
    const Tensor border = first ? *Slice(to, axis, 0, count) : *Slice(to, axis, before + n, {});
    if (mode == "constant") {
      TFMT_RETURN_IF_ERROR(work.Write(value, border));
      continue;
    }
    const int64_t start = mode == "edge"   ? (first ? 0 : n - 1)
                          : mode == "wrap" ? (first ? n - count : 0)
                                           : (first ? count : n - 2);
    const Tensor run = *Slice(from, axis, start, {}, mode == "reflect" ? -1 : 1);
    const Tensor source = *Slice(run, axis, 0, mode == "edge" ? 1 : count);
    TFMT_RETURN_IF_ERROR(PadAxes(padding, value, axis + 1, source, border, work));
  }
  return absl::OkStatus();
}

// Pads one axis by picking slices, for borders that repeat the input more than once.
absl::Status PadByPicking(Padding& padding, int axis, Format format, DType dtype, Work& work) {
  Dims shape = padding.kept.layout().map().shape;
  const int64_t n = shape[axis];
  const int64_t period = padding.mode == "wrap" ? n : std::max<int64_t>(2 * n - 2, 1);
  const int64_t before = std::exchange(padding.before[axis], 0);
  shape[axis] += before + std::exchange(padding.after[axis], 0);
  TFMT_ASSIGN_OR_RETURN(const Tensor indices, Counting({shape[axis]}));
  for (int64_t& index : absl::MakeSpan(static_cast<int64_t*>(indices.data()), shape[axis])) {
    const int64_t phase = ((index - before) % period + period) % period;
    index = phase < n ? phase : period - phase;
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor longer, work.Temporary(dtype, shape, format));
  return WriteTaken(std::exchange(padding.kept, longer), axis, indices, longer, work);
}

absl::Status WritePad(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(Padding padding, PaddingOf(call));
  for (int axis = 0; (padding.mode == "reflect" || padding.mode == "wrap") && axis < out.rank();
       ++axis) {
    if (std::max(padding.before[axis], padding.after[axis]) >= padding.kept.shape()[axis])
      TFMT_RETURN_IF_ERROR(PadByPicking(padding, axis, out.format(), out.dtype(), work));
  }
  const Expr value = call.inputs.size() > 1       ? Expr(*Squeeze(call.inputs[1]))
                     : call.Ints("value").empty() ? Expr(call.Float("value", 0))
                                                  : Cast(call.Int("value", 0), out.dtype());
  TFMT_RETURN_IF_ERROR(work.ClearPadding(out));
  return PadAxes(padding, value, 0, padding.kept, out, work);
}

constexpr OpInfo kPadOps[] = {
    {"Pad", OpInfo::Kind::kMovement, 1, 3, "pads:i,mode:s,value:f", InferPad, WritePad, nullptr, 2},
};

}  // namespace

absl::Span<const OpInfo> PadOps() { return kPadOps; }

}  // namespace tfmt::graph
