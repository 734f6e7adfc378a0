#include "layout/drawing.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "encoding/encoding.h"
#include "layout/axis_map.h"
#include "layout/swizzle.h"

namespace tfmt {
namespace {

constexpr int64_t kMostSlots = 1024;
constexpr size_t kLineWidth = 160;
constexpr char kPadding[] = ".";
constexpr char kGap[] = "_";

// Labels the lowest slots of a span by walking the digits, so its cost is independent of the shape.
// With a swizzle, `slots` must be whole blocks.
class Labeller {
 public:
  Labeller(const Layout& layout, int64_t slots)
      : map_(layout.map()), cells_(slots), position_(layout.rank()) {
    Visit(0, 0);
  }

  std::vector<std::string> Take() && { return std::move(cells_); }

 private:
  void Visit(size_t next, int64_t slot) {
    // Overlapping strides could reach each slot in very many ways.
    if (++visits_ > kMostSlots * kMostSlots) return;
    if (next == map_.digits.size()) {
      if (map_.swizzle != nullptr) slot = map_.OffsetOf(position_);
      if (slot < std::ssize(cells_)) Label(cells_[slot]);
      return;
    }
    const Digit& digit = map_.digits[next];
    const int64_t before = position_[digit.axis];
    const int64_t steps = digit.stride == 0 ? std::min<int64_t>(digit.size, 2) : digit.size;
    for (int64_t i = 0; i < steps && slot < std::ssize(cells_); ++i) {
      position_[digit.axis] = before * digit.size + (digit.stride < 0 ? digit.size - 1 - i : i);
      Visit(next + 1, slot);
      slot += std::abs(digit.stride);
    }
    position_[digit.axis] = before;
  }

  void Label(std::string& cell) const {
    if (!std::equal(position_.begin(), position_.end(), map_.shape.begin(), std::less())) {
      if (cell.empty()) cell = kPadding;
    } else if (cell.empty() || cell == kPadding) {
      cell = position_.empty() ? "()" : absl::StrJoin(position_, ",");
    } else if (!cell.ends_with('+')) {
      cell += '+';
    }
  }

