// The operations that only copy elements, as writes between views.

#include <algorithm>
#include <numeric>

#include "core/arithmetic.h"
#include "core/axis_map.h"
#include "core/map_checks.h"
#include "graph/ops/ops.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

using ViewOf = absl::StatusOr<Tensor> (*)(const OpCall&);

template <ViewOf kView>
absl::StatusOr<Layout> InferView(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const Tensor view, kView(call));
  return Layout::Create(view.dtype(), view.shape());
}

template <ViewOf kView>
Writes WriteView(const OpCall& call, const Tensor& out) {
  TFMT_ASSIGN_OR_RETURN(const Tensor view, kView(call));
  return std::vector<Write>{{view, out}};
}

absl::StatusOr<Tensor> Itself(const OpCall& call) { return call.inputs[0]; }

absl::StatusOr<Tensor> Transposed(const OpCall& call) {
  return Permute(call.inputs[0], PermutationOf(call, call.inputs[0].rank()));
}

absl::StatusOr<Tensor> Expanded(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const Dims wanted, call.Parameter(1));
  TFMT_ASSIGN_OR_RETURN(const Dims shape, BroadcastShapes(call.inputs[0].shape(), wanted));
  return Broadcast(call.inputs[0], shape);
}

absl::StatusOr<Tensor> Sliced(const OpCall& call) {
  std::vector<Dims> lists;  // Starts, ends, axes and steps.
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    TFMT_ASSIGN_OR_RETURN(lists.emplace_back(), call.Parameter(i));
    if (lists.back().size() != lists[0].size()) return Invalid("its lists differ in length");
  }
  Tensor view = call.inputs[0];
  for (int64_t i = 0; i < std::ssize(lists[0]); ++i) {
    TFMT_ASSIGN_OR_RETURN(const int axis,
                          call.Axis("", lists.size() > 2 ? lists[2][i] : i, view.rank()));
    // Unlike Python, ONNX takes a start before the first index for that index.
    const int64_t start = std::max(lists[0][i], -view.shape()[axis]);
    TFMT_ASSIGN_OR_RETURN(
        view, Slice(view, axis, start, lists[1][i], lists.size() > 3 ? lists[3][i] : 1));
  }
  return view;
}

absl::StatusOr<Layout> InferReorder(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.Text("to", Cat(x.dtype()))));
  return Layout::Create(dtype, x.shape());
}

absl::StatusOr<Layout> InferReshape(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(Dims shape, call.Parameter(1));
  for (int i = 0; i < std::min<int64_t>(x.rank(), std::ssize(shape)); ++i) {
    if (shape[i] == 0 && call.Int("allowzero", 0) == 0) shape[i] = x.shape()[i];
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor view, Reshape(Outline(x.layout()), shape, Copying::kNever));
  return Layout::Create(x.dtype(), view.shape());
}

int64_t ProductOf(DimSpan extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, CappedProduct);
}

absl::StatusOr<Layout> InferFlatten(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const int64_t given = call.Int("axis", 1);
  TFMT_ASSIGN_OR_RETURN(const int axis, call.Axis("", given, x.rank() + (given < 0 ? 0 : 1)));
  return Layout::Create(x.dtype(),
                        {ProductOf(x.shape().first(axis)), ProductOf(x.shape().subspan(axis))});
}

absl::StatusOr<Layout> InferSqueeze(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const std::vector<bool> named, call.AxisFlags(x.rank()));
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    if (named[axis] && extent != 1)
      return Invalid("axis ", axis, " of ", x.shape(), " is not of extent 1");
    if (call.Has("axes") ? !named[axis] : extent != 1) shape.push_back(extent);
  }
  return Layout::Create(x.dtype(), shape);
}

absl::StatusOr<Layout> InferUnsqueeze(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const std::vector<bool> added,
                        call.AxisFlags(x.rank() + static_cast<int>(call.Ints("axes").size())));
  Dims shape;
  const int64_t* next = x.shape().data();
  for (const bool is_added : added) shape.push_back(is_added ? 1 : *next++);
  return Layout::Create(x.dtype(), shape);
}

// The result is row-major, so it has a view of any shape.
Writes WriteReshaped(const OpCall& call, const Tensor& out) {
  TFMT_ASSIGN_OR_RETURN(const Tensor view, Reshape(out, call.inputs[0].shape(), Copying::kNever));
  return std::vector<Write>{{call.inputs[0], view}};
}

