#include "cpu/fields/casting_port.h"

#include "base/status.h"
#include "cpu/kernels/one_element.h"

namespace tfmt {

FieldGrid CastingPort::GridFor(const Planes& planes) {
  FieldGrid grid = planes.Grid();
  if (planes.plan->sums_whole_rows) grid.unit.columns = grid.size.columns;
  return grid;
}

void CastingPort::Move(const ValueRuns& runs, const MoveArgs& args) const {
  const int number = SoleCodeField(planes_.encoding());
  const Encoding::Field& field = planes_.encoding().fields[number];
  ValueRuns own = runs;
  own.first.to += shift_;
  ForEachRect(own, nullptr, &planes_, [&](Offsets first, Extents size, Offsets pitch) {
    Try(first.to, [&]() -> absl::Status {
      Patch patch(planes_, planes_.RectAt(first.to, size), planes_.RowStep(size, pitch.to),
                  sharing_, FreshBandArena());
      const Rect& panel = patch.band().area();
      Arena& arena = FreshPanelArena();
      FieldCells fields(planes_.encoding().fields.size());
      const Cells numbers = fields[number] =
          arena.New(patch.PartOf(panel).size, NumberBytes(field));
      if (numbers.count != size) std::memset(numbers.data, 0, numbers.size() * numbers.bytes);
      for (int64_t row = 0; row < size.rows; ++row) {
        const uint8_t* from = args.from + (first.from + row * pitch.from) * BitWidth(dtype_) / 8;
        uint8_t* to = numbers.data + row * numbers.row_bytes();
        if (dtype_ == field.dtype) {
          std::memcpy(to, from, size.columns * numbers.bytes);
        } else {
          CastLanes(from, dtype_, to, field.dtype, size.columns);
        }
      }
      args.prefetcher->Advance(Area(size) * int64_t{sizeof(float)});
      TFMT_RETURN_IF_ERROR(patch.Merge(panel, fields, arena));
      patch.Store(panel, std::move(fields), -1, arena);
      patch.band().Flush();
      return absl::OkStatus();
    });
  });
}

}  // namespace tfmt
