// The steps of the engine that deal with fields, each by itself.

#include "cpu/fields/field_plan.h"
#include "cpu/plan/field_sizes.h"
#include "support/encodings.h"

namespace tfmt {
namespace {

const Encoding::Field& CodeFieldOf(const Encoding& encoding) {
  return encoding.fields[encoding.FindField("q")];
}

TEST(BitMover, CopiesAnyBitsAndZeroesTheRest) {
  ForEachTrial(40, [](Random& random) {
    const std::vector<int64_t> source_bytes = {random.Between(1, 40), random.Between(1, 40)};
    const int64_t target_bytes = random.Between(1, 40);
    std::vector<BitMover::BitRoute> links;
    for (int64_t bit = 0; bit < 8 * target_bytes; ++bit) {
      if (random.OneIn(5)) continue;
      const int array = random.Pick({0, 1});
      links.push_back(
          {{array, random.Between(0, 8 * source_bytes[array] - 1)}, {0, bit}, random.OneIn(4)});
    }
    const int64_t count = random.Between(1, 70);
    Bytes sources[2];
    for (const int i : {0, 1}) {
      for (int64_t k = 0; k < count * source_bytes[i]; ++k)
        sources[i].push_back(random.Bits() & 0xFF);
    }
    Bytes expected(count * target_bytes);
    for (int64_t record = 0; record < count; ++record) {
      for (const auto& [from, to, inverted] : links) {
        const int byte = sources[from.array][record * source_bytes[from.array] + from.bit / 8];
        expected[record * target_bytes + to.bit / 8] |= ((byte >> from.bit % 8 & 1) ^ int{inverted})
                                                        << to.bit % 8;
      }
    }
    Bytes actual(expected.size(), 0xFF);
    Prefetcher idle;
    BitMover(source_bytes, {target_bytes}, links)
        .Run({sources[0].data(), sources[1].data()}, {actual.data()}, count, idle);
    EXPECT_EQ(actual, expected);
  });
}

TEST(CodeAccess, IsPickedFromTheDigits) {
  const auto name = [](const std::optional<CodeAccess>& access) {
    return access ? NameOf(access->shape) : "none";
  };
  const std::array<std::string_view, 3> cases[] = {
      {"tile 1x32 18; field q u4 @16 k(2:4 16:8)", "one piece", "halves"},
      {"tile 1x8 4; field q u4 @0 k(8:4)", "one piece", "neighbours"},
      {"tile 1x32 12; field q u3 @0 k(32:3)", "one piece for each step", "none"},
      {"tile 1x128 64; field q u4 @0 k(128:4)", "one piece", "neighbours"},
      {"tile 1x256 144; field q u4 @128 k(4:256 2:4 32:8)", "one piece for each step", "none"},
      {"tile 1x32 34; field q s8 @16 k(32:8)", "bytes", "bytes"},
      {"tile 1x32 20; field q u5 4@32 k(2:4 16:8) 1@0 k(32:1)", "two pieces", "halves and bits"},
      {"tile 8x32 128; field q s4 @0 n(8:64) k(2:4 2:512 8:8)", "two pieces", "none"},
      {"tile 8x1 4; field q u4 @0 n(4:4 2:16)", "words", "none"},
      {"tile 4x32 64; field q u4 @0 n(4:32) k(2:4 4:128 4:8)", "none", "none"}};
  for (const auto& [tile, loader, storer] : cases) {
    const Encoding encoding = Must(ParseEncoding(Cat(tile, "; code q")));
    EXPECT_EQ(name(PickLoader(encoding, CodeFieldOf(encoding), 16)), loader) << tile;
    EXPECT_EQ(name(PickStorer(encoding, CodeFieldOf(encoding), 16)), storer) << tile;
  }
}

TEST(Exactness, ChoosesOneRouteForAPairOfFormulas) {
  using enum Route;
  const std::tuple<const char*, const char*, Route> cases[] = {
      {"q4_0", "q4_0_8x8", kCopyFields},
      {"mlx", "q4_1", kCopyFields},
      {"gptq", "q4_0", kShiftCodes},
      {"q4_0", "matmul_nbits(zero_points=float)", kShiftCodes},
      {"q4_k", "mlx(group_size=32,scale_dtype=f32)", kShiftCodes},
      {"q4_0", "mlx(group_size=32)", kZeroIntoOffset},
      {"q4_1", "q8_0", kDecodeAndCompare},
      {"iq4_nl", "q8_0", kDecodeAndCompare},
      {"matmul_nbits(zero_points=float)", "q8_0", kDecodeAndCompare}};
  for (const auto& [from, to, route] : cases)
    EXPECT_EQ(Must(ExactPlan::For(F(from), F(to)))->exact.choice().route, route)
        << from << " to " << to;
  EXPECT_TRUE(Fails(ExactPlan::For(F("q8_0"), F("iq2_xs")), "only take copies"));
}

TEST(Exactness, KnowsWhichShiftsNeedNoLookAtTheCodes) {
  const std::shared_ptr<const ExactPlan> plan = Must(ExactPlan::For(F("awq"), F("q5_0")));
  Arena arena;
  for (const float shift : {0.F, 16.F}) EXPECT_TRUE(plan->exact.AlwaysFits(arena.Constant(shift)));
  for (const float shift : {-1.F, 17.F})
    EXPECT_FALSE(plan->exact.AlwaysFits(arena.Constant(shift)));
}

TEST(Planner, KeepsRowsApartAndTakesWholeUnits) {
  const Layout layout = L(kF32, {64, 8192});
  const FieldGrid grid = {.size = {64, 8192}, .unit = {8, 96}, .tile_values = 4096, .bits = 5};
  const Operand plain = {&layout.map(), 32};
  const Operand encoded = {&layout.map(), 32, &grid};
  EXPECT_EQ(MakeSpace({plain, plain}, layout.shape()).axes.size(), 1);
  for (const bool writes : {false, true}) {
    const Space space =
        MakeSpace({writes ? encoded : plain, writes ? plain : encoded}, layout.shape());
    ASSERT_EQ(space.axes.size(), 2);
    const TileSizes sizes = FitToFields(space, {.panel = {1, 1000}, .tile = {3, 5000}});
    for (const Dims& size : {sizes.panel, sizes.tile}) {
      EXPECT_TRUE(size[0] % 8 == 0 && size[1] % 96 == 0) << Cat(size);
      EXPECT_LE(size[0] * size[1], 2 * grid.tile_values);
    }
    EXPECT_EQ(sizes.panel == sizes.tile, writes);
  }
}

TEST(Planner, RunsEncodedOperandsInOnePass) {
  if (SimdTargets().size() == 1) GTEST_SKIP() << "this build has no vector kernels";
  const auto blank = [](DType dtype, std::string_view format) {
    return Must(Tensor::Zeros(L(dtype, {64, 4096}, format)));
  };
  const auto expect = [](const Expr& x, const Tensor& out,
                         const std::vector<std::string_view>& parts) {
    const std::string plan = Must(Plan::Create(x, out)).ToString();
    for (const std::string_view part : parts)
      EXPECT_NE(plan.find(part), std::string::npos) << part << " in\n" << plan;
  };
  const Tensor q = blank(kF32, "q4_k");
  expect(q + blank(kF16, "strided"), blank(kF32, "strided"),
         {"steps: load f32, add, store f32", "in: decode", "loaded by one piece"});
  expect(q, blank(kBF16, "strided"), {"\n  decode"});
  expect(q, blank(kF32, "ba"), {"decode", "transpose"});
  expect(blank(kBF16, "strided"), blank(kF32, "q4_0"), {"\n  quantize", "stored by halves"});
  expect(blank(kF32, "gptq"), blank(kF32, "q4_0"), {"convert", "route: shift the codes, since"});
}

}  // namespace
}  // namespace tfmt