  const IndexMap& map_;
  std::vector<std::string> cells_;
  Dims position_;
  int64_t visits_ = 0;
};

// The longest stride that fits, so that rows follow the layout's own blocks.
int64_t CellsPerRow(const Layout& layout, int64_t slots, int64_t room) {
  if (slots <= room && layout.rank() < 2) return slots;
  int64_t best = 1;
  for (const Digit& digit : layout.map().digits) {
    const int64_t stride = std::abs(digit.stride);
    if (digit.size > 1 && stride <= room) best = std::max(best, stride);
  }
  return best > 1 ? best : room >= 16 ? 16 : std::min<int64_t>(room, 8);
}

// A view's positions are not its indices, so its elements are visited one by one.
std::vector<std::string> LabelsOfView(const Layout& layout, int64_t slots) {
  std::vector<std::string> cells(slots);
  const int64_t low = layout.offset() + layout.span().low_elem;
  Dims index(layout.rank());
  do {
    const int64_t slot = layout.map().OffsetOf(index) - low;
    if (slot >= slots) continue;
    std::string& cell = cells[slot];
    if (!cell.ends_with('+')) cell += cell.empty() ? absl::StrJoin(index, ",") : "+";
  } while (NextIndex(index, layout.shape()));
  return cells;
}

struct Drawing {
  std::vector<std::string> cells = {};  // Empty for a gap.
  size_t width = 1;                     // Of the longest label.
  int64_t per_row = 1;
  std::string note = {};  // What is left out.
};

Drawing DrawingOf(const Layout& layout, size_t line_width) {
  if (layout.is_encoded()) return {.note = "An encoding is drawn only as text."};
  const int64_t all = layout.span().high_elem - layout.span().low_elem;
  if (all == 0) return {.note = "There are no elements to draw."};
  constexpr int64_t kLongestBlock = 64 * kMostSlots;
  const int64_t block = layout.map().swizzle != nullptr ? layout.map().swizzle->block : 1;
  if (block > kLongestBlock) {
    return {.note = Cat("A swizzle is drawn if it stays within ", kLongestBlock, " slots.")};
  }
  if (!layout.owns_padding() && layout.element_count() > kMostSlots * kMostSlots) {
    return {.note = Cat("A view is drawn up to ", kMostSlots * kMostSlots, " elements.")};
  }
  const int64_t slots = std::min(all, kMostSlots);
  Drawing grid = {layout.owns_padding() ? Labeller(layout, RoundUp(slots, block)).Take()
                                        : LabelsOfView(layout, slots)};
  grid.cells.resize(slots);
  for (const std::string& cell : grid.cells) grid.width = std::max(grid.width, cell.size());
  const auto room = static_cast<int64_t>(std::max<size_t>(line_width / (grid.width + 1), 1));
  grid.per_row = CellsPerRow(layout, all, room);
  if (all > slots) grid.note = Cat("and ", all - slots, " more slots");
  return grid;
}

// Channels in an activation, and else the outermost axis.
std::string ColourOf(const std::string& cell, int rank) {
  if (cell.empty()) return "white";
  if (cell == kPadding) return "#e4e4e4";
  const std::vector<std::string_view> index = SplitText(cell, ',');
  const int64_t along = ParseInteger(index[rank > 2 ? 1 : 0]).value_or(0);
  return Cat("hsl(", along * 47 % 360, ",70%,84%)");
}

std::string XmlText(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

}  // namespace

std::vector<std::string> DrawLayout(const Layout& layout) {
  if (layout.is_encoded()) return DrawEncoding(*EncodingOf(layout.format()));
  const Drawing grid = DrawingOf(layout, kLineWidth);
  if (grid.cells.empty()) return {grid.note};
  std::vector<std::string> lines = {Cat("Each cell is the index of the element there; '", kPadding,
                                        "' is padding, '", kGap, "' a gap, '+' a shared slot.")};
  for (int64_t slot = 0; slot < std::ssize(grid.cells); ++slot) {
    const std::string& cell = grid.cells[slot];
    if (slot % grid.per_row == 0)
      lines.push_back(absl::StrFormat("%6d |", layout.span().low_elem + slot));
    lines.back() += absl::StrFormat(" %*s", grid.width, cell.empty() ? kGap : cell);
  }
  if (!grid.note.empty()) lines.push_back("       " + grid.note);
  return lines;
}

std::string DrawLayoutAsSvg(const Layout& layout) {
  constexpr int64_t kLetter = 7;  // In pixels, as are the others.
  constexpr int64_t kRow = 20;
  constexpr int64_t kMargin = 44;
  const Drawing grid = DrawingOf(layout, kLineWidth);
  const int64_t cell_width = static_cast<int64_t>(grid.width) * kLetter + 6;
  std::string body;
  const auto text = [&](int64_t x, int64_t row, std::string_view words) {
    body += Cat("<text x=\"", x, "\" y=\"", row * kRow + 14, "\">", XmlText(words), "</text>");
  };
  const std::string title = layout.ToString();
  text(4, 0, title);
  for (int64_t slot = 0; slot < std::ssize(grid.cells); ++slot) {
    const std::string& cell = grid.cells[slot];
    const int64_t x = kMargin + slot % grid.per_row * cell_width;
    const int64_t row = 1 + slot / grid.per_row;
    if (x == kMargin) text(4, row, Cat(layout.span().low_elem + slot));
    body += Cat("<rect x=\"", x, "\" y=\"", row * kRow, "\" width=\"", cell_width, "\" height=\"",
                kRow, "\" fill=\"", ColourOf(cell, layout.rank()), "\" stroke=\"#999\"/>");
    if (!cell.empty() && cell != kPadding) text(x + 3, row, cell);
    body += "\n";
  }
  int64_t rows = 1 + CeilDiv(std::ssize(grid.cells), grid.per_row);
  if (!grid.note.empty()) text(4, rows++, grid.note);
  const int64_t width =
      4 + std::max({kMargin + grid.per_row * cell_width, std::ssize(title) * kLetter,
                    std::ssize(grid.note) * kLetter});
  return Cat(
      R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="monospace" font-size="11" width=")",
      width, "\" height=\"", rows * kRow + 4,
      R"("><rect width="100%" height="100%" fill="white"/>)", "\n", body, "</svg>\n");
}

}  // namespace tfmt
