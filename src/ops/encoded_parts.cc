// The fields and planes of an encoded tensor, as tensors.

#include <algorithm>
#include <cstring>

#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/fields/patch.h"
#include "cpu/plan/tuning.h"
#include "cpu/run/operation.h"
#include "tensor/host.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"
#include "tfmt/reorder.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

template <typename Items>
absl::StatusOr<int> FindPart(Format format, const Items& items, std::string_view what,
                             std::string_view name) {
  std::vector<std::string> names;
  for (const auto& item : items) names.push_back(item.name);
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  return absl::NotFoundError(Cat(format.name(), " has no ", what, " ", Quoted(name), "; it has ",
                                 absl::StrJoin(names, ", ")));
}

absl::StatusOr<const PlanePlacement*> WholePlacement(const Tensor& tensor) {
  const Layout& layout = tensor.layout();
  if (!layout.is_encoded())
    return Invalid(layout.ToString(), " has no encoding, and so no fields or planes");
  TFMT_RETURN_IF_ERROR(CheckHost(tensor.storage()));
  if (layout.owns_padding()) return layout.map().placement.get();
  return absl::FailedPreconditionError(Cat(layout.ToString(),
                                           " has no fields or planes of its own; use the whole "
                                           "tensor, or convert the view to its format"));
}

// The numbers of a field, in row-major memory. A signed one has its bias, and a 4-bit float a byte.
absl::StatusOr<Layout> NumbersLayout(const PlanePlacement& placement,
                                     const Encoding::Field& field) {
  const Extents count = CellCount(field.cell, placement.size);
  Dims shape = placement.MatrixShape();
  shape.back() = count.columns;
  if (shape.size() > 1) shape.end()[-2] = count.rows;
  return Layout::Create(field.dtype == DType::kF4E2M1 ? DType::kU8 : field.dtype, shape);
}

// Calls `work` on rectangles of whole tiles, which together make up the tensor.
absl::Status ForEachBand(const Tensor& tensor,
                         absl::FunctionRef<absl::Status(const Planes&, const Rect&)> work) {
  if (tensor.layout().element_count() == 0) return absl::OkStatus();
  const std::shared_ptr<const FieldPlan> plan = FieldPlan::For(tensor.format());
  const Planes planes(*plan, tensor.layout(), tensor.storage().data);
  Extents unit = plan->encoding.unit;
  unit.rows = std::lcm(unit.rows, planes.Grid().least.rows);
  if (plan->sums_whole_rows) unit.columns = RoundUp(planes.size.columns, unit.columns);
  for (int64_t matrix = 0; matrix < planes.matrices; ++matrix) {
    for (const Rect& rect :
         SplitByUnits({matrix, {0, 0}, planes.size}, unit, CurrentTuning().tile_traffic))
      TFMT_RETURN_IF_ERROR(work(planes, rect));
  }
  return absl::OkStatus();
}

// Copies the numbers of `field` between the `cells` of `panel` and the array of all of them, in
// which they have no bias. The cells of padding are left out.
void CopyCells(const Planes& planes, const Encoding::Field& field, const Rect& panel,
               const Cells& cells, const Tensor& array, bool into_cells) {
  const Extents all = CellCount(field.cell, planes.size);
  Extents first;
  for (const auto axis : kBothAxes)
    first.*axis = field.cell.*axis == kWholeAxis ? 0 : panel.first.*axis / field.cell.*axis;
  const int64_t count = std::min(cells.count.columns, all.columns - first.columns);
  const uint32_t bias = into_cells ? BiasOf(field) : -BiasOf(field);
  for (int64_t row = 0; row < std::min(cells.count.rows, all.rows - first.rows); ++row) {
    const int64_t start =
        (panel.matrix * all.rows + first.rows + row) * all.columns + first.columns;
    Cells from = {cells.data + row * cells.row_bytes(), {1, count}, cells.bytes};
    Cells to = {static_cast<uint8_t*>(array.data()) + start * cells.bytes, {1, count}, cells.bytes};
    if (into_cells) std::swap(from, to);
    if (bias == 0) std::memcpy(to.data, from.data, from.row_bytes());
    for (int64_t i = 0; i < count && bias != 0; ++i) SetNumber(to, i, NumberAt(from, i) + bias);
  }
}

