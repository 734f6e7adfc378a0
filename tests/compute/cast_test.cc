#include <bit>
#include <cmath>

#include "support/random.h"

namespace tfmt {
namespace {

Tensor FromBits(DType dtype, const std::vector<uint64_t>& bits) {
  Tensor tensor = Filled(L(dtype, {std::ssize(bits)}), 0);
  for (int64_t i = 0; i < std::ssize(bits); ++i) reference::StoreBits(tensor, i, bits[i]);
  return tensor;
}

void CheckCast(const Tensor& source, DType to) {
  const Tensor expected = Filled(L(to, source.shape()), 0);
  reference::Reorder(source, expected);
  ForEachTarget([&] {
    EXPECT_TRUE(SameBuffer(Must(To(source, {}, to)), expected)) << Cat(source.dtype(), " to ", to);
  });
}

TEST(Cast, IsRightOnEveryValueOfTheNarrowTypes) {
  for (const DType from : AllDTypes()) {
    if (BitWidth(from) > 16) continue;
    std::vector<uint64_t> all(1U << BitWidth(from));
    for (size_t i = 0; i < all.size(); ++i) all[i] = i;
    const Tensor source = FromBits(from, all);
    for (const DType to : AllDTypes()) CheckCast(source, to);
  }
}

// Each value of `narrow`, and each point halfway between two of them.
std::vector<Real> Boundaries(DType narrow) {
  std::vector<Real> values;
  if (BitWidth(narrow) <= 16) {
    for (uint64_t bits = 0; bits < 1U << BitWidth(narrow); ++bits) {
      if (const Real x = reference::Decode(narrow, bits); std::isfinite(x)) values.push_back(x);
    }
    std::sort(values.begin(), values.end());
    // Overflow starts half a step past the ends.
    values.push_back(2 * values.back() - values.end()[-2]);
    values.insert(values.begin(), 2 * values[0] - values[1]);
    for (size_t i = 1, count = values.size(); i < count; ++i) {
      values.push_back((values[i - 1] + values[i]) / 2);
    }
  }
  for (int exponent = -150; exponent <= 128; ++exponent) {
    for (const Real mantissa : {1.L, 1.5L, 1 + 0x1p-8L, 1 + 0x1p-24L, 1 + 0x3p-24L, 1 + 0x1p-53L}) {
      const Real x = std::ldexp(mantissa, exponent);
      values.insert(values.end(), {x, -x, x + 0.5L, x - 0.5L, -x - 0.5L});
    }
  }
  values.insert(values.end(), {INFINITY, -INFINITY, NAN});
  return values;
}

TEST(Cast, IsRightAroundEveryRoundingBoundaryOfTheWideTypes) {
  for (const DType to : AllDTypes()) {
    const std::vector<Real> boundaries = Boundaries(to);
    for (const DType from : {kF32, kF64, kS32, kU32, kS64, kU64}) {
      std::vector<uint64_t> bits;
      for (const Real x : boundaries) {
        const uint64_t nearest = reference::Encode(from, x);
        if (!bits.empty() && bits.back() == nearest) continue;
        bits.insert(bits.end(), {nearest - 1, nearest + 1, nearest});
      }
      CheckCast(FromBits(from, bits), to);
    }
  }
}

TEST(Cast, RoundsToBf16AndKeepsSubnormalsAndNan) {
  ForEachTarget([] {
    const Tensor source = FromBits(kF32, {0x10000, 0x3F808000, 0x3F818000, 0x3F80C000, 0x7F800001});
    const Tensor result = Must(To(source, {}, kBF16));
    EXPECT_EQ(BitsOf(Must(Slice(result, 0, 0, 4))),
              (std::vector<uint64_t>{1, 0x3F80, 0x3F82, 0x3F81}));
    EXPECT_TRUE(std::isnan(ValuesOf(result)[4]));
  });
}

TEST(Cast, SaturatesInTheBodyAndTheTail) {
  Numbers values;
  Numbers expected;
  for (int i = 0; i < 41; ++i) {
    values.insert(values.end(), {-129, -128, 2.5, 127.5, 0x1p32});
    expected.insert(expected.end(), {-128, -128, 2, 127, 127});
  }
  ForEachTarget(
      [&] { EXPECT_EQ(ValuesOf(Must(To(Make(L(kF32, {205}), values), {}, kS8))), expected); });
}

TEST(Cast, PacksTheLowNibbleFirst) {
  EXPECT_EQ(BytesOf(Must(To(Make(L(kF32, {5}), {-9, -1, 0, 3, 8}), {}, kS4))),
            (Bytes{0xF8, 0x30, 0x07}));
}

// The reference is checked in turn: against the hardware, and against the published limits.
TEST(Reference, EncodesAsTheHardwareAndTheSpecificationsDo) {
  Random random(5);
  for (int i = 0; i < 20000; ++i) {
    const double x = std::ldexp(static_cast<double>(static_cast<int64_t>(random.Bits())),
                                static_cast<int>(random.Between(-220, 70)));
    ASSERT_EQ(reference::Encode(kF32, x), std::bit_cast<uint32_t>(static_cast<float>(x)));
    ASSERT_EQ(reference::Decode(kF64, std::bit_cast<uint64_t>(x)), x);
  }
  EXPECT_EQ(reference::Decode(kF16, 0x7BFF), 65504);
  EXPECT_EQ(reference::Encode(kF16, 65520), 0x7C00U);
  EXPECT_EQ(reference::Decode(kF8E4M3, reference::Encode(kF8E4M3, INFINITY)), 448);
  EXPECT_EQ(reference::Decode(kF8E4M3, 1), 0x1p-9);
  EXPECT_EQ(reference::Decode(kF8E5M2, reference::Encode(kF8E5M2, -1e9)), -57344);
}

}  // namespace
}  // namespace tfmt
