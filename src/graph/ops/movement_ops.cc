// The operations that only copy elements, as writes between views.

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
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
absl::Status WriteView(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor view, kView(call));
  return work.Write(view, out);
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

// Part `index` of `count` along `axis`. A second input gives the parts' sizes. Without one they
// are equal, except that the last may be shorter.
absl::StatusOr<Tensor> Chunked(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  TFMT_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", 0, x.rank()));
  const int64_t extent = x.shape()[axis];
  const int64_t count = call.Int("count", 0);
  const int64_t index = call.Int("index", -1);
  if (index < 0 || index >= count) return Invalid("it has no part ", index, " of ", count);
  if (call.inputs.size() == 1) {
    const int64_t size = CeilDiv(extent, count);
    return Slice(x, axis, CappedProduct(size, index), CappedProduct(size, index) + size);
  }
  TFMT_ASSIGN_OR_RETURN(const Dims sizes, call.Parameter(1));
  const auto fits = [&](int64_t size) { return size >= 0 && size <= extent; };
  const auto add = [&](int64_t sum, int64_t size) { return std::min(sum + size, extent + 1); };
  if (std::ssize(sizes) != count || !std::all_of(sizes.begin(), sizes.end(), fits) ||
      std::accumulate(sizes.begin(), sizes.end(), int64_t{0}, add) != extent) {
    return Invalid("the sizes ", sizes, " do not split axis ", axis, " of ", x.shape(), " in ",
                   count);
  }
  const int64_t start = std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0});
  return Slice(x, axis, start, start + sizes[index]);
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
  TFMT_ASSIGN_OR_RETURN(const Tensor view,
                        Reshape(Outline(x.dtype(), x.shape()), shape, Copying::kNever));
  return Layout::Create(x.dtype(), view.shape());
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
      return Invalid("axis ", axis, " of ", x.shape(), " does not have extent 1");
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
absl::Status WriteReshaped(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor view, Reshape(out, call.inputs[0].shape(), Copying::kNever));
  return work.Write(call.inputs[0], view);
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

absl::Status WriteConcat(const OpCall& call, const Tensor& out, Work& work) {
  const int axis = *call.Axis("axis", 0, out.rank());
  TFMT_RETURN_IF_ERROR(work.ClearPadding(out));
  int64_t start = 0;
  for (const Tensor& part : call.inputs) {
    TFMT_ASSIGN_OR_RETURN(const Tensor place, Slice(out, axis, start, start + part.shape()[axis]));
    TFMT_RETURN_IF_ERROR(work.Write(part, place));
    start += part.shape()[axis];
  }
  return absl::OkStatus();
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

absl::Status WriteShapeOf(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor extents, TensorOf(AskedExtents(call), out.shape()));
  return work.Write(extents, out);
}

using enum OpInfo::Kind;

constexpr OpInfo kMovementOps[] = {
    {"Reorder", kReorder, 1, 1, "to:s", InferReorder, WriteView<Itself>},
    {"Transpose", kTranspose, 1, 1, "perm:i", InferView<Transposed>, WriteView<Transposed>},
    {"Reshape", kReshape, 2, 2, "allowzero:n", InferReshape, WriteReshaped, nullptr, 1},
    {"Flatten", kReshape, 1, 1, "axis:n", InferFlatten, WriteReshaped},
    {"Squeeze", kReshape, 1, 1, "axes:i", InferSqueeze, WriteReshaped},
    {"Unsqueeze", kReshape, 1, 1, "axes:i", InferUnsqueeze, WriteReshaped},
    {"Concat", kMovement, 1, OpInfo::kAny, "axis:n", InferConcat, WriteConcat},
    {"Slice", kMovement, 3, 5, "", InferView<Sliced>, WriteView<Sliced>, nullptr, 1},
    {"Expand", kMovement, 2, 2, "", InferView<Expanded>, WriteView<Expanded>, nullptr, 1},
    {"Chunk", kMovement, 1, 2, "axis:n,count:n,index:n", InferView<Chunked>, WriteView<Chunked>,
     nullptr, 1},
    {"Shape", kMovement, 1, 1, "start:n,end:n", InferShapeOf, WriteShapeOf},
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
