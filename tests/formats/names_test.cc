#include <thread>

#include "support/random.h"

namespace tfmt {
namespace {

TEST(Names, SpellingsOfOneFormatShareAHandle) {
  const std::vector<std::vector<std::string>> groups = {
      {"strided", "default", " strided "},
      {"nchw", "oihw", "abcd", "NCHW", "OIHW", "blocked(tag=abcd)"},
      {"nhwc", "acdb", "ohwi", "NHWC"},
      {"nChw16c", "aBcd16b", "NCHW16c", "NC16HW16"},
      {"nChw4c", "NCHW4", "NCHW44", "NC4HW4"},
      {"nChw8c", "NCHW88", "NC8HW8"},
      {"nChw32c", "NCHW32"},
      {"Chwn4c", "CHWN4"},
      {"nhCw4c", "NHWCD4"},
      {"OIhw16i16o", "OIHW16i16o", "ABcd16b16a"},
      {"OIhw8i16o2i", "ABcd8b16a2b"},
      {"hwio", "cdba", "HWIO"},
      {"image2d(axis=2,pitch_bytes=64,tag=nhCw4c)", "image2d(tag=NHWCD4, pitch_bytes=64, axis=2)"}};
  for (const auto& group : groups) {
    for (const std::string& spelling : group) EXPECT_EQ(F(spelling).name(), group[0]) << spelling;
    for (const std::string& spelling : group) EXPECT_EQ(F(spelling), F(group[0])) << spelling;
  }
  EXPECT_NE(F("strided"), F("abcd"));
  EXPECT_NE(F("image2d(axis=1,pitch_bytes=64)"), F("image2d(axis=1,pitch_pixels=64)"));
  EXPECT_EQ(F("ldigo"), F("abcde"));
  EXPECT_EQ(F("ntc"), F("bac"));
}

TEST(Names, EveryPrintedNameParsesToItsHandle) {
  Random random(2);
  for (int trial = 0; trial < 5000; ++trial) {
    const Format format = random.Contiguous(kF32, random.Shape(50)).format();
    ASSERT_EQ(F(format.name()), format);
    ASSERT_EQ(Must(MakeFormat(format->kind(), format->params())), format);
  }
}

TEST(Names, ErrorsSayWhatWouldWork) {
  EXPECT_TRUE(Fails(ParseFormat("nchw16c"), "did you mean 'nChw16c'"));
  EXPECT_TRUE(Fails(ParseFormat("nhcwc"), "did you mean"));
  EXPECT_TRUE(Fails(ParseFormat("strded"), "did you mean 'strided'"));
  EXPECT_TRUE(Fails(ParseFormat("imag2d(axis=1,pitch_bytes=64)"), "image2d"));
  EXPECT_TRUE(Fails(ParseFormat("image2d(axis=1,pitch_byte=64)"), "did you mean 'pitch_bytes'"));
  EXPECT_TRUE(Fails(ParseFormat("image2d(axis=0,pitch_bytes=64)"), "from 1 to"));
  EXPECT_TRUE(Fails(ParseFormat("image2d(axis=1,pitch_bytes=48)"), "power of two"));
  EXPECT_TRUE(Fails(ParseFormat("image2d(axis=1,pitch_bytes=64,tag=nChw8c)"), "last block is 4"));
  for (const char* bad : {"", "(", "aB0b", "aB16", "aab", "A99999999999999999999a", "lowbit(x)",
                          "lowbit(align_bits=8,align_bits=16)", "image2d(axis=1,pitch_bytes=64"}) {
    EXPECT_FALSE(ParseFormat(bad).ok()) << bad;
  }
}

TEST(Lowbit, PadsTheInnermostAxis) {
  const Layout layout = L(kS4, {3, 5}, "lowbit(align_bits=32)");
  EXPECT_EQ(layout.strides(), (Dims{8, 1}));
  EXPECT_EQ(layout.size_bytes(), 12);
  const Tensor packed = Must(To(Iota(L(kU4, {2, 3}), 1), F("lowbit(align_bits=8)")));
  EXPECT_EQ(BytesOf(packed), (Bytes{0x21, 0x03, 0x54, 0x06}));
}

class ColumnMajor final : public TensorFormat {
 public:
  std::string kind() const override { return "columns"; }
  std::optional<int> rank() const override { return 2; }
  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan shape) const override {
    return IndexMap::Dense(shape, {1, 0});
  }
};

TEST(Registry, TakesANewKindOnceAndFromManyThreads) {
  const FormatKind kind = {"columns", "", {"columns"}, [](const FormatParams&) {
                             return std::make_unique<ColumnMajor>();
                           }};
  std::vector<absl::Status> results(4);
  std::vector<Format> formats(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] {
        results[i] = RegisterFormatKind(kind);
        formats[i] = F("columns");
      });
    }
  }
  EXPECT_EQ(std::count(results.begin(), results.end(), absl::OkStatus()), 1);
  EXPECT_EQ(formats, std::vector(4, formats[0]));
  EXPECT_NE(formats[0].As<ColumnMajor>(), nullptr);
  EXPECT_EQ(F("nchw").As<ColumnMajor>(), nullptr);
  EXPECT_EQ(SlotsOf(Must(To(Iota(L(kF32, {2, 2})), formats[0]))), (Numbers{0, 2, 1, 3}));
  EXPECT_TRUE(Fails(RegisterFormatKind({"nchw", "", {}, kind.factory}), "already a format"));
}

}  // namespace
}  // namespace tfmt
