#include "support/encodings.h"

#include <cmath>

#include "base/text.h"
#include "encoding/encoding.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

// Gives each field its own stretch of a tile, with its digits in a random order.
class RandomTile {
 public:
  RandomTile(Extents size, Random& random) : size_(size), random_(random) {}

  void AddField(const std::string& name, const std::string& type, int64_t bits, Extents cell) {
    fields_ += Cat("field ", name, " ", type);
    for (int64_t part = 0; bits > 0; bits -= part) {
      part =
          random_.OneIn(3) && fields_.size() < 150 ? random_.Between((bits + 1) / 2, bits) : bits;
      AddPart(part, cell);
    }
    fields_ += ";";
  }

  std::string Text(int64_t word) const {
    return Cat("tile ", ExtentsText(size_), " ", (used_ + 8 * word - 1) / (8 * word) * word, ";",
               fields_);
  }

 private:
  void AddPart(int64_t bits, Extents cell) {
    std::vector<std::pair<int, Encoding::BitDigit>> digits;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t extent = axis == 0 ? size_.rows : size_.columns;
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
    fields_ += Cat(" ", bits, "@", first);
    for (int axis = 0; axis < 2; ++axis) {
      if ((axis == 0 ? size_.rows : size_.columns) == kWholeAxis) continue;
      fields_ += axis == 0 ? " n(" : " k(";
      for (const auto& [own, digit] : digits)
        fields_ += own == axis ? Cat(digit.size, ":", digit.stride, " ") : "";
      fields_ += Cat(axis == 0 ? cell.rows : cell.columns, ":0)");
    }
  }

  Extents size_;
  Random& random_;
  int64_t used_ = 0;
  std::string fields_;
};

}  // namespace

Format RandomEncoding(Random& random) {
  const int64_t group = random.Pick({4, 6, 16, 16, 32, 32, 48, 64});
  const Extents size = {random.Pick({1, 1, 2, 3, 8}), group * random.Pick({1, 1, 2, 4})};
  const Extents cell = {random.OneIn(5) ? size.rows : 1, group};
  const bool apart = random.OneIn(2);
  const bool by_row = random.OneIn(8);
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
  formula += Cat(two_levels ? "scale d * (s + 1);" : "scale d;",
                 random.OneIn(3) ? "fit search;" : "", random.OneIn(2) ? "pad" : "");
  const auto plane = [&](const char* name, const RandomTile& tile, bool shared) {
    const int64_t word = shared ? 1 : random.Pick({1, 2, 4});
    return Cat("plane ", name, " u", 8 * word, !shared && random.OneIn(3) ? " column_major;" : ";",
               tile.Text(word));
  };
  const bool one_plane = &scales == &others && random.OneIn(3);
  std::string text = plane("a", codes, one_plane);
  if (&scales == &others) text += one_plane ? others.Text(1) : plane("b", others, false);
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
  Dims shape = {extent(encoding.unit.rows, 12),
                extent(encoding.unit.columns, random.Pick({64, 600}))};
  if (random.OneIn(4)) shape.insert(shape.begin(), random.Between(1, 3));
  if (shape.size() == 2 && shape[0] == 1 && random.OneIn(2)) shape.erase(shape.begin());
  return shape;
}

Tensor RandomlyEncoded(Format format, DimSpan shape, Random& random) {
  Tensor tensor = random.Over(Must(Layout::Create(kF32, shape, format)));
  const Encoding& encoding = *EncodingOf(format);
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
