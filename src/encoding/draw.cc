// A picture of which bits of which field lie in each byte of a tile.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/text.h"
#include "encoding/encoding.h"

namespace tfmt {
namespace {

constexpr int64_t kMostDrawnBytes = 2048;
constexpr size_t kDrawingWidth = 120;

// For each bit of the tile: "q[17]", with the place of its cell in the tile, or "" if it is unused.
std::vector<std::string> BitLabels(const Encoding& encoding, int number, const Encoding::Tile& tile,
                                   bool in_rest) {
  std::vector<std::string> labels(8 * tile.bytes);
  for (const Encoding::Field& field : encoding.fields) {
    if (field.tile != number) continue;
    Extents cells = encoding.CellsPerTile(field);
    if (in_rest) cells.rows = tile.size.rows / field.cell.rows;
    for (int64_t i = 0; i < cells.rows * cells.columns; ++i) {
      const int64_t row = i / cells.columns;
      const int64_t column = i % cells.columns;
      const std::string place = cells == Extents{} ? ""
                                : cells.rows == 1  ? Cat("[", column, "]")
                                                   : Cat("[", row, ",", column, "]");
      for (const Encoding::Part& part : in_rest ? field.rest_parts : field.parts) {
        const int64_t first =
            Encoding::BitOf(part, row * field.cell.rows, column * field.cell.columns);
        std::fill_n(labels.begin() + first, part.bits, field.name + place);
      }
    }
  }
  return labels;
}

void DrawTile(const Encoding& encoding, int number, bool in_rest, std::vector<std::string>& lines) {
  const Encoding::Tile& whole = encoding.tiles[number];
  const Encoding::Tile tile = in_rest ? encoding.RestOf(whole) : whole;
  const Encoding::Plane& plane = encoding.planes[tile.plane];
  const bool by_columns =
      in_rest ? plane.rest_by_columns : plane.order == Encoding::Order::kByColumns;
  lines.push_back(Cat(in_rest ? "the last rows of plane " : "plane ", plane.name, ": a tile of ",
                      ExtentsText(tile.size), " values in ", CountText(tile.bytes, "byte"),
                      by_columns ? ", followed by the tile below it" : ""));
  const std::vector<std::string> labels = BitLabels(encoding, number, tile, in_rest);
  std::vector<std::string> bytes(std::min(tile.bytes, kMostDrawnBytes));
  size_t width = 0;
  for (size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    if (bit % 8 != 0 && labels[bit] == labels[bit - 1]) continue;
    bytes[bit / 8] += Cat(bit % 8 == 0 ? "" : " ", labels[bit].empty() ? "." : labels[bit]);
    width = std::max(width, bytes[bit / 8].size());
  }
  const size_t per_line = std::bit_floor(std::clamp<size_t>(kDrawingWidth / (width + 3), 1, 8));
  for (size_t byte = 0; byte < bytes.size(); ++byte) {
    if (byte % per_line == 0) lines.push_back(absl::StrFormat("%6d |", byte));
    lines.back() += absl::StrFormat(" %-*s |", width, bytes[byte]);
  }
  if (tile.bytes > kMostDrawnBytes) {
    lines.push_back(Cat("       and ", tile.bytes - kMostDrawnBytes, " more bytes"));
  }
}

}  // namespace

std::vector<std::string> DrawEncoding(const Encoding& encoding) {
  std::vector<std::string> lines = {
      "Each box is a byte, and lists the fields in it from its lowest bit up; '.' is unused."};
  for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
    DrawTile(encoding, tile, false, lines);
    if (encoding.planes[encoding.tiles[tile].plane].rest_rows != 0)
      DrawTile(encoding, tile, true, lines);
  }
  return lines;
}

}  // namespace tfmt
