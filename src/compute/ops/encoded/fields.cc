// The fields and planes of an encoded tensor, as tensors.

#include <algorithm>
#include <cstring>

#include "absl/strings/str_join.h"
#include "compute/ops/encoded/band_writer.h"
#include "compute/ops/encoded/encoded.h"
#include "compute/ops/encoded/walk.h"
#include "compute/run/operation.h"
#include "core/host.h"
#include "core/intern.h"
#include "core/quantization.h"
#include "core/status.h"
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
  const Extents count = CellCount(field, placement.size);
  Dims shape = placement.shape;
  if (placement.encoding().flat) shape = {0};
  shape.back() = count.columns;
  if (shape.size() > 1) shape.end()[-2] = count.rows;
  return Layout::Create(field.dtype == DType::kF4E2M1 ? DType::kU8 : field.dtype, shape);
}

// Calls `work` on each band of each matrix, with the rectangle of that matrix.
absl::Status ForEachBand(const Tensor& tensor, bool writes,
                         absl::FunctionRef<absl::Status(const Tiles&, const Rect&, const Rect&,
                                                        absl::Span<const Rect>, Scratch&)>
                             work) {
  if (tensor.layout().element_count() == 0) return absl::OkStatus();
  const Tiles tiles(tensor);
  for (int64_t matrix = 0; matrix < tiles.matrices(); ++matrix) {
    const Rect all = {matrix, {0, 0}, tiles.size()};
    Walk walk(tiles, all);
    walk.PlanForWriting();
    if (writes && tiles.Spans(&Extents::columns)) walk.SpanWhole(&Extents::columns);
    TFMT_RETURN_IF_ERROR(
        walk.Run([&](const Rect& area, absl::Span<const Rect> regions, Scratch& scratch) {
          return work(tiles, all, area, regions, scratch);
        }));
  }
  return absl::OkStatus();
}

// Calls `visit(i, j)` for each cell of `region` that is no padding: i counts the cells of the
// region, and j those of the whole tensor.
template <typename Visit>
void ForEachCell(const Tiles& tiles, const Encoding::Field& field, const Rect& region,
                 Visit visit) {
  const Extents all = CellCount(field, tiles.size());
  const Extents own = CellCount(field, region.size);
  Extents first;
  for (const auto axis : kBothAxes)
    first.*axis = field.cell.*axis == kWholeAxis ? 0 : region.first.*axis / field.cell.*axis;
  const int64_t columns = std::min(own.columns, all.columns - first.columns);
  for (int64_t row = 0; row < std::min(own.rows, all.rows - first.rows); ++row) {
    const int64_t start =
        (region.matrix * all.rows + first.rows + row) * all.columns + first.columns;
    for (int64_t i = 0; i < columns; ++i) visit(row * own.columns + i, start + i);
  }
}

Cells CellsOf(const Tensor& numbers) {
  return {static_cast<uint8_t*>(numbers.data()), {}, BitWidth(numbers.dtype()) / 8};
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
  const Cells out = CellsOf(numbers);
  const uint32_t bias = BiasOf(field);
  TFMT_RETURN_IF_ERROR(ForEachBand(
      tensor, false,
      [&](const Tiles& tiles, const Rect& /*all*/, const Rect& area, absl::Span<const Rect> regions,
          Scratch& scratch) -> absl::Status {
        const Band band(tiles, area, scratch.band);
        TFMT_RETURN_IF_ERROR(band.Load());
        for (const Rect& region : regions) {
          scratch.region.Reset();
          const Cells cells = band.Read(number, region, scratch.region);
          ForEachCell(tiles, field, region,
                      [&](int64_t i, int64_t j) { SetNumber(out, j, NumberAt(cells, i) - bias); });
        }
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
  if (field.sum_of >= 0)
    return Invalid("field ", field.name, " holds sums, which tfmt keeps up to date");
  TFMT_ASSIGN_OR_RETURN(const Layout layout, NumbersLayout(*placement, field));
  TFMT_ASSIGN_OR_RETURN(const Tensor numbers, Within("SetField", AsNumbers(values, field, layout)));
  const Cells in = CellsOf(numbers);
  const uint32_t bias = BiasOf(field);
  return ForEachBand(
      tensor, true,
      [&](const Tiles& tiles, const Rect& all, const Rect& area, absl::Span<const Rect> regions,
          Scratch& scratch) -> absl::Status {
        const BandWriter writer(tiles, all, area, {.filling = true, .keeps_fields = true},
                                scratch.band);
        TFMT_RETURN_IF_ERROR(writer.Begin());
        for (const Rect& region : regions) {
          scratch.region.Reset();
          FieldCells fields(encoding.fields.size());
          const Cells cells = fields[number] =
              scratch.region.New(CellCount(field, region.size), in.bytes);
          ForEachCell(tiles, field, region,
                      [&](int64_t i, int64_t j) { SetNumber(cells, i, NumberAt(in, j) + bias); });
          TFMT_RETURN_IF_ERROR(writer.Put(region, std::move(fields), scratch.region));
        }
        return writer.End();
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

absl::StatusOr<Tensor> AsEncoded(const Tensor& quantized) {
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
  const std::string cell = Cat("tile 1x", group >= columns ? "*" : Cat(group), " 4;");
  const std::string description =
      Cat("plane codes u8; tile 1x1 ", BitWidth(dtype) <= 8 ? 1 : 2, "; field q ", dtype, " @0;",
          "plane scales f32;", cell, "field s f32 @0;",
          quantization.zero_points ? Cat("plane zeros f32;", cell, "field z f32 @0; zero z;") : "",
          "code q; scale s; pad");
  TFMT_ASSIGN_OR_RETURN(auto made, NewEncodedFormat("quantized", {}, description));
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, quantized.shape(),
                                                            InternFormat(std::move(made))));
  TFMT_ASSIGN_OR_RETURN(Tensor result, Tensor::Empty(layout));
  TFMT_RETURN_IF_ERROR(SetField(result, "q", quantized.WithoutQuantization()));
  const auto parts = PartsOf(quantized);
  for (size_t i = 1; i < parts.size(); ++i) {
    TFMT_ASSIGN_OR_RETURN(Tensor each, SpreadParameters(*parts[i], quantized));
    TFMT_ASSIGN_OR_RETURN(each, Slice(each, -1, {}, {}, group));
    TFMT_ASSIGN_OR_RETURN(const Tensor plane, GetPlane(result, i == 1 ? "scales" : "zeros"));
    TFMT_RETURN_IF_ERROR(Reorder(each, plane));
  }
  return result;
}

}  // namespace tfmt
