#include <set>

#include "support/random.h"

namespace tfmt {
namespace {

Dims OffsetsOf(const Layout& layout) {
  Dims offsets;
  reference::ForEachElement({layout}, [&](const int64_t* at) { offsets.push_back(at[0]); });
  return offsets;
}

TEST(Layout, LowersToDigits) {
  const auto digits = [](const char* format) {
    return L(kF32, {2, 17, 5, 3}, format).map().ToString();
  };
  EXPECT_EQ(digits("strided"), "(a,2,255) (b,17,15) (c,5,3) (d,3,1)");
  EXPECT_EQ(digits("nhwc"), "(a,2,255) (c,5,51) (d,3,17) (b,17,1)");
  EXPECT_EQ(digits("nChw16c"), "(a,2,480) (b,2,240) (c,5,48) (d,3,16) (b,16,1)");
  EXPECT_EQ(digits("image2d(axis=2,pitch_bytes=64,tag=nhCw4c)"),
            "(a,2,320) (c,5,64) (b,5,12) (d,3,4) (b,4,1)");
}

TEST(Layout, AnswersWhatRuntimesAsk) {
  const Layout layout = L(kF32, {2, 17, 5, 3}, "nChw16c");
  EXPECT_EQ(layout.element_count(), 510);
  EXPECT_EQ(layout.padded_element_count(), 960);
  EXPECT_EQ(layout.size_bytes(), 3840);
  EXPECT_TRUE(layout.is_dense());
  EXPECT_FALSE(layout.is_plain());
  EXPECT_TRUE(layout.is_padded(1));
  EXPECT_FALSE(layout.is_padded(2));
  EXPECT_EQ(Must(layout.OffsetOf({1, 16, 1, 2})), 480 + 240 + 48 + 32);
  EXPECT_EQ(Must(layout.OffsetOfPadded({0, 31, 0, 0})), 255);
  EXPECT_EQ(Must(layout.OffsetOfBlock({1, 1})), 720);
  EXPECT_EQ(Must(layout.OffsetOfFlat(16)), 1 + 16);
  EXPECT_TRUE(Fails(layout.OffsetOf({0, 17, 0, 0}), "outside the shape"));
  EXPECT_TRUE(Fails(layout.OffsetOfPadded({0, 32, 0, 0}), "outside the padded shape"));
  EXPECT_TRUE(Fails(layout.OffsetOfBlock({0, 2}), "outside"));
  EXPECT_TRUE(Fails(layout.OffsetOfFlat(510), "outside"));
  EXPECT_FALSE(Must(Layout::Create(kF32, {2, 3}, {}, {4, 1})).is_dense());
  EXPECT_FALSE(Must(Layout::Create(kF32, {2, 2, 2}, {}, {5, 1, 1})).is_dense());
}

TEST(Layout, ComparesStructureFromAnAxisOn) {
  const Layout layout = L(kF32, {2, 17, 5, 3}, "nChw16c");
  EXPECT_FALSE(layout.SameStructure(L(kF32, {7, 17, 5, 3}, "nChw16c")));
  EXPECT_TRUE(layout.SameStructure(L(kF32, {7, 17, 5, 3}, "nChw16c"), {.from_axis = 1}));
  EXPECT_FALSE(layout.SameStructure(L(kF16, {2, 17, 5, 3}, "nChw16c")));
  EXPECT_TRUE(layout.SameStructure(L(kF16, {2, 17, 5, 3}, "nChw16c"), {.dtype = false}));
  EXPECT_FALSE(L(kF32, {1, 3}, "aB8b").SameStructure(L(kF32, {1, 3})));
  EXPECT_TRUE(L(kF32, {1, 3}, "aB8b").SameStructure(L(kF32, {1, 3}), {.padding = false}));
}

TEST(Layout, IgnoresTheStridesOfUnitAxes) {
  for (const char* format : {"nchw", "nhwc"}) {
    EXPECT_TRUE(
        Must(Layout::Create(kF32, {1, 16, 1, 1}, F(format), {16, 1, 16, 16})).is_contiguous());
  }
}

TEST(Layout, CollapsesOnlyUnblockedNeighbours) {
  EXPECT_EQ(L(kF32, {2, 17, 5, 3}, "nChw16c").Collapse(), L(kF32, {2, 17, 15}, "aBc16b"));
  EXPECT_EQ(L(kF32, {2, 17, 5, 3}, "nhwc").Collapse(), L(kF32, {2, 17, 15}, "acb"));
}

TEST(Layout, RefusesWhatWouldOverflow) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  EXPECT_TRUE(Fails(Layout::Create(kF32, {kHuge, kHuge}), "over 2^54"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {kHuge, 0, kHuge}), "over 2^54"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {3, 3}, {}, {kHuge, 1}), "past 2^54"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {3}, {}, {INT64_MIN}), "past 2^54"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {3}, {}, {1}, INT64_MAX), "past 2^54"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {2, -1}), "negative"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, Dims(33, 1)), "limit of 32"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {2, 3}, F("nchw")), "has rank 4"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {2, 3}, {}, {1}), "differ in length"));
  EXPECT_EQ(L(kF32, Dims(32, 2)).element_count(), int64_t{1} << 32);
}

