#include "support/encodings.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/text.h"
#include "encoding/placement.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

struct WantedField {
  std::string name;
  std::string type;
  int64_t bits;
  Extents cell;
  std::string ending;
};

// Gives each field its own stretch of a tile, with its digits in a random order.
class RandomTile {
 public:
  RandomTile(Extents size, Random& random) : size_(size), random_(random) {}

  void AddField(const std::string& name, const std::string& type, int64_t bits, Extents cell,
                std::string ending = "") {
    if (random_.OneIn(6)) ending = Cat(" xor ", random_.Bits() % (int64_t{1} << bits), ending);
    wanted_.push_back({name, type, bits, cell, ending});
  }

  bool CanHaveRest(int64_t rows) const {
    return std::ranges::all_of(wanted_, [&](const auto& f) { return rows % f.cell.rows == 0; });
  }

  // The statements of the tile, and those of its form with `rest_rows`, if that is not 0.
  std::array<std::string, 2> Text(int64_t word, int64_t rest_rows) {
    const int64_t ratio = rest_rows == 0 ? 1 : size_.rows / rest_rows;
    const std::string fields = Place(size_.rows, true);
    int64_t bytes = CeilDiv(used_, 8 * word * ratio) * word;
    const std::string rest = rest_rows == 0 ? "" : Place(rest_rows, false);
    if (rest_rows != 0) bytes = std::max(bytes, CeilDiv(used_, 8 * word) * word);
    return {Cat("tile ", ExtentsText(size_), " ", bytes * ratio, ";", fields),
            Cat("tile ", ExtentsText({rest_rows, size_.columns}), " ", bytes, ";", rest)};
  }

 private:
  std::string Place(int64_t rows, bool with_endings) {
    std::string text;
    used_ = 0;
    for (const WantedField& field : wanted_) {
      text += Cat("field ", field.name, " ", field.type);
      for (int64_t bits = field.bits, part = 0, count = 0; bits > 0; bits -= part) {
        part = random_.OneIn(3) && ++count < 3 ? random_.Between((bits + 1) / 2, bits) : bits;
        text += PartText(part, field.cell, {rows, size_.columns});
      }
      text += Cat(with_endings ? field.ending : "", ";");
    }
    return text;
  }

  std::string PartText(int64_t bits, Extents cell, Extents tile) {
    std::vector<std::pair<int, Encoding::BitDigit>> digits;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t extent = axis == 0 ? tile.rows : tile.columns;
      for (int64_t left = extent == kWholeAxis ? 1
                                               : extent / (axis == 0 ? cell.rows : cell.columns);
           left > 1;) {
        const int64_t size = left % 4 == 0 && random_.OneIn(2) ? random_.Pick({2, 4}) : left;
        digits.push_back({axis, {size}});
        left /= size;
      }
    }
    int64_t first = used_ += random_.OneIn(4) ? random_.Between(1, 9) : -used_ & 7;
    int64_t stride = bits;
    for (const int i : random_.Permutation(static_cast<int>(digits.size()))) {
      const bool backwards = random_.OneIn(6);
      Encoding::BitDigit& digit = digits[i].second;
      digit.stride = backwards ? -stride : stride;
      first += backwards ? stride * (digit.size - 1) : 0;
      stride *= digit.size;
    }
    used_ += stride;
    std::string text = Cat(" ", bits, "@", first);
    for (int axis = 0; axis < 2; ++axis) {
      if ((axis == 0 ? tile.rows : tile.columns) == kWholeAxis) continue;
      text += axis == 0 ? " n(" : " k(";
      for (const auto& [own, digit] : digits)
        text += own == axis ? Cat(digit.size, ":", digit.stride, " ") : "";
      text += Cat(axis == 0 ? cell.rows : cell.columns, ":0)");
    }
    return text;
  }

  Extents size_;
  Random& random_;
  int64_t used_ = 0;
  std::vector<WantedField> wanted_;
};

