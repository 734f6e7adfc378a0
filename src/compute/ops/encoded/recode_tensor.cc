// Converting one encoded view exactly into another.

#include <cassert>

#include "compute/ops/encoded/band_writer.h"
#include "compute/ops/encoded/encoded.h"
#include "compute/ops/encoded/recoder.h"
#include "compute/ops/encoded/repack.h"
#include "compute/ops/encoded/walk.h"
#include "core/status.h"

namespace tfmt {
namespace {

absl::Status RecodeRect(const Recoder& recoder, const Tiles& from, const Rect& from_rect,
                        const Tiles& to, const Rect& to_rect, bool filling) {
  for (const auto& [tiles, rect] : {std::pair(&from, from_rect), {&to, to_rect}}) {
    if (tiles->encoding().groups >= 0 && rect.size.columns != tiles->size().columns) {
      return absl::FailedPreconditionError(
          "a group may have its columns anywhere in a row, so rows cannot be cut");
    }
  }
  const auto in_source = [&](Rect rect) {
    rect.matrix = from_rect.matrix;
    for (const auto axis : kBothAxes)
      rect.first.*axis += from_rect.first.*axis - to_rect.first.*axis;
    return rect;
  };
  const Encoding& source = from.encoding();
  Walk walk(to, to_rect);
  walk.AlsoFor(from);
  walk.PlanForWriting();
  for (const Encoding::Field& field : to.encoding().fields) {
    if (field.sum_of >= 0 && field.cell.columns == kWholeAxis) walk.SpanWhole(&Extents::columns);
  }
  return walk.Run([&](const Rect& area, absl::Span<const Rect> regions,
                      Scratch& scratch) -> absl::Status {
    const BandWriter writer(to, to_rect, area, {.filling = filling}, scratch.band);
    const Band band(from, Cover(in_source(Intersection(area, to_rect)), source.unit), scratch.band);
    TFMT_RETURN_IF_ERROR(band.Load());
    TFMT_RETURN_IF_ERROR(writer.Begin());
    for (const Rect& region : regions) {
      Arena& arena = scratch.region;
      arena.Reset();
      const Rect patch = in_source(writer.PatchOf(region));
      const Rect known = Intersection(patch, from_rect);
      const Rect cover = Cover(known, source.unit);
      Upcoming upcoming;
      upcoming.Add(band, cover);
      Prefetcher prefetcher = upcoming.During(Area(cover.size) / kChunkBytes);
      FieldCells fields = band.ReadAll(cover, false, prefetcher, arena);
      for (size_t i = 0; i < fields.size(); ++i)
        fields[i] = Crop(fields[i], cover, patch, known, arena);
      for (const Encoding::Node& node : source.terms[kCode]) {
        const int64_t width =
            node.op == Encoding::Instruction::kLookUp ? source.tables[node.table].width : 1;
        if (width > 1 && (patch.first.columns % width != 0 ||
                          fields[node.field].count.columns * width != patch.size.columns)) {
          return absl::FailedPreconditionError(
              Cat("it separates the ", width, " values that one entry of a table gives"));
        }
      }
      TFMT_ASSIGN_OR_RETURN(fields, recoder.Run(fields, patch.size, arena));
      TFMT_RETURN_IF_ERROR(writer.Put(region, std::move(fields), arena));
    }
    return writer.End();
  });
}

}  // namespace

absl::Status RecodeTensor(const Tensor& source, const Tensor& destination, bool filling) {
  assert(source.shape() == destination.shape() && source.layout().element_count() > 0);
  TFMT_ASSIGN_OR_RETURN(const Recoder recoder,
                        Recoder::Create(source.format(), destination.format()));
  const Tiles from(source);
  const Tiles to(destination);
  const std::shared_ptr<const Repack> repack = Repack::For(recoder, from, to);
  return ForEachRect({{source.layout().map(), &from}, {destination.layout().map(), &to}},
                     [&](absl::Span<const Rect> rects) {
                       if (repack != nullptr && repack->Takes(rects[0], rects[1])) {
                         return repack->Run(from, rects[0], to, rects[1]);
                       }
                       return RecodeRect(recoder, from, rects[0], to, rects[1], filling);
                     });
}

}  // namespace tfmt
