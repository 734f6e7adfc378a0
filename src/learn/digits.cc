#include "learn/digits.h"

#include <algorithm>
#include <cmath>

namespace tfmt::learning {
namespace {

using Digits = std::vector<Encoding::BitDigit>;

// The digits that `count` places have if they have any, which the caller must check. The places are
// `stride` apart in their array, and each belongs to `cell` values.
Digits DigitsOf(const int64_t* places, int64_t count, int64_t stride, int64_t cell) {
  Digits digits;
  if (count > 1 && cell > 1) digits.push_back({cell, 0});
  for (int64_t inner = 1; inner < count; inner *= digits[0].size) {
    const auto distance = [&](int64_t i) { return places[i * inner * stride] - places[0]; };
    int64_t size = 2;
    while (size * inner < count && distance(size) == size * distance(1)) ++size;
    digits.insert(digits.begin(), {count / inner % size == 0 ? size : count / inner, distance(1)});
  }
  return digits;
}

// The bit of its tile at which each cell of a tile has `run`, if that is the same in all tiles.
std::optional<std::vector<int64_t>> BitsInTile(const Stored::Run& run, Extents all, int64_t skipped,
                                               Extents in_tile, const TileGrid& grid) {
  std::vector<int64_t> bits(Area(in_tile), -1);
  for (int64_t row = 0; row < all.rows - skipped; ++row) {
    for (int64_t column = 0; column < all.columns; ++column) {
      const int64_t distance = run.places[(skipped + row) * all.columns + column] - grid.first -
                               row / in_tile.rows * grid.steps.rows -
                               column / in_tile.columns * grid.steps.columns;
      const int64_t in_element = distance % grid.element_step;
      const int64_t bit = distance / grid.element_step * grid.element_bits + in_element;
      int64_t& known = bits[row % in_tile.rows * in_tile.columns + column % in_tile.columns];
      if (distance < 0 || in_element + run.bits > grid.element_bits || bit + run.bits > grid.bits ||
          (known >= 0 && known != bit)) {
        return std::nullopt;
      }
      known = bit;
    }
  }
  return bits;
}

bool Continues(const Encoding::Part& low, const Encoding::Part& high) {
  const auto same = [](Encoding::BitDigit a, Encoding::BitDigit b) {
    return a.size == b.size && a.stride == b.stride;
  };
  return low.first + low.bits == high.first && std::ranges::equal(low.rows, high.rows, same) &&
         std::ranges::equal(low.columns, high.columns, same);
}

// Covers the constants of one tile with as few fields as it readily can.
class ConstantCover {
 public:
  ConstantCover(const Draft& draft, const TileGrid& grid, DType dtype)
      : size_(grid.size), dtype_(dtype), bits_(grid.bits) {
    for (int64_t bit = 0; bit < grid.bits; ++bit) {
      const int64_t place = grid.PlaceOf(bit);
      bits_[bit] = draft.held[place] ? kTaken : draft.constants.bytes[place / 8] >> place % 8 & 1;
    }
  }

  std::vector<Field> Run() {
    std::vector<Field> fields;
    for (int64_t bit = 0; bit < std::ssize(bits_) && fields.size() <= kMaxFields; ++bit) {
      if (bits_[bit] != 1) continue;
      Cover best;
      for (const int width : {32, 16, 8, 4, 2, 1}) {
        Cover cover = CoverFrom(bit - bit % width, width);
        if (cover.ones > best.ones) best = std::move(cover);
      }
      for (const int64_t first : best.firsts)
        std::fill_n(&bits_[first], best.field.parts[0].bits, kTaken);
      fields.push_back(std::move(best.field));
    }
    return fields;
  }

 private:
  static constexpr int kTaken = -1;

  struct Cover {
    Field field;
    std::vector<int64_t> firsts;  // Of each of its numbers.
    int64_t ones = 0;
  };

  std::optional<uint32_t> NumberFrom(int64_t first, int width) const {
    if (first + width > std::ssize(bits_)) return std::nullopt;
    uint32_t number = 0;
    for (int i = 0; i < width; ++i) {
      if (bits_[first + i] == kTaken) return std::nullopt;
      number |= static_cast<uint32_t>(bits_[first + i]) << i;
    }
    return number;
  }

  // A field that holds `number`, unless a description cannot spell that.
  std::optional<Field> FieldOf(uint32_t number, int width) const {
    Field field;
    field.dtype = width == 32 ? DType::kS32 : width == 16 ? DType::kU16 : DType::kU8;
    if (BitWidth(dtype_) == width && IsFloat(dtype_) &&
        std::isnormal(static_cast<float>(ValuesOf({number}, dtype_, width)[0]))) {
      field.dtype = dtype_;
    }
    const double value = ValuesOf({number}, field.dtype, width)[0];
    field.derivation = NumberTerm(value);
    return value == static_cast<float>(value) ? std::optional(field) : std::nullopt;
  }