// Writes to views leave the padding of the whole as it was.
std::vector<Write> ClearPadding(const Tensor& out) {
  const Layout& layout = out.layout();
  if (layout.size_bytes() * 8 == layout.element_count() * BitWidth(out.dtype())) return {};
  return {{false, out}};
}

absl::StatusOr<Layout> InferConcat(const OpCall& call) {
  const Tensor& first = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", 0, first.rank()));
  Dims shape = first.layout().map().shape;
  int64_t total = 0;
  for (const Tensor& part : call.inputs) {
    shape[axis] = part.rank() == first.rank() ? part.shape()[axis] : 0;
    if (part.shape() != shape || part.dtype() != first.dtype()) {
      return Invalid(first.dtype(), first.shape(), " and ", part.dtype(), part.shape(),
                     " do not join along axis ", axis);
    }
    total = std::min(total + shape[axis], kMaxElements + 1);
  }
  shape[axis] = total;
  return Layout::Create(first.dtype(), shape);
}

Writes WriteConcat(const OpCall& call, const Tensor& out) {
  const int axis = *call.Axis("axis", 0, out.rank());
  std::vector<Write> writes = ClearPadding(out);
  int64_t start = 0;
  for (const Tensor& part : call.inputs) {
    TFMT_ASSIGN_OR_RETURN(const Tensor place, Slice(out, axis, start, start + part.shape()[axis]));
    writes.push_back({part, place});
    start += part.shape()[axis];
  }
  return writes;
}

absl::StatusOr<Layout> InferPad(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Dims pads = call.Ints("pads");
  const std::string mode = call.Text("mode", "constant");
  if (mode != "constant" && mode != "reflect" && mode != "edge" && mode != "wrap")
    return Invalid("it has no mode ", Quoted(mode));
  if (std::ssize(pads) != 2 * x.rank() || !std::all_of(pads.begin(), pads.end(), InLimit)) {
    return Invalid("the pads ", pads, " do not fit ", x.shape());
  }
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [least, most] = std::minmax(pads[axis], pads[x.rank() + axis]);
    const int64_t kept = x.shape()[axis] + std::min<int64_t>(least, 0) + std::min<int64_t>(most, 0);
    const int64_t room = mode == "reflect"                                 ? kept - 1
                         : mode == "wrap" || (mode == "edge" && kept == 0) ? kept
                                                                           : kMaxElements;
    if (kept < 0 || (most > 0 && most > room))
      return Invalid("the pads ", pads, " are too large for ", x.shape(), " in mode ", mode);
    shape.push_back(x.shape()[axis] + least + most);
  }
  return Layout::Create(x.dtype(), shape);
}

// Pads the axes from `axis` on. Every write reads `from`, so none overlaps its destination.
absl::Status PadAxes(const OpCall& call, int axis, Tensor from, const Tensor& to,
                     std::vector<Write>& writes) {
  if (to.layout().element_count() == 0) return absl::OkStatus();
  if (axis == to.rank()) {
    writes.push_back({from, to});
    return absl::OkStatus();
  }
  const Dims pads = call.Ints("pads");
  const std::string mode = call.Text("mode", "constant");
  TFMT_ASSIGN_OR_RETURN(from,
                        Slice(from, axis, std::max<int64_t>(-pads[axis], 0),
                              from.shape()[axis] + std::min<int64_t>(pads[to.rank() + axis], 0)));
  const int64_t n = from.shape()[axis];
  const int64_t before = std::max<int64_t>(pads[axis], 0);
  const int64_t after = std::max<int64_t>(pads[to.rank() + axis], 0);
  TFMT_RETURN_IF_ERROR(PadAxes(call, axis + 1, from, *Slice(to, axis, before, before + n), writes));
  for (const bool first : {true, false}) {
    const int64_t count = first ? before : after;
    if (count == 0) continue;
    const Tensor border = first ? *Slice(to, axis, 0, count) : *Slice(to, axis, before + n, {});
    if (mode == "constant") {
      writes.push_back({call.Float("value", 0), border});
      continue;
    }
    const int64_t start = mode == "edge"   ? (first ? 0 : n - 1)
                          : mode == "wrap" ? (first ? n - count : 0)
                                           : (first ? count : n - 2);
    const Tensor run = *Slice(from, axis, start, {}, mode == "reflect" ? -1 : 1);
    TFMT_RETURN_IF_ERROR(
        PadAxes(call, axis + 1, *Slice(run, axis, 0, mode == "edge" ? 1 : count), border, writes));
  }
  return absl::OkStatus();
}