// A plane of `tiles`, which have `rows`, in any order that they allow.
std::string RandomPlane(const std::string& name, const std::vector<RandomTile*>& tiles,
                        int64_t rows, bool same_columns, Random& random) {
  const int64_t word = random.Pick({1, 1, 2, 4});
  std::string order = random.Pick({"", "", "", " column_major", " by_columns"});
  if (tiles.size() > 1 && (order == " column_major" || !same_columns)) order = "";
  int64_t rest_rows = rows > 1 && order.empty() && random.OneIn(2) ? 1 : 0;
  if (rest_rows != 0 && rows % 4 == 0) rest_rows = random.Pick({1, 2});
  for (const RandomTile* tile : tiles) rest_rows *= tile->CanHaveRest(rest_rows) ? 1 : 0;
  std::string text = Cat("plane ", name, " u", 8 * word, order, ";");
  std::string rest = random.Pick({"rest;", "rest by_columns;"});
  for (RandomTile* tile : tiles) {
    const auto [whole, smaller] = tile->Text(word, rest_rows);
    text += whole;
    rest += smaller;
  }
  return rest_rows == 0 ? text : text + rest;
}

// Adds a field that is derived from the codes and the scales, for each `cell` of the scales.
void AddDerivedField(RandomTile& tile, Extents cell, Random& random) {
  const std::string name = "extra";
  if (cell.rows > 1) return tile.AddField(name, "f32", 32, cell, " = -8 * d + 1");
  const int choice = random.Pick({0, 1, 2, 3, 4});
  if (choice == 0) tile.AddField(name, "s32", 32, cell, " -sum q");
  if (choice == 1) tile.AddField(name, "s11", 11, cell, " = 128 * sum q - 8");
  if (choice == 2) tile.AddField(name, "f32", 32, cell, " sum q * d");
  if (choice == 3) tile.AddField(name, "u8", 8, cell, " = 165");
  if (choice == 4) tile.AddField(name, "f16", 16, cell, " = (sum q) * d - (sum 1)");
}

}  // namespace

Format RandomEncoding(Random& random) {
  const int64_t group = random.Pick({4, 6, 16, 16, 32, 32, 48, 64});
  const Extents size = {random.Pick({1, 1, 2, 3, 8}), group * random.Pick({1, 1, 2, 4})};
  const Extents cell = {random.OneIn(5) ? size.rows : 1, group};
  const bool apart = random.OneIn(2);
  const bool by_row = random.OneIn(5);
  RandomTile codes(size, random);
  RandomTile others({size.rows, by_row ? kWholeAxis : size.columns}, random);
  RandomTile& scales = apart || by_row ? others : codes;
  const int64_t bits = random.Pick({2, 3, 4, 4, 4, 5, 6, 8, 11});
  std::string formula = "code q;";
  const int kind = random.Pick({0, 0, 1, 2, 3, 4, 5});
  if (kind == 5) {
    codes.AddField("q", "f8e4m3", 8, {});
  } else {
    codes.AddField("q", Cat(kind == 0 ? "s" : "u", bits), bits, {});
  }
  if (kind == 1) formula += Cat("zero ", 1 << (bits - 1), ";");
  if (kind == 2) {
    scales.AddField("z", Cat("u", bits), bits, cell);
    formula += "zero z;";
  } else if (kind == 3) {
    scales.AddField("m", "f16", 16, cell);
    formula += "offset -m;";
  } else if (kind == 4) {
    const double step = random.Pick({1.0, 0.37});
    formula = "table T";
    for (int i = 0; i < 1 << bits; ++i)
      formula += Cat(" ", step * ((i * 7 + 3) % (1 << bits) * 3 - (3 << (bits - 1))));
    formula += "; code T[q];";
  }
  const DType scale = random.Pick({kF16, kF16, kBF16, kF32});
  const bool two_levels = random.OneIn(3);
  scales.AddField("d", Cat(scale), BitWidth(scale), two_levels ? size : cell);
  if (two_levels) scales.AddField("s", "u7", 7, cell);
  if (random.OneIn(3)) AddDerivedField(scales, cell, random);
  formula +=
      Cat(two_levels ? "scale d * (s + 1);" : "scale d;", random.OneIn(3) ? "fit search;" : "");
  const bool aligned = by_row && random.OneIn(2);
  if (random.OneIn(2)) {
    const bool has_zero_point = kind < 4 && bits <= 8 && !aligned;
    formula +=
        Cat("pad ", random.Pick({"", "", kind < 5 ? "1" : "", has_zero_point ? "zero_point" : ""}),
            random.OneIn(4) ? " last_row;" : ";");
  }
  if (aligned || random.OneIn(6)) {
    formula += Cat("matrix ", random.Pick({"n(0) k(2 3 1)", "n(1) k(0 2)", "n(2 0) k(3)"}),
                   aligned ? " aligned" : "");
  }
  std::vector<RandomTile*> first = {&codes};
  const bool one_plane = &scales == &others && random.OneIn(3);
  if (one_plane) first.insert(first.begin() + random.Between(0, 1), &others);
  std::string text = RandomPlane("a", first, size.rows, !by_row, random);
  if (&scales == &others && !one_plane)
    text += RandomPlane("b", {&others}, size.rows, true, random);
  return InternFormat(Must(NewEncodedFormat("random", {}, text + formula)));
}