// The same memory as `dtype`.
absl::StatusOr<Tensor> Reinterpreted(const Tensor& contiguous, DType dtype) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, contiguous.shape()));
  return Tensor::Wrap(layout, contiguous.storage());
}

// `values` in `layout`, which is that of the numbers of `field`.
absl::StatusOr<Tensor> AsNumbers(const Tensor& values, const Encoding::Field& field,
                                 const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(const Tensor all, Broadcast(values, layout.shape()));
  TFMT_ASSIGN_OR_RETURN(const Layout own, Layout::Create(field.dtype, layout.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor numbers, Tensor::Empty(own));
  TFMT_RETURN_IF_ERROR(Reorder(all, numbers));
  if (values.dtype() == field.dtype && BitWidth(field.dtype) == field.bits && field.bits >= 8 &&
      values.quantization() == nullptr) {
    return numbers;
  }
  Expr kept = Cast(numbers, DType::kF64);
  if (!IsFloat(field.dtype)) {
    const int64_t lowest = -int64_t{BiasOf(field)};
    kept = Clip(kept, lowest, lowest + (int64_t{1} << field.bits) - 1);
  }
  TFMT_ASSIGN_OR_RETURN(const bool exact,
                        AllClose(kept, all, {.relative = 0, .absolute = 0, .equal_nan = true}));
  if (!exact)
    return Invalid("field ", field.name, " is ", TypeText(field),
                   ", which cannot hold all of these values; round them first");
  if (field.dtype != DType::kF4E2M1) return numbers;
  TFMT_ASSIGN_OR_RETURN(const Tensor nibbles, Reinterpreted(numbers, DType::kU4));
  return To(nibbles, layout);
}

}  // namespace

absl::StatusOr<Tensor> GetField(const Tensor& tensor, std::string_view name) {
  if (tensor.layout().is_encoded() && !tensor.layout().owns_padding()) {
    TFMT_ASSIGN_OR_RETURN(const Tensor whole, To(tensor, tensor.format()));
    return GetField(whole, name);
  }
  TFMT_ASSIGN_OR_RETURN(const PlanePlacement* placement, WholePlacement(tensor));
  TFMT_ASSIGN_OR_RETURN(const int number,
                        FindPart(tensor.format(), placement->encoding().fields, "field", name));
  const Encoding::Field& field = placement->encoding().fields[number];
  TFMT_ASSIGN_OR_RETURN(const Layout layout, NumbersLayout(*placement, field));
  TFMT_ASSIGN_OR_RETURN(Tensor numbers, Tensor::Zeros(layout));
  TFMT_RETURN_IF_ERROR(ForEachBand(tensor, [&](const Planes& planes, const Rect& rect) {
    Band band(planes, Cover(rect, planes.encoding().unit), 1, FreshBandArena());
    CopyCells(planes, field, rect, band.Read(number, band.area(), FreshPanelArena()), numbers,
              false);
    return absl::OkStatus();
  }));
  if (field.dtype != DType::kF4E2M1) return numbers;
  TFMT_ASSIGN_OR_RETURN(numbers, To(numbers, Format(), DType::kU4));
  return Reinterpreted(numbers, field.dtype);
}

