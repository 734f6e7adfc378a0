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

Encoding::Tile Encoding::RestOf(const Tile& tile) const {
  const int64_t rows = planes[tile.plane].rest_rows;
  return {tile.plane, {rows, tile.size.columns}, tile.bytes * rows / tile.size.rows};
}

std::vector<int> Encoding::Axes::InOrder() const {
  std::vector<int> named = rows;
  named.insert(named.end(), columns.begin(), columns.end());
  std::vector<int> order;
  for (int axis = 0; !named.empty() && axis < std::ranges::max(named); ++axis) {
    if (std::ranges::count(named, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), named.begin(), named.end());
  return order;
}

int Encoding::FindField(std::string_view name) const {
  const auto found = std::find_if(fields.begin(), fields.end(),
                                  [&](const Field& field) { return field.name == name; });
  return found == fields.end() ? -1 : static_cast<int>(found - fields.begin());
}

int PlainSumOf(const Encoding& encoding, const Encoding::Field& field) {
  const Encoding::Term& nodes = field.derivation;
  if (nodes.size() != 2 || nodes[0].op != Encoding::Instruction::kField || !nodes[1].is_sum())
    return -1;
  const Encoding::Field& addend = encoding.fields[nodes[0].field];
  const bool plain = !IsFloat(addend.dtype) && addend.bits <= 16 && addend.cell == Extents{};
  return plain ? nodes[0].field : -1;
}

bool IsExtended(const Encoding& encoding) {
  const auto new_plane = [](const Encoding::Plane& plane) {
    return plane.order == Encoding::Order::kByColumns || plane.rest_rows != 0;
  };
  const auto new_field = [&](const Encoding::Field& field) {
    return field.inverted != 0 || (field.is_derived() && PlainSumOf(encoding, field) < 0);
  };
  return std::ranges::any_of(encoding.planes, new_plane) ||
         std::ranges::any_of(encoding.fields, new_field) ||
         encoding.filling != Encoding::Filling{} || !encoding.axes.empty();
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