Format AnyEncoding(Random& random) {
  static const std::vector<Format> registered = [] {
    std::vector<Format> all;
    for (const FormatKind& kind : FormatKinds()) {
      for (const std::string& example : kind.examples) {
        if (const Format format = F(example); format.is_encoded()) all.push_back(format);
      }
    }
    return all;
  }();
  return random.OneIn(2) ? RandomEncoding(random) : random.Pick(registered);
}

Dims ShapeFor(Format format, Random& random) {
  const Encoding& encoding = *EncodingOf(format);
  const auto extent = [&](int64_t unit, int64_t most) {
    const int64_t whole = unit * random.Between(1, std::max<int64_t>(most / unit, 1));
    return encoding.pad && random.OneIn(2)
               ? std::min(whole, 3 * most) - random.Between(0, std::min(unit, most) - 1)
               : whole;
  };
  const int64_t rows = random.OneIn(2) ? encoding.unit.rows : encoding.least.rows;
  const int64_t columns = random.Pick({64, encoding.axes.empty() ? 600 : 64});
  Dims shape =
      ShapeOfMatrix(encoding, {extent(rows, std::max<int64_t>(12, 3 * encoding.unit.rows / 2)),
                               extent(encoding.unit.columns, columns)});
  if (!encoding.axes.empty()) {
    for (const int axis : encoding.axes.InOrder()) {
      if (axis != encoding.axes.rows.back() && axis != encoding.axes.columns.back())
        shape[axis] = random.Between(1, 3);
    }
    return shape;
  }
  if (!Layout::Create(kF32, shape, format).ok()) shape.back() *= 2;
  if (random.OneIn(4)) shape.insert(shape.begin(), random.Between(1, 3));
  if (shape.size() == 2 && shape[0] == 1 && random.OneIn(2)) shape.erase(shape.begin());
  return shape;
}

Tensor RandomlyEncoded(Format format, DimSpan shape, Random& random) {
  Tensor tensor = random.Over(Must(Layout::Create(kF32, shape, format)));
  const Encoding& encoding = *EncodingOf(format);
  // Any write sets the derived fields.
  if (std::ranges::any_of(encoding.fields, &Encoding::Field::is_derived)) {
    const std::string& code = encoding.fields[encoding.terms[kCode][0].field].name;
    Must(SetField(tensor, code, Must(GetField(tensor, code))));
  }
  if (encoding.groups < 0) return tensor;
  const int64_t count = Must(GetField(tensor, "s")).shape().back();
  Numbers groups(shape.back());
  for (double& group : groups) group = static_cast<double>(random.Between(0, count - 1));
  Must(SetField(tensor, encoding.fields[encoding.groups].name,
                Make(L(kS32, {shape.back()}), groups)));
  return tensor;
}

Tensor Weights(DimSpan shape, Random& random) {
  Tensor tensor = Must(Tensor::Empty(L(kF32, shape)));
  for (int64_t i = 0; i < tensor.layout().element_count(); ++i) {
    const uint64_t bits = random.Bits();
    const uint64_t sum =
        (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    static_cast<float*>(tensor.data())[i] = (static_cast<float>(sum) - 131070) / 37837;
  }
  return tensor;
}

Tensor ReferenceValues(const Tensor& encoded) {
  Tensor values = Must(Tensor::Empty(L(kF32, encoded.shape())));
  reference::Reorder(encoded, values);
  return values;
}

testing::AssertionResult SameEncodedValues(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return testing::AssertionFailure() << "the shapes differ";
  const Tensor ours = ReferenceValues(a);
  const Tensor theirs = ReferenceValues(b);
  for (int64_t i = 0; i < a.layout().element_count(); ++i) {
    const float x = static_cast<float*>(ours.data())[i];
    const float y = static_cast<float*>(theirs.data())[i];
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    return testing::AssertionFailure() << "value " << i << " is " << x << " and " << y;
  }
  return testing::AssertionSuccess();
}

}  // namespace tfmt
