// Encoded tensors as operands of passes, and what a write to one promises.

#include <cmath>

#include "encoding/encoding.h"
#include "layout/intern.h"
#include "support/encodings.h"

namespace tfmt {
namespace {

Format Described(std::string_view description) {
  return InternFormat(Must(NewEncodedFormat("own", {}, description)));
}

Tensor Random32(DimSpan shape, uint64_t seed = 1) {
  Random random(seed);
  return Weights(shape, random);
}

TEST(EncodedOperands, MathAndReductionsEqualThoseOnTheDecodedValues) {
  ForEachTrial(40, [](Random& random) {
    const Format format = AnyEncoding(random);
    Tensor q = RandomlyEncoded(format, ShapeFor(format, random), random);
    if (random.OneIn(3)) q = Must(Permute(q, random.Permutation(q.rank())));
    SCOPED_TRACE(q.layout().ToString());
    const Tensor values = ReferenceValues(q);
    const Tensor other = random.AnyTensor(kF16, random.BroadcastableTo(q.shape()));
    const Tensor actual = random.AnyTensor(kF32, q.shape());
    const Tensor expected = Clone(actual);
    Must(Evaluate(Expr(q) * q + other, actual));
    Must(Evaluate(Expr(values) * values + other, expected));
    EXPECT_TRUE(SameBuffer(actual, expected));
    const ReduceOptions along = {std::vector{static_cast<int>(random.Between(0, q.rank() - 1))}};
    EXPECT_EQ(ValuesOf(Must(Sum(Less(Expr(q) * q, q), along))),
              ValuesOf(Must(Sum(Less(Expr(values) * values, values), along))));
  });
}

TEST(EncodedOperands, EveryLoaderGivesTheReferencesValuesInEveryFloat) {
  ForEachTarget([] {
    Random random(2);
    for (const FormatKind& kind : FormatKinds()) {
      for (const std::string& example : kind.examples) {
        if (!F(example).is_encoded()) continue;
        const int64_t rows = EncodingOf(F(example))->least.rows == 64 ? 64 : 32;
        const Tensor q = RandomlyEncoded(F(example), {rows, 256}, random);
        for (const DType dtype : {kF32, kF16, kBF16}) {
          const Tensor expected = Must(Tensor::Empty(L(dtype, q.shape())));
          reference::Reorder(q, expected);
          EXPECT_TRUE(SameBuffer(Must(To(q, Format(), dtype)), expected))
              << example << " to " << Cat(dtype);
        }
      }
    }
  });
}

TEST(EncodedWrites, AnySourceQuantizesAsItsRowMajorF32CopyDoes) {
  ForEachTrial(80, [](Random& random) {
    const Format format = AnyEncoding(random);
    if (EncodingOf(format)->fit.rule == Encoding::Rule::kNone) return;
    const Dims shape = ShapeFor(format, random);
    const DType dtype = random.Pick({kF32, kF16, kBF16});
    const Tensor source =
        random.OneIn(2) ? random.AnyTensor(dtype, shape) : random.Over(L(dtype, shape));
    Must(Reorder(Weights(shape, random), source));
    const Tensor values = Must(To(source, Format(), kF32));
    const Tensor out = Must(Tensor::Zeros(Must(Layout::Create(kF32, values.shape(), format))));
    Must(Reorder(source, out));
    EXPECT_EQ(BytesOf(out), BytesOf(Must(To(values, format))))
        << out.layout().ToString() << " from " << source.layout().ToString();
  });
}

TEST(EncodedWrites, AFailedWriteChangesNothing) {
  ForEachTrial(3, [](Random& /*random*/) {
    const Dims shape = {136, 512};
    for (const char* format :
         {"q4_0", "q8_0", "q4_k", "q4_0_8x8", "gptq(act_order=true)", "nvfp4_planes"}) {
      const Tensor out = Must(To(Random32(shape), F(format)));
      const Bytes before = BytesOf(out);
      const Tensor x = Random32(shape, 2);
      for (const double bad : {double{NAN}, 1e12}) {
        if (bad == 1e12 && out.format() == F("nvfp4_planes")) continue;  // Its scales hold that.
        Must(SetFlat(x, -1, bad));
        EXPECT_FALSE(Reorder(x, out).ok()) << format;
        EXPECT_FALSE(Evaluate(x + 1, out).ok()) << format;
        EXPECT_TRUE(BytesOf(out) == before) << format;
      }
    }
    // Only the last group has a zero that the destination cannot make up for.
    const Tensor source = Must(To(Random32(shape, 2), F("gptq(group_size=32)")));
    const Tensor zeros = Must(GetField(source, "z"));
    Must(SetFlat(zeros, -1, 0));
    Must(SetField(source, "z", zeros));
    for (const int64_t first_row : {0, 3}) {
      const Tensor out = Must(To(Random32(shape), F("q4_0_8x8")));
      const Bytes before = BytesOf(out);
      EXPECT_TRUE(
          Fails(Reorder(Must(Slice(source, 0, first_row, {})), Must(Slice(out, 0, first_row, {}))),
                "does not fit the 4 bits"));
      EXPECT_TRUE(BytesOf(out) == before);
    }
  });
}

TEST(EncodedWrites, ZerosOfBothSignsGiveTheSameBytesOnEveryTarget) {
  Random random(4);
  Numbers numbers(16 * 256);
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = random.Pick({0.0, -0.0, i / 256 % 3 == 0 ? 0.0 : i / 256 % 3 == 1 ? 1.0 : -1.0});
  const Tensor x = Make(L(kF32, {16, 256}), numbers);
  for (const char* format : {"q4_0", "q4_1", "q5_1", "mlx", "q4_k", "awq"}) {
    const Bytes first = BytesOf(Must(To(x, F(format))));
    ForEachTarget([&] {
      for (const DType dtype : {kF32, kF16, kBF16})
        EXPECT_TRUE(BytesOf(Must(To(Must(To(x, Format(), dtype)), F(format)))) == first) << format;
    });
  }
}

TEST(EncodedWrites, ACodeMayHaveItsZeroInItsOwnTerm) {
  const Format own = Described(
      "tile 1x32 20; field s f16 @0; field o f16 @16; field q u4 @32 k(32:4); code q - 8; scale s; "
      "offset o");
  for (const char* format : {"q4_0", "gptq(group_size=32)"}) {
    const Tensor q = Must(To(Random32({8, 64}), F(format)));
    const Tensor converted = Must(To(q, own));
    EXPECT_TRUE(SameEncodedValues(q, converted));
    EXPECT_TRUE(SameEncodedValues(q, Must(To(converted, F("q4_0")))));
  }
}

TEST(EncodedWrites, OrdinaryFloatsStayFiniteAndNearInAUsersEncoding) {
  const std::string codes = "field q s8 @64 k(32:8); code q;";
  for (const std::string& description :
       {"tile 1x32 40; field e f8e8m0 @0; field s s8 @8 k(2:8 16:0);" + codes + "scale e * s",
        "tile 1x32 40; field e f8e8m0 @0; field s s8 @8;" + codes + "scale s * e; fit signed_max",
        "tile 1x32 40; field e f8e8m0 @0; field s s8 @8 k(2:8 16:0);" + codes +
            "scale e * s; fit search",
        std::string("tile 1x32 66; field d f16 @0; field q f16 @16 k(32:16); code q; scale d"),
        std::string("tile 1x32 65; field d f8e8m0 @0; field q f16 @8 k(32:16); code q; scale d"),
        std::string("tile 1x32 72; field d f32 @0; field m f32 @32; field q bf16 @64 k(32:16); "
                    "code q; scale d; offset m")}) {
    for (const double size : {0.01, 1.0, 300.0}) {
      const Tensor x = Must(Evaluate(Random32({4, 64}) * size));
      const Tensor q = Must(To(x, Described(description)));
      EXPECT_TRUE(Must(AllClose(q, x, {.relative = 0, .absolute = 0.05 * size})))
          << description << " at " << size;
    }
  }
}

TEST(Plan, RunsOnOtherSlicesOfACache) {
  const Tensor rows[] = {Random32({8, 128}, 1), Random32({8, 128}, 2), Random32({8, 128}, 3)};
  for (const Layout& layout :
       {L(kF32, {8, 3, 128}, "q8_0"), L(kF32, {8, 3, 128}, "mlx"), L(kF16, {8, 3, 128}),
        L(kF32, {8, 3, 128}, "aBc2b"), L(kF32, {3, 8, 128}, "mlx"), L(kF32, {3, 8, 128}, "awq")}) {
    const int axis = layout.shape()[0] == 3 ? 0 : 1;
    const Tensor cache = Must(Tensor::Zeros(layout));
    const Tensor expected = Must(Tensor::Zeros(layout));
    const Tensor back = Must(Tensor::Empty(rows[0].layout()));
    const Tensor total = Must(Tensor::Empty(L(kF32, {1, 1})));
    const Tensor first = Must(Select(cache, axis, 0));
    const Plan append = Must(Plan::Create(rows[0], first));
    const Plan read = Must(Plan::Create(first, back));
    const Plan largest = Must(Plan::Create(Reducer::kMax, first, total));
    for (const int step : {1, 2, 0}) {
      const Tensor slice = Must(Select(cache, axis, step));
      Must(append.Run({rows[step]}, slice));
      Must(Reorder(rows[step], Must(Select(expected, axis, step))));
      EXPECT_TRUE(BytesOf(cache) == BytesOf(expected)) << layout.ToString();
      Must(read.Run({slice}, back));
      EXPECT_TRUE(Must(AllEqual(back, slice)) &&
                  Must(AllClose(back, rows[step], {.absolute = 0.4})));
      Must(largest.Run({slice}, total));
      EXPECT_EQ(ValuesOf(total), ValuesOf(Must(Max(back))));
    }
  }
  // The second row starts in the middle of a byte.
  const Tensor nibbles = Must(Tensor::Zeros(L(kS4, {2, 3})));
  const Tensor row = Make(L(kS8, {3}), {1, -2, 3});
  Must(
      Must(Plan::Create(row, Must(Select(nibbles, 0, 0)))).Run({row}, Must(Select(nibbles, 0, 1))));
  EXPECT_EQ(ValuesOf(nibbles), (Numbers{0, 0, 0, 1, -2, 3}));
}

}  // namespace
}  // namespace tfmt
