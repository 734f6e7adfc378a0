// Quantizing a tensor into any view that is made of whole cells.

#include <algorithm>
#include <cassert>

#include "compute/kernels/one_element.h"
#include "compute/ops/encoded/band_writer.h"
#include "compute/ops/encoded/encoded.h"
#include "compute/ops/encoded/quantizer.h"
#include "compute/ops/encoded/walk.h"
#include "core/status.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

// New values need new scales, so they must fill every cell that they touch.
absl::Status CheckWholeCells(const Tiles& tiles, const Rect& rect) {
  const Encoding& encoding = tiles.encoding();
  for (const Encoding::Field& field : encoding.fields) {
    if (field.carried || field.sum_of >= 0) continue;
    for (const auto axis : kBothAxes) {
      if (axis == &Extents::rows && &field - encoding.fields.data() == encoding.groups) continue;
      const int64_t extent = tiles.size().*axis;
      const bool whole =
          field.cell.*axis == kWholeAxis || (axis == &Extents::columns && encoding.groups >= 0);
      const int64_t cell = whole ? extent : field.cell.*axis;
      if (rect.first.*axis % cell == 0 && (rect.End(axis) % cell == 0 || rect.End(axis) == extent))
        continue;
      return absl::FailedPreconditionError(Cat("in ", tiles.format().name(), ", each ",
                                               ExtentsText(field.cell),
                                               " values share one number of field ", field.name,
                                               ", so the write would change their neighbours; "
                                               "write whole blocks, set a field, or decode first"));
    }
  }
  return absl::OkStatus();
}

// `values` are those of `rect`, in row-major order.
absl::Status QuantizeRect(const Quantizer& quantizer, const uint8_t* values, DType dtype,
                          const Tiles& tiles, const Rect& rect, bool filling) {
  Walk walk(tiles, rect);
  walk.PlanForWriting();
  walk.SetBytesPerValue(2);
  const Encoding& encoding = tiles.encoding();
  for (const Encoding::Field& field : encoding.fields) {
    if (field.carried || &field - encoding.fields.data() == encoding.groups) continue;
    for (const auto axis : kBothAxes) {
      if (field.cell.*axis == kWholeAxis) walk.SpanWhole(axis);
    }
  }
  const int64_t bytes = BitWidth(dtype) / 8;
  return walk.Run([&](const Rect& area, absl::Span<const Rect> regions,
                      Scratch& scratch) -> absl::Status {
    const BandWriter writer(tiles, rect, area, {.filling = filling}, scratch.band);
    TFMT_RETURN_IF_ERROR(writer.Begin());
    const auto address = [&](const Rect& part) {
      return values + ((part.first.rows - rect.first.rows) * rect.size.columns +
                       part.first.columns - rect.first.columns) *
                          bytes;
    };
    for (const Rect& region : regions) {
      scratch.region.Reset();
      const Rect patch = writer.PatchOf(region);
      const Rect known = Intersection(patch, rect);
      const uint8_t* first = address(known);
      const bool one_run = known.size.rows == 1 || known.size.columns == rect.size.columns;
      Cells own = {const_cast<uint8_t*>(first), patch.size};
      if (dtype != DType::kF32 || known != patch || !one_run || own.size() % kAffineStep != 0 ||
          reinterpret_cast<uintptr_t>(first) % sizeof(float) != 0) {
        own = scratch.region.New(patch.size);
        if (known != patch) std::fill_n(own.floats(), own.size(), 0.F);
        const Extents runs = one_run && known.size.columns == patch.size.columns
                                 ? Extents{1, Area(known.size)}
                                 : known.size;
        for (int64_t row = 0; row < runs.rows; ++row) {
          CastLanes(first + row * rect.size.columns * bytes, dtype,
                    own.data + row * own.row_bytes(), DType::kF32, runs.columns);
        }
      }
      const uintptr_t end = reinterpret_cast<uintptr_t>(first) + Area(known.size) * bytes;
      const AddressRange upcoming[] = {{one_run ? end : 0, end + Area(known.size) * bytes}, {0, 0}};
      TFMT_ASSIGN_OR_RETURN(FieldCells fields,
                            quantizer.Run(own, {upcoming, kLineBytes / bytes}, scratch.region));
      TFMT_RETURN_IF_ERROR(writer.Put(region, std::move(fields), scratch.region));
    }
    return writer.End();
  });
}

}  // namespace

absl::Status QuantizeTensor(const Tensor& source, const Tensor& destination, bool filling) {
  assert(source.shape() == destination.shape() && source.layout().element_count() > 0);
  TFMT_ASSIGN_OR_RETURN(const Quantizer quantizer, Quantizer::Create(destination.format()));
  const Tiles tiles(destination);
  const EncodedView view = {destination.layout().map(), &tiles};
  const absl::Status allowed = ForEachRect(
      {view}, [&](absl::Span<const Rect> rects) { return CheckWholeCells(tiles, rects[0]); });
  TFMT_RETURN_IF_ERROR(Within(Cat("cannot write to ", destination.layout().ToString()), allowed));
  const bool narrow = source.dtype() == DType::kF16 || source.dtype() == DType::kBF16;
  TFMT_ASSIGN_OR_RETURN(const Tensor plain,
                        To(source, Format(), narrow ? source.dtype() : DType::kF32));
  const auto* next = static_cast<const uint8_t*>(plain.data());
  return ForEachRect({view}, [&](absl::Span<const Rect> rects) {
    const uint8_t* values =
        std::exchange(next, next + Area(rects[0].size) * BitWidth(plain.dtype()) / 8);
    return QuantizeRect(quantizer, values, plain.dtype(), tiles, rects[0], filling);
  });
}

}  // namespace tfmt