TEST(Layout, SpanAndCollapseAgreeWithAWalkOverAllAddresses) {
  Random random(1);
  for (int trial = 0; trial < 3000 && !HasFailure(); ++trial) {
    const Layout layout = random.AnyTensor(random.AnyDType(), random.Shape(300)).layout();
    SCOPED_TRACE(layout.ToString());
    const Dims offsets = OffsetsOf(layout);
    EXPECT_EQ(std::set(offsets.begin(), offsets.end()).size(), offsets.size());
    EXPECT_EQ(OffsetsOf(layout.Collapse()), offsets);
    if (offsets.empty()) {
      EXPECT_EQ(layout.span(), Span{});
      EXPECT_TRUE(layout.is_contiguous());
      continue;
    }
    const auto [low, high] = std::minmax_element(offsets.begin(), offsets.end());
    const int bits = BitWidth(layout.dtype());
    EXPECT_EQ(layout.offset(), offsets[0]);
    EXPECT_LE(layout.span().low_elem, *low - offsets[0]);
    EXPECT_GT(layout.span().high_elem, *high - offsets[0]);
    EXPECT_LE(layout.byte_range().first, *low * bits / 8);
    EXPECT_GT(layout.byte_range().second, *high * bits / 8);
    if (!layout.owns_padding() && layout.map().swizzle == nullptr) {
      EXPECT_EQ(layout.byte_range(), std::pair(*low * bits / 8, ((*high + 1) * bits + 7) / 8));
    }
  }
}

TEST(DType, ParsesShortAndLongNames) {
  for (const DType dtype : AllDTypes()) EXPECT_EQ(Must(ParseDType(DTypeName(dtype))), dtype);
  EXPECT_EQ(Must(ParseDType("float32")), kF32);
  EXPECT_EQ(Must(ParseDType("uint8")), kU8);
  EXPECT_EQ(Must(ParseDType("bfloat16")), kBF16);
  EXPECT_EQ(Must(ParseDType("float8_e4m3fn")), kF8E4M3);
  EXPECT_TRUE(Fails(ParseDType("flaot32"), "did you mean 'float32'"));
}

TEST(Text, StaysTextInTerminalsAndJson) {
  EXPECT_EQ(Printable("a\x1b[2J\n\xff\xc3\xa9"), "a\\u001b[2J\\u000a\\xff\xc3\xa9");
  EXPECT_EQ(JsonString("\"\\\t\xff"), R"("\"\\\u0009\ufffd")");
  EXPECT_FALSE(IsUtf8("\xed\xa0\x80"));
  EXPECT_FALSE(IsUtf8("\xc0\xaf"));
}

}  // namespace
}  // namespace tfmt