Writes WritePad(const OpCall& call, const Tensor& out) {
  std::vector<Write> writes = ClearPadding(out);
  TFMT_RETURN_IF_ERROR(PadAxes(call, 0, call.inputs[0], out, writes));
  return writes;
}

absl::StatusOr<Layout> InferGather(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", 0, x.rank()));
  TFMT_ASSIGN_OR_RETURN(const Dims indices, call.Parameter(1));
  for (const int64_t index : indices) TFMT_RETURN_IF_ERROR(Select(x, axis, index).status());
  Dims shape = x.layout().map().shape;
  shape.insert(shape.erase(shape.begin() + axis), call.inputs[1].shape().begin(),
               call.inputs[1].shape().end());
  return Layout::Create(x.dtype(), shape);
}

Writes WriteGather(const OpCall& call, const Tensor& out) {
  const int axis = *call.Axis("axis", 0, call.inputs[0].rank());
  TFMT_ASSIGN_OR_RETURN(const Dims indices, call.Parameter(1));
  std::vector<Write> writes = ClearPadding(out);
  Dims at(call.inputs[1].rank());
  for (const int64_t index : indices) {
    Tensor place = out;
    for (const int64_t i : at) place = *Select(place, axis, i);
    writes.push_back({*Select(call.inputs[0], axis, index), place});
    NextIndex(at, call.inputs[1].shape());
  }
  return writes;
}

DimSpan AskedExtents(const OpCall& call) {
  const int64_t rank = call.inputs[0].rank();
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = place(call.Int("start", 0));
  return call.inputs[0].shape().subspan(start,
                                        std::max<int64_t>(place(call.Int("end", rank)) - start, 0));
}

absl::StatusOr<Layout> InferShapeOf(const OpCall& call) {
  return Layout::Create(DType::kS64, {std::ssize(AskedExtents(call))});
}

Writes WriteShapeOf(const OpCall& call, const Tensor& out) {
  std::vector<Write> writes = ClearPadding(out);
  int64_t i = 0;
  for (const int64_t extent : AskedExtents(call)) writes.push_back({extent, *Select(out, 0, i++)});
  return writes;
}

using enum OpInfo::Kind;

constexpr OpInfo kMovementOps[] = {
    {"Reorder", kReorder, 1, 1, "to:s", InferReorder, WriteView<Itself>},
    {"Transpose", kTranspose, 1, 1, "perm:i", InferView<Transposed>, WriteView<Transposed>},
    {"Reshape", kReshape, 2, 2, "allowzero:i", InferReshape, WriteReshaped, nullptr, 1},
    {"Flatten", kReshape, 1, 1, "axis:i", InferFlatten, WriteReshaped},
    {"Squeeze", kReshape, 1, 1, "axes:i", InferSqueeze, WriteReshaped},
    {"Unsqueeze", kReshape, 1, 1, "axes:i", InferUnsqueeze, WriteReshaped},
    {"Concat", kMovement, 1, OpInfo::kAny, "axis:i", InferConcat, WriteConcat},
    {"Pad", kMovement, 1, 1, "pads:i,mode:s,value:f", InferPad, WritePad},
    {"Slice", kMovement, 3, 5, "", InferView<Sliced>, WriteView<Sliced>, nullptr, 1},
    {"Expand", kMovement, 2, 2, "", InferView<Expanded>, WriteView<Expanded>, nullptr, 1},
    {"Gather", kMovement, 2, 2, "axis:i", InferGather, WriteGather, nullptr, 1},
    {"Shape", kMovement, 1, 1, "start:i,end:i", InferShapeOf, WriteShapeOf},
};

}  // namespace

absl::Span<const OpInfo> MovementOps() { return kMovementOps; }

std::vector<int> PermutationOf(const OpCall& call, int rank) {
  std::vector<int> order(call.Has("perm") ? 0 : rank);
  std::iota(order.rbegin(), order.rend(), 0);
  for (const int64_t axis : call.Ints("perm")) {
    order.push_back(
        static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, -999, 999)));
  }
  return order;
}

}  // namespace tfmt::graph
