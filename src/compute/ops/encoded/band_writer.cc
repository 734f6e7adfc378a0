#include "compute/ops/encoded/band_writer.h"

#include <algorithm>
#include <cstring>

#include "compute/kernels/one_element.h"
#include "core/arithmetic.h"
#include "core/status.h"

namespace tfmt {
namespace {

// An integer sum wraps around, as a cast does.
Cells SumsOf(const Encoding::Field& sum, const Encoding::Field& addend, const Cells& addends,
             Arena& arena) {
  const Cells sums = arena.New(CellCount(sum, addends.count), NumberBytes(sum));
  const int64_t length = addends.size() / sums.size();
  for (int64_t i = 0; i < sums.size(); ++i) {
    int64_t total = -length * BiasOf(addend);
    for (int64_t k = 0; k < length; ++k) total += NumberAt(addends, i * length + k);
    uint32_t number = static_cast<uint32_t>(total) + BiasOf(sum);
    if (IsFloat(sum.dtype)) CastElement(&total, DType::kS64, &number, sum.dtype);
    SetNumber(sums, i, number);
  }
  return sums;
}

// How one row or column of a patch's cells meets the cells of the tensor.
struct Meeting {
  int64_t cell;  // Counted in the region.
  bool first;    // It is at the start of that cell.
  bool inside;   // All of that cell is being written.
};

}  // namespace

BandWriter::BandWriter(const Tiles& tiles, const Rect& rect, const Rect& area, Options options,
                       Arena& arena)
    : tiles_(tiles), padded_rect_(rect), area_(area), options_(options), band_(tiles, area, arena) {
  for (const auto axis : kBothAxes) {
    if (rect.End(axis) != tiles.size().*axis) continue;
    padded_rect_.size.*axis =
        RoundUp(rect.End(axis), tiles.encoding().unit.*axis) - rect.first.*axis;
  }
}

absl::Status BandWriter::Begin() const {
  const std::vector<Encoding::Field>& fields = tiles_.encoding().fields;
  const bool reads =
      options_.keeps_fields || PatchOf(area_) != area_ || tiles_.Spans(&Extents::rows) ||
      tiles_.Spans(&Extents::columns) ||
      std::any_of(fields.begin(), fields.end(), std::mem_fn(&Encoding::Field::carried));
  return reads ? band_.Load() : absl::OkStatus();
}

absl::StatusOr<Cells> BandWriter::Merge(int field, const Rect& region, const Cells& numbers,
                                        Arena& arena) const {
  const Encoding::Field& own = tiles_.encoding().fields[field];
  const Rect patch = PatchOf(region);
  const Extents count = CellCount(own, region.size);
  Extents cell;  // Small enough that none crosses a cell of `numbers`, or one of the field.
  for (const auto axis : kBothAxes) {
    cell.*axis = std::gcd(patch.size.*axis / numbers.count.*axis, own.cell.*axis);
    if (own.cell.*axis != kWholeAxis) cell.*axis = std::gcd(cell.*axis, patch.first.*axis);
  }
  const Cells fine =
      Spread(numbers, {patch.size.rows / cell.rows, patch.size.columns / cell.columns}, arena);
  if (patch == region && cell == own.cell) return fine;
  const Cells cells = band_.Read(field, region, arena);
  const auto meeting = [&](int64_t Extents::*axis, int64_t i) -> Meeting {
    const int64_t position = patch.first.*axis + i * cell.*axis;
    const int64_t size = own.cell.*axis == kWholeAxis ? tiles_.size().*axis : own.cell.*axis;
    const int64_t start = own.cell.*axis == kWholeAxis ? 0 : position - position % size;
    return {own.cell.*axis == kWholeAxis ? 0 : (start - region.first.*axis) / size,
            position == start,
            start >= padded_rect_.first.*axis && start + size <= padded_rect_.End(axis)};
  };
  const bool same_columns = cell.columns == own.cell.columns;
  // Padding has no numbers to disagree about.
  const auto real = [&](int64_t Extents::*axis) {
    return std::min(fine.count.*axis, CeilDiv(tiles_.size().*axis - patch.first.*axis, cell.*axis));
  };
  for (int64_t i = 0; i < real(&Extents::rows); ++i) {
    const Meeting row = meeting(&Extents::rows, i);
    if (same_columns) {
      uint8_t* to = cells.data +
                    (row.cell * count.columns + meeting(&Extents::columns, 0).cell) * cells.bytes;
      const uint8_t* from = fine.data + i * fine.row_bytes();
      if (row.first && (options_.filling || row.inside)) std::memcpy(to, from, fine.row_bytes());
      if (std::memcmp(to, from, fine.row_bytes()) == 0) continue;
    }
    for (int64_t k = 0; k < real(&Extents::columns); ++k) {
      const Meeting column = meeting(&Extents::columns, k);
      const int64_t at = row.cell * count.columns + column.cell;
      const uint32_t number = NumberAt(fine, i * fine.count.columns + k);
      const bool may_set = options_.filling || (row.inside && column.inside);
      if (may_set && row.first && column.first) SetNumber(cells, at, number);
      if (NumberAt(cells, at) == number) continue;
      return absl::FailedPreconditionError(
          Cat("in ", tiles_.format().name(), ", each ", ExtentsText(own.cell),
              " values share one number of field ", own.name,
              may_set ? ", but the values to write need different numbers"
                      : ", so the write would change their neighbours"));
    }
  }
  return cells;
}

void BandWriter::ClearPadding(const Encoding::Field& field, const Rect& region,
                              const Cells& cells) const {
  const Extents real = CellCount(field, Intersection(region, {.size = tiles_.size()}).size);
  if (real == cells.count) return;
  for (int64_t row = 0; row < cells.count.rows; ++row) {
    for (int64_t i = row < real.rows ? real.columns : 0; i < cells.count.columns; ++i) {
      SetNumber(cells, row * cells.count.columns + i, BiasOf(field));
    }
  }
}

absl::Status BandWriter::Put(const Rect& region, FieldCells fields, Arena& arena) const {
  const std::vector<Encoding::Field>& own = tiles_.encoding().fields;
  for (int i = 0; i < std::ssize(own); ++i) {
    if (own[i].sum_of >= 0) continue;
    TFMT_ASSIGN_OR_RETURN(fields[i], fields[i].data == nullptr
                                         ? band_.Read(i, region, arena)
                                         : Merge(i, region, fields[i], arena));
    ClearPadding(own[i], region, fields[i]);
  }
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i].sum_of >= 0)
      fields[i] = SumsOf(own[i], own[own[i].sum_of], fields[own[i].sum_of], arena);
  }
  band_.Write(fields, region);
  return absl::OkStatus();
}

}  // namespace tfmt