absl::Status SetField(const Tensor& tensor, std::string_view name, const Tensor& values) {
  TFMT_ASSIGN_OR_RETURN(const PlanePlacement* placement, WholePlacement(tensor));
  TFMT_RETURN_IF_ERROR(CheckWritable(tensor));
  const Encoding& encoding = placement->encoding();
  TFMT_ASSIGN_OR_RETURN(const int number,
                        FindPart(tensor.format(), encoding.fields, "field", name));
  const Encoding::Field& field = encoding.fields[number];
  if (field.is_derived())
    return Invalid("field ", field.name, " is derived from others, and tfmt keeps it up to date");
  TFMT_ASSIGN_OR_RETURN(const Layout layout, NumbersLayout(*placement, field));
  TFMT_ASSIGN_OR_RETURN(const Tensor numbers, Within("SetField", AsNumbers(values, field, layout)));
  const Sharing sharing = {};
  return ForEachBand(tensor, [&](const Planes& planes, const Rect& rect) -> absl::Status {
    Patch patch(planes, rect, 1, sharing, FreshBandArena());
    const Rect& panel = patch.band().area();
    Arena& arena = FreshPanelArena();
    FieldCells fields(encoding.fields.size());
    fields[number] = arena.New(CellCount(field.cell, panel.size), NumberBytes(field));
    CopyCells(planes, field, panel, fields[number], numbers, true);
    patch.Store(panel, std::move(fields), -1, arena);
    patch.band().Flush();
    return absl::OkStatus();
  });
}

absl::StatusOr<Tensor> GetPlane(const Tensor& tensor, std::string_view name) {
  TFMT_ASSIGN_OR_RETURN(const PlanePlacement* placement, WholePlacement(tensor));
  const Encoding& encoding = placement->encoding();
  TFMT_ASSIGN_OR_RETURN(const int plane, FindPart(tensor.format(), encoding.planes, "plane", name));
  TFMT_ASSIGN_OR_RETURN(const Layout layout,
                        Layout::Create(encoding.planes[plane].dtype, placement->PlaneShape(plane)));
  Storage storage = tensor.storage();
  storage.size_bytes = layout.size_bytes();
  if (storage.size_bytes > 0) storage.data += placement->planes[plane].offset;
  return Tensor::Wrap(layout, std::move(storage));
}

absl::StatusOr<Tensor> FromPlanes(Format format, DimSpan shape,
                                  const std::map<std::string, Tensor>& planes) {
  TFMT_ASSIGN_OR_RETURN(const EncodingInfo info, DescribeEncoding(format));
  for (const auto& [name, plane] : planes)
    TFMT_RETURN_IF_ERROR(FindPart(format, EncodingOf(format)->planes, "plane", name).status());
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, shape, format));
  TFMT_ASSIGN_OR_RETURN(Tensor result, Tensor::Empty(layout));
  for (const std::string& name : info.planes) {
    TFMT_ASSIGN_OR_RETURN(const Tensor own, GetPlane(result, name));
    const auto given = planes.find(name);
    if (given == planes.end()) return Invalid(format.name(), " needs the plane ", name, " too");
    const Tensor& array = given->second;
    // Owners differ in how they sign words, and in how they split the axes after the first.
    const auto leading = [](const Tensor& tensor) {
      const auto* longer = std::find_if(tensor.shape().begin(), tensor.shape().end(),
                                        [](int64_t n) { return n != 1; });
      return longer == tensor.shape().end() ? 1 : *longer;
    };
    const bool words = !IsFloat(own.dtype()) && !IsFloat(array.dtype()) &&
                       BitWidth(own.dtype()) == BitWidth(array.dtype());
    if ((array.dtype() != own.dtype() && !words) || array.quantization() != nullptr ||
        array.layout().is_encoded() ||
        array.layout().element_count() != own.layout().element_count() ||
        (array.rank() > 1 && own.rank() > 1 && leading(array) != leading(own))) {
      return Invalid("the plane ", name, " of ", layout.ToString(), " is ", own.dtype(), " ",
                     own.shape(), ", not ", array.dtype(), " ", array.shape());
    }
    TFMT_ASSIGN_OR_RETURN(const Layout alike, Layout::Create(array.dtype(), array.shape()));
    TFMT_ASSIGN_OR_RETURN(const Tensor to, Tensor::Wrap(alike, own.storage()));
    TFMT_RETURN_IF_ERROR(Reorder(array, to));
  }
  return result;
}

}  // namespace tfmt
