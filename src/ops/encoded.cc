#include "ops/encoded.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "cpu/run/encoded_write.h"
#include "layout/axis_map.h"
#include "layout/intern.h"
#include "layout/map_edit.h"
#include "ops/reorder.h"
#include "tensor/quantization.h"
#include "tfmt/encoding.h"
#include "tfmt/expr.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// The axes of an encoded view, in the order that they have in its whole tensor.
std::vector<int> AxesInMemoryOrder(const Layout& view) {
  std::vector<int> order = EncodingOf(view.format())->axes.InOrder();
  const bool has_axes = std::ssize(order) == view.rank();
  if (!has_axes) {
    order.resize(view.rank());
    std::iota(order.begin(), order.end(), 0);
  }
  // An axis that never steps keeps its place, and so does one that repeats.
  const auto stride = [&](int axis) {
    return std::abs(AxisMap::Of(view.map(), axis, view.shape()[axis]).places.back().stride);
  };
  std::vector<int> stepping;
  std::copy_if(order.begin(), order.end(), std::back_inserter(stepping),
               [&](int axis) { return stride(axis) != 0; });
  std::stable_sort(stepping.begin(), stepping.end(),
                   [&](int a, int b) { return stride(a) > stride(b); });
  auto next = stepping.begin();
  for (int& axis : order) axis = stride(axis) != 0 ? *next++ : axis;
  // Blocks run along the last axis, so an axis that was added after it goes before it.
  if (!has_axes && !stepping.empty() && stride(stepping.back()) == 1 &&
      view.map().placement->size.columns > 1) {
    std::stable_partition(order.begin(), order.end(),
                          [&](int axis) { return axis != stepping.back(); });
  }
  return order;
}

// The statement that joins the last `count` axes of `quantized` into the columns of a matrix. It is
// empty unless there are several, and all of their values share their parameters.
std::string JoinedColumns(const Tensor& quantized, int count) {
  const int first = quantized.rank() - count;
  const DimSpan scales = quantized.quantization()->scales.shape();
  if (count < 2 || first < 1 || std::ranges::count(scales.last(count), 1) < count) return "";
  std::string text = Cat("matrix n(", first - 1, ") k(");
  for (int axis = first; axis < quantized.rank(); ++axis) text += Cat(axis, " ");
  return text + ");";
}

// A tensor with a Quantization, as an encoded copy with the same values. Its rows take in the last
// `column_axes` axes if they can.
absl::StatusOr<Tensor> AsEncoded(const Tensor& quantized, int column_axes) {
  const Quantization& quantization = *quantized.quantization();
  const DType dtype = quantized.dtype();
  if (BitWidth(dtype) > 16 || quantized.rank() == 0) {
    return absl::FailedPreconditionError(
        "an encoding needs a tensor of rank 1 or more whose codes have at most 16 bits");
  }
  // Along the last axis, this many neighbours share their parameters.
  const std::optional<Groups>& groups = quantization.groups;
  const int64_t columns = quantized.shape().back();
  int64_t group = quantization.scales.shape().back() == 1 ? columns : 1;
  if (groups && groups->axis == quantized.rank() - 1 && groups->window == Window{})
    group = groups->size;
  if (group < columns && group > kMaxUnitValues) group = 1;
  const std::string matrix = JoinedColumns(quantized, column_axes);
  const std::string cell = Cat("tile 1x", group >= columns ? "*" : Cat(group), " 4;");
  const std::string description =
      Cat("plane codes u8; tile 1x1 ", BitWidth(dtype) <= 8 ? 1 : 2, "; field q ", dtype, " @0;",
          "plane scales f32;", cell, "field s f32 @0;",
          quantization.zero_points ? Cat("plane zeros f32;", cell, "field z f32 @0; zero z;") : "",
          matrix, "code q; scale s; pad");
  TFMT_ASSIGN_OR_RETURN(auto made, NewEncodedFormat(Cat("quantized_", dtype), {}, description));
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, quantized.shape(),
                                                            InternFormat(std::move(made))));
  TFMT_ASSIGN_OR_RETURN(Tensor result, Tensor::Empty(layout));
  TFMT_ASSIGN_OR_RETURN(const Tensor codes, Reshape(quantized.WithoutQuantization(),
                                                    layout.map().placement->MatrixShape()));
  TFMT_RETURN_IF_ERROR(SetField(result, "q", codes));
  const auto parts = PartsOf(quantized);
  for (size_t i = 1; i < parts.size(); ++i) {
    TFMT_ASSIGN_OR_RETURN(Tensor each, SpreadParameters(*parts[i], quantized));
    TFMT_ASSIGN_OR_RETURN(each, Slice(each, -1, {}, {}, group));
    for (int axis = 2; axis <= column_axes && !matrix.empty(); ++axis) {
      TFMT_ASSIGN_OR_RETURN(each, Slice(each, -axis, 0, 1));
    }
    TFMT_ASSIGN_OR_RETURN(const Tensor plane, GetPlane(result, i == 1 ? "scales" : "zeros"));
    TFMT_ASSIGN_OR_RETURN(each, Reshape(each, plane.shape()));
    TFMT_RETURN_IF_ERROR(Reorder(each, plane));
  }
  return result;
}

}  // namespace

