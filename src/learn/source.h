// What a packer takes, as fields and a formula, and the tensors that it is tried on.

#ifndef TFMT_LEARN_SOURCE_H_
#define TFMT_LEARN_SOURCE_H_

#include <optional>
#include <vector>

#include "quantize/cells.h"
#include "tfmt/learn.h"

namespace tfmt::learning {

using Field = Encoding::Field;
using Term = Encoding::Term;
using Axis = int64_t Extents::*;

// The bits of each cell of a field, in row-major order.
using Numbers = std::vector<uint32_t>;
// The numbers of each field of a matrix. A derived field has none.
using Sample = std::vector<Numbers>;

// The kinds of values that a packer is tried on.
enum class Values {
  kTame,      // Floats have few bits and similar sizes, so that their sums are exact in any order.
  kOrdinary,  // Floats have all of their bits, and similar sizes.
  kWild,      // Floats have any size, and many are zeros or at the ends of their range.
  kPatchy,    // Each stretch of a row is wild, or has only one number.
  kZero,      // Every bit is 0.
  kLowest,    // Integers are 0, and floats are tame.
  kMiddle,    // Integers have only their top bit set, and floats are tame.
  kHighest,   // Integers have all bits set, and floats are tame.
};

struct Source {
  static absl::StatusOr<Source> Of(const PackerInput& like, DimSpan multiple);

  // Random numbers for a matrix of `shape`. With fewer rows, it gives the first rows of the same.
  Sample Draw(Extents shape, Values values, uint64_t seed) const;
  absl::StatusOr<Tensor> TensorOf(const Sample& sample, Extents shape) const;
  // How many bits the fields of such a matrix have, without the derived ones.
  int64_t Bits(Extents shape) const;

  Encoding encoding;  // A dtype is one field, which is the code.
  Format format;
  DType dtype = DType::kF32;
  Extents step;  // The packer takes any multiple of this shape.

  // A field that has one number in all tensors that the packer is meant for.
  struct Fixed {
    int field;
    uint32_t number;
  };
  std::optional<Fixed> fixed;
};

// Where a float has its exponent. It has no bits if every number of the field is tame enough.
struct ExponentBits {
  static ExponentBits Of(DType dtype);

  int first = 0;
  int count = 0;
};

inline uint32_t LowBits(int count) { return static_cast<uint32_t>((uint64_t{1} << count) - 1); }

// From numbers of `bits` bits to their values, and back. Integers wrap, and floats are rounded.
std::vector<double> ValuesOf(const Numbers& numbers, DType dtype, int bits);
Numbers NumbersOf(const std::vector<double>& values, DType dtype);

// The number that gives 1 when it is multiplied by `odd`, and wraps around.
constexpr uint32_t InverseOfOdd(uint32_t odd) {
  uint32_t inverse = odd;
  for (int i = 0; i < 4; ++i) inverse *= 2 - odd * inverse;
  return inverse;
}

// A hash of `value` whose bits all look random.
inline uint64_t Scramble(uint64_t value) {
  value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 + 1;
  value = (value ^ value >> 29) * 0xD6E8FEB86659FD93;
  return value ^ value >> 32;
}

inline Extents CommonMultiple(Extents a, Extents b) {
  const auto both = [](int64_t x, int64_t y) {
    return std::lcm(std::max<int64_t>(x, 1), std::max<int64_t>(y, 1));
  };
  return {both(a.rows, b.rows), both(a.columns, b.columns)};
}
inline Extents Times(Extents a, Extents b) { return {a.rows * b.rows, a.columns * b.columns}; }
inline Axis OtherAxis(Axis axis) {
  return axis == &Extents::rows ? &Extents::columns : &Extents::rows;
}
// "(64, 128)"
std::string ShapeText(Extents shape);
std::vector<int64_t> DivisorsOf(int64_t number);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_SOURCE_H_
