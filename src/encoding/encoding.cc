#include "encoding/encoding.h"

#include <algorithm>

#include "base/text.h"

namespace tfmt {

int64_t Encoding::BitOf(const Part& part, int64_t row, int64_t column) {
  int64_t bit = part.first;
  for (auto [digits, position] : {std::pair(&part.rows, row), {&part.columns, column}}) {
    for (auto digit = digits->rbegin(); digit != digits->rend(); ++digit) {
      bit += position % digit->size * digit->stride;
      position /= digit->size;
    }
  }
  return bit;
}

Extents Encoding::CellsPerTile(const Field& field) const {
  const Extents tile = tiles[field.tile].size;
  return {tile.rows == kWholeAxis ? 1 : tile.rows / field.cell.rows,
          tile.columns == kWholeAxis ? 1 : tile.columns / field.cell.columns};
}

int Encoding::FindField(std::string_view name) const {
  const auto found = std::find_if(fields.begin(), fields.end(),
                                  [&](const Field& field) { return field.name == name; });
  return found == fields.end() ? -1 : static_cast<int>(found - fields.begin());
}

std::string TypeText(const Encoding::Field& field) {
  return IsFloat(field.dtype) ? Cat(field.dtype)
                              : Cat(IsSigned(field.dtype) ? "s" : "u", field.bits);
}

std::string ExtentsText(Extents size) {
  const auto text = [](int64_t extent) { return extent == kWholeAxis ? "*" : Cat(extent); };
  return Cat(text(size.rows), "x", text(size.columns));
}

}  // namespace tfmt
