#include "cpu/fields/patch.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/fields/derived.h"

namespace tfmt {
namespace {

Rect WithPadding(const Planes& planes, Rect rect) {
  for (const auto axis : kBothAxes) {
    if (rect.End(axis) == planes.size.*axis)
      rect.size.*axis = RoundUp(rect.End(axis), planes.encoding().unit.*axis) - rect.first.*axis;
  }
  return rect;
}

// The rectangle of all tiles that a write to `rect` changes.
Rect TilesChanged(const Planes& planes, Rect rect) {
  if (planes.plan->sums_whole_rows) {
    rect.first.columns = 0;
    rect.size.columns = planes.size.columns;
  }
  return Cover(rect, planes.encoding().unit);
}

}  // namespace

struct Patch::Meeting {
  int64_t cell;  // Counted in the panel.
  bool first;    // It is the first to reach that cell.
  bool inside;   // All of that cell is being written.
};

Patch::Patch(const Planes& planes, const Rect& rect, int64_t row_step, const Sharing& sharing,
             Arena& arena)
    : planes_(planes),
      sharing_(sharing),
      padded_(WithPadding(planes, rect)),
      band_(planes, TilesChanged(planes, rect), row_step, arena,
            padded_ == TilesChanged(planes, rect) &&
                std::ranges::none_of(planes.encoding().fields, &Encoding::Field::carried)) {}

Patch::Meeting Patch::Meet(const Encoding::Field& field, const Rect& panel, int64_t Extents::*axis,
                           int64_t size, int64_t i) const {
  const int64_t position = std::max(panel.first.*axis, padded_.first.*axis) + i * size;
  const int64_t cell = field.cell.*axis;
  if (cell == kWholeAxis) {
    const bool in_view =
        axis == &Extents::rows ? sharing_.view.whole_columns : sharing_.view.whole_rows;
    return {.cell = 0,
            .first = position == 0 || (sharing_.agreed && i == 0),
            .inside = in_view || padded_.size.*axis >= planes_.size.*axis + padded_.first.*axis};
  }
  const int64_t start = position - position % cell;
  return {.cell = (start - panel.first.*axis) / cell,
          .first = position == start,
          .inside = start >= padded_.first.*axis && start + cell <= padded_.End(axis)};
}

absl::StatusOr<Cells> Patch::MergeField(int field, const Rect& panel, const Cells& numbers,
                                        Arena& arena) {
  const Encoding::Field& own = planes_.encoding().fields[field];
  const Rect part = PartOf(panel);
  Extents cell;  // Small enough that none crosses a cell of `numbers`, or one of the field.
  Extents real;  // Padding has no numbers to disagree about.
  for (const auto axis : kBothAxes) {
    cell.*axis = std::gcd(part.size.*axis / numbers.count.*axis, own.cell.*axis);
    if (own.cell.*axis != kWholeAxis) cell.*axis = std::gcd(cell.*axis, part.first.*axis);
    real.*axis =
        CeilDiv(std::min(part.End(axis), planes_.size.*axis) - part.first.*axis, cell.*axis);
  }
  const Cells fine = Spread(numbers, CellCount(cell, part.size), arena);
  if (part == panel && cell == own.cell) return fine;

  const Cells cells = band_.Read(field, panel, arena);
  const auto column_at = [&](int64_t k) {
    return Meet(own, panel, &Extents::columns, cell.columns, k);
  };
  for (int64_t i = 0; i < real.rows; ++i) {
    const Meeting row = Meet(own, panel, &Extents::rows, cell.rows, i);
    const int64_t row_start = row.cell * cells.count.columns;
    if (cell.columns == own.cell.columns) {
      uint8_t* to = cells.data + (row_start + column_at(0).cell) * cells.bytes;
      const uint8_t* from = fine.data + i * fine.row_bytes();
      if (row.first && (sharing_.filling || row.inside)) std::memcpy(to, from, fine.row_bytes());
      if (std::memcmp(to, from, fine.row_bytes()) == 0) continue;
    }
    for (int64_t k = 0; k < real.columns; ++k) {
      const Meeting column = column_at(k);
      const uint32_t number = NumberAt(fine, i * fine.count.columns + k);
      const bool may_set = sharing_.filling || (row.inside && column.inside);
      if (may_set && row.first && column.first) SetNumber(cells, row_start + column.cell, number);
      if (NumberAt(cells, row_start + column.cell) == number) continue;
      return absl::FailedPreconditionError(
          Cat("in ", planes_.plan->format.name(), ", each ", ExtentsText(own.cell),
              " values share one number of field ", own.name,
              may_set ? ", but the values to write need different numbers"
                      : ", so the write would change their neighbours"));
    }
  }
  return cells;
}

absl::Status Patch::Merge(const Rect& panel, FieldCells& fields, Arena& arena) {
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (fields[i].data == nullptr) continue;
    TFMT_ASSIGN_OR_RETURN(fields[i], MergeField(i, panel, fields[i], arena));
  }
  return absl::OkStatus();
}

void Patch::SetDerived(const Rect& panel, Extents real, FieldCells& fields, Arena& arena) {
  const Encoding& encoding = planes_.encoding();
  FieldCells known = fields;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Encoding::Field& field = encoding.fields[i];
    for (const Encoding::Node& node : field.derivation) {
      if (node.reads_field() && known[node.field].data == nullptr)
        known[node.field] = band_.Read(node.field, panel, arena);
    }
    if (field.is_derived()) fields[i] = Derive(encoding, field, {panel.size, real}, known, arena);
  }
}

void Patch::Store(const Rect& panel, FieldCells fields, int stored, Arena& arena) {
  const std::vector<Encoding::Field>& own = planes_.encoding().fields;
  const Extents real = Intersection(panel, {.size = planes_.size}).size;
  if (real != panel.size) {
    const bool needs_all = planes_.encoding().filling.zero_point;
    for (int i = 0; i < std::ssize(own) && needs_all; ++i) {
      if (fields[i].data == nullptr && !own[i].is_derived())
        fields[i] = band_.Read(i, panel, arena);
    }
    FillPadding(*planes_.plan, {panel.size, real}, fields, arena);
  }
  if (planes_.plan->has_derived) SetDerived(panel, real, fields, arena);
  // A tile without fields is written too, so that it holds zeros.
  std::array<bool, kMaxTiles> changed = {};
  for (int tile = 0; tile < std::ssize(planes_.encoding().tiles); ++tile)
    changed[tile] = std::ranges::count(own, tile, &Encoding::Field::tile) == 0;
  for (size_t i = 0; i < own.size(); ++i)
    changed[own[i].tile] = changed[own[i].tile] || fields[i].data != nullptr;
  for (int i = 0; i < std::ssize(own); ++i) {
    if (changed[own[i].tile] && fields[i].data == nullptr && i != stored)
      fields[i] = band_.Read(i, panel, arena);
  }
  for (int tile = 0; tile < std::ssize(changed); ++tile) {
    if (changed[tile]) band_.Write(tile, fields, panel);
  }
}

}  // namespace tfmt
