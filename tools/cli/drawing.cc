#include "cli/drawing.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/text.h"

namespace tfmt::cli {
namespace {

constexpr int64_t kMostSlots = 1024;
constexpr size_t kLineWidth = 160;
constexpr char kPadding[] = ".";
constexpr char kGap[] = "_";

// Labels the lowest slots of a span by walking the digits, so its cost is independent of the shape.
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
    if (next == map_.digits.size())
      return Label(cells_[map_.swizzle != nullptr ? map_.OffsetOf(position_) : slot]);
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

}  // namespace

std::vector<std::string> DrawLayout(const Layout& layout) {
  const Span span = layout.span();
  const int64_t all = span.high_elem - span.low_elem;
  if (all == 0) return {"There are no elements to draw."};
  const Swizzle* swizzle = layout.map().swizzle;
  if (swizzle != nullptr && all > kMostSlots)
    return {Cat("A format with an offset function is drawn up to ", kMostSlots, " slots.")};
  const std::vector<std::string> cells = Labeller(layout, std::min(all, kMostSlots)).Take();
  size_t width = 1;
  for (const std::string& cell : cells) width = std::max(width, cell.size());
  const auto room = static_cast<int64_t>(std::max<size_t>(kLineWidth / (width + 1), 1));
  const int64_t per_row = CellsPerRow(layout, all, room);
  std::vector<std::string> lines = {Cat("Each cell is the index of the element there; '", kPadding,
                                        "' is padding, '", kGap, "' a gap, '+' a shared slot.")};
  for (int64_t slot = 0; slot < std::ssize(cells); ++slot) {
    if (slot % per_row == 0) lines.push_back(absl::StrFormat("%6d |", span.low_elem + slot));
    lines.back() += absl::StrFormat(" %*s", width, cells[slot].empty() ? kGap : cells[slot]);
  }
  if (all > kMostSlots) lines.push_back(Cat("       and ", all - kMostSlots, " more slots"));
  return lines;
}

}  // namespace tfmt::cli