  // How often the numbers at `firsts` come again, `stride` apart, counting themselves.
  int64_t Repeats(const std::vector<int64_t>& firsts, int64_t stride, int width) const {
    const uint32_t number = *NumberFrom(firsts[0], width);
    int64_t count = 1;
    const auto comes_again = [&](int64_t first) {
      return NumberFrom(first + count * stride, width) == number;
    };
    while (std::ranges::all_of(firsts, comes_again)) ++count;
    return count;
  }

  // The field that has the number at `first`, and as many equal ones as digits can reach.
  Cover CoverFrom(int64_t first, int width) const {
    const std::optional<uint32_t> number = NumberFrom(first, width);
    const std::optional<Field> field = number ? FieldOf(*number, width) : std::nullopt;
    if (!field) return {};
    Cover cover = {*field, {first}};
    Encoding::Part& part = cover.field.parts.emplace_back(Encoding::Part{width, first});
    Extents left = CommonMultiple(size_, {});  // The values that share each number so far.
    while (true) {
      int64_t next = cover.firsts.back() + width;
      while (next < std::ssize(bits_) && NumberFrom(next, width) != number) next += width;
      const int64_t stride = next - first;
      Extents count;
      for (int64_t all = Repeats(cover.firsts, stride, width); all > 1; --all) {
        const int64_t rows = std::gcd(all, left.rows);
        if (left.columns % (all / rows) != 0) continue;
        count = {rows, all / rows};
        break;
      }
      if (Area(count) == 1) break;
      if (count.rows > 1) part.rows.insert(part.rows.begin(), {count.rows, stride * count.columns});
      if (count.columns > 1) part.columns.insert(part.columns.begin(), {count.columns, stride});
      left = {left.rows / count.rows, left.columns / count.columns};
      const size_t before = cover.firsts.size();
      for (size_t i = before; i < before * Area(count); ++i)
        cover.firsts.push_back(cover.firsts[i - before] + stride);
    }
    if (!part.rows.empty() && left.rows > 1) part.rows.push_back({left.rows, 0});
    if (!part.columns.empty() && left.columns > 1) part.columns.push_back({left.columns, 0});
    cover.ones = std::popcount(*number) * std::ssize(cover.firsts);
    return cover;
  }

  Extents size_;
  DType dtype_;
  std::vector<int> bits_;  // Each is 0, 1 or kTaken.
};

}  // namespace

std::optional<std::vector<Encoding::Part>> FitParts(const Draft& draft, int field,
                                                    const TileGrid& grid) {
  const Stored& stored = draft.stored[field];
  Extents in_tile;
  for (const Axis axis : kBothAxes) {
    const int64_t cell = stored.cell.*axis;
    const int64_t extent = grid.size.*axis;
    if (cell == kWholeAxis && extent == kWholeAxis) continue;
    if (cell == kWholeAxis || extent == kWholeAxis || extent % cell != 0) return std::nullopt;
    in_tile.*axis = extent / cell;
  }
  const int64_t skipped = grid.first_row == 0 ? 0 : grid.first_row / stored.cell.rows;
  std::vector<Encoding::Part> parts;
  for (const Stored::Run& run : stored.runs) {
    const auto bits = BitsInTile(run, CellCount(stored.cell, draft.shape), skipped, in_tile, grid);
    if (!bits) return std::nullopt;
    Encoding::Part part = {run.bits, bits->front(),
                           DigitsOf(bits->data(), in_tile.rows, in_tile.columns, stored.cell.rows),
                           DigitsOf(bits->data(), in_tile.columns, 1, stored.cell.columns)};
    for (int64_t i = 0; i < Area(in_tile); ++i) {
      const int64_t row = i / in_tile.columns * stored.cell.rows;
      if (Encoding::BitOf(part, row, i % in_tile.columns * stored.cell.columns) != (*bits)[i])
        return std::nullopt;
    }
    if (!parts.empty() && Continues(parts.back(), part)) {
      parts.back().bits += part.bits;
    } else {
      parts.push_back(std::move(part));
    }
  }
  return parts;
}

std::vector<Field> ConstantFields(const Draft& draft, const TileGrid& grid, DType dtype) {
  return ConstantCover(draft, grid, dtype).Run();
}

}  // namespace tfmt::learning