absl::StatusOr<Layout> EncodedLike(const Layout& view, DimSpan shape) {
  const std::vector<int> order = AxesInMemoryOrder(view);
  const std::vector<int> own = EncodingOf(view.format())->axes.InOrder();
  Dims stored(order.size());
  std::vector<int> back(order.size());
  for (int i = 0; i < std::ssize(order); ++i) {
    back[order[i]] = own.size() == order.size() ? own[i] : i;
    stored[back[order[i]]] = shape[order[i]];
  }
  TFMT_ASSIGN_OR_RETURN(const Layout whole, Layout::Create(DType::kF32, stored, view.format()));
  return Layout::FromMap(DType::kF32, PermuteAxes(whole.map(), back), {}, true);
}

absl::StatusOr<Layout> StoredEncodedLayout(const Layout& layout) {
  if (!HasAllValues(layout)) {
    absl::StatusOr<Layout> own = EncodedLike(layout, layout.shape());
    if (own.ok()) return own;
    return absl::FailedPreconditionError(
        Cat("this view cuts a block, so it cannot keep its codes: ",
            std::string(own.status().message()), "; decode it by asking for a dtype such as f32"));
  }
  IndexMap map = layout.map();
  TFMT_ASSIGN_OR_RETURN(PlanePlacement placement,
                        PlanePlacement::Contiguous(layout.format(), map.placement->shape));
  map.placement = std::make_shared<PlanePlacement>(std::move(placement));
  return Layout::FromMap(DType::kF32, map, {}, true);
}

absl::Status ConvertQuantized(const Tensor& source, const Tensor& destination) {
  if (destination.layout().element_count() == 0) return absl::OkStatus();
  const std::vector<int> order = AxesInMemoryOrder(destination.layout());
  TFMT_ASSIGN_OR_RETURN(const Tensor from, Permute(source, order));
  TFMT_ASSIGN_OR_RETURN(const Tensor to, Permute(destination, order));
  const absl::StatusOr<Tensor> encoded =
      AsEncoded(from, static_cast<int>(EncodingOf(to.format())->axes.columns.size()));
  return encoded.ok() ? Reorder(*encoded, to)
                      : ExplainInexact(source.layout(), to.layout(), encoded.status());
}

absl::StatusOr<Tensor> Requantize(const Tensor& source, Format format) {
  absl::StatusOr<Tensor> exact = To(source, format);
  if (!absl::IsFailedPrecondition(exact.status()) || !format.is_encoded()) return exact;
  TFMT_ASSIGN_OR_RETURN(const Layout layout, LayoutIn(source.layout(), format, {}));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, Tensor::Empty(layout));
  // Only a bare tensor is converted exactly.
  TFMT_RETURN_IF_ERROR(Evaluate(Cast(source, DType::kF32), result));
  return WithAttributesOf(source, result);
}

}  // namespace tfmt
