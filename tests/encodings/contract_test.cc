// What the rest of tfmt does with an encoded tensor.

#include <cmath>

#include "encoding/encoding.h"
#include "interop/plain.h"
#include "layout/drawing.h"
#include "layout/intern.h"
#include "support/encodings.h"

namespace tfmt {
namespace {

Tensor Sample(std::string_view format, DimSpan shape = {8, 256}) {
  Random random(7);
  return Must(To(Weights(shape, random), F(format)));
}

TEST(EncodedTensors, CodesAreNeverTakenForFloats) {
  const Tensor q = Sample("q4_0");
  const Layout& layout = q.layout();
  EXPECT_EQ(layout.ToString(), "f32 [8,256] q4_0");
  EXPECT_EQ(layout.size_bytes(), 8 * 8 * 18);
  EXPECT_TRUE(layout.is_contiguous() && !layout.is_plain() && !layout.is_dense());
  EXPECT_EQ(q.data(), nullptr);
  EXPECT_TRUE(Fails(layout.OffsetOf({0, 0}), "has no offset"));
  EXPECT_FALSE(layout.SameStructure(L(kF32, {8, 256})));
  EXPECT_FALSE(layout.SameStructure(L(kF32, {8, 256}, "iq4_nl")));
  EXPECT_FALSE(PlainStrides(q).has_value());
  EXPECT_TRUE(Fails(Layout::Create(kBF16, {8, 256}, F("q4_0")), "its dtype is f32"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {8, 100}, F("q4_0")), "multiple of 32"));
  EXPECT_TRUE(Fails(Layout::Create(kF32, {6, 32}, F("q4_0_4x4")), "rows to be a multiple of 4"));
  EXPECT_EQ(Must(Slice(q, 0, 2, 5)).layout().size_bytes(), 3 * 8 * 18);
  EXPECT_EQ(Must(Tensor::Zeros(L(kF32, {0, 64}, "gptq(group_size=32)"))).layout().size_bytes(), 0);
}

TEST(EncodedTensors, MathReductionsAndElementsSeeTheValues) {
  const Tensor q = Sample("q6_k");
  const Tensor values = ReferenceValues(q);
  const Tensor other = Must(To(values, F("BA4a8b"), kBF16));
  const Tensor sum = Must(Evaluate(q * 2 + other));
  EXPECT_EQ(sum.format(), Format());
  EXPECT_EQ(ValuesOf(sum), ValuesOf(Must(Evaluate(values * 2 + other))));
  const ReduceOptions by_column = {std::vector<int>{0}};
  EXPECT_EQ(ValuesOf(Must(Max(q, by_column))), ValuesOf(Must(Max(values, by_column))));
  EXPECT_EQ(Must(GetElement<double>(q, {3, -1})), Must(GetElement<double>(values, {3, 255})));
  EXPECT_TRUE(Fails(GetElement<double>(q, {8, 0}), "outside"));
  EXPECT_EQ(Must(ContentHash(q)), Must(ContentHash(values)));
  Must(Evaluate(q * 2, q));
  EXPECT_EQ(BytesOf(q), BytesOf(Must(To(Must(Evaluate(values * 2)), F("q6_k")))));
  const Tensor out = Must(Tensor::Empty(L(kF16, {8, 256})));
  Must(Must(Plan::Create(q.layout(), out.layout())).Run(q.storage().data, out.data()));
  EXPECT_TRUE(SameBuffer(out, Must(To(ReferenceValues(q), Format(), kF16))));
}

TEST(EncodedTensors, AWriteThatWouldChangeANeighbourIsRefused) {
  const Tensor q = Sample("q4_0_8x8");
  const Bytes before = BytesOf(q);
  EXPECT_TRUE(Fails(SetElement(q, {0, 0}, 1.0), "would change their neighbours"));
  EXPECT_TRUE(Fails(Fill(Must(Slice(q, 1, 0, 48)), 1.0), "would change their neighbours"));
  EXPECT_EQ(BytesOf(q), before);
  Must(Fill(Must(Select(q, 0, 3)), 8.0));
  EXPECT_EQ(Must(GetElement<double>(q, {3, 77})), 8);
}

TEST(EncodedTensors, BadValuesAreRefused) {
  const Tensor x = Must(Tensor::Zeros(L(kF32, {1, 256})));
  for (const char* format : {"q4_0", "q4_k", "q8_0", "mlx"}) {
    for (const double value : {double{NAN}, double{-INFINITY}}) {
      Must(SetFlat(x, 77, value));
      EXPECT_TRUE(Fails(To(x, F(format)), "NaN or infinite")) << format;
    }
    Must(SetFlat(x, 77, 1e12));
    EXPECT_TRUE(Fails(To(x, F(format)), "too large for the scales")) << format;
  }
  EXPECT_TRUE(Fails(To(x, F("iq2_xs")), "read-only"));
  const Tensor q = Sample("gptq(act_order=true)");
  EXPECT_TRUE(Fails(SetField(q, "q", Make(L(kU8, {}), {16})), "cannot hold"));
  Must(SetField(q, "g", Make(L(kU8, {}), {2})));
  EXPECT_TRUE(Fails(To(q, Format()), "puts column 0 in group 2, but there are 2 groups"));
}

TEST(EncodedTensors, SumsAreKeptUpToDate) {
  const Tensor q = Sample("q8_k", {2, 256});
  Must(SetField(q, "q", Make(L(kS8, {2, 1}), {-3, 100})));
  Numbers sums(16, -48);
  sums.resize(32, 1600);
  EXPECT_EQ(ValuesOf(Must(GetField(q, "bsums"))), sums);
}

#ifdef TFMT_PLUGINS
TEST(EncodedTensors, ACarriedFieldSurvivesAndIsNotDropped) {
  Random random(1);
  const Tensor panel = Sample("int4_panel", {11, 70});
  Must(SetField(panel, "bias", Iota(L(kF32, {11, 1}))));
  Must(Reorder(Weights({11, 70}, random), panel));
  const Folder folder;
  Must(Save(folder / "a.tfmt", {{"w", Must(Take(panel, {10, 0, 5}))}}));
  EXPECT_EQ(ValuesOf(Must(GetField(Must(Must(Archive::Open(folder / "a.tfmt")).Get("w")), "bias"))),
            (Numbers{10, 0, 5}));
  EXPECT_TRUE(Fails(To(panel, F("matmul_nbits")), "no place for field bias"));
}
#endif

TEST(EncodedTensors, AQuantizedTensorConvertsExactly) {
  Random random(3);
  const Tensor x = Weights({8, 256}, random);
  const Tensor s4 = Must(Quantize(x, F("ba"), kS4, {.group_size = 64, .scale_dtype = kF16}));
  EXPECT_EQ(s4.quantization()->scales.dtype(), kF16);
  EXPECT_TRUE(Must(AllEqual(Must(To(s4, F("q4_0"))), s4)));
  const Tensor u8 = Must(Quantize(x, {}, kU8, {.axis = 0, .scale = ScaleRule::kAsymmetric}));
  EXPECT_TRUE(Must(AllEqual(Must(To(u8, F("matmul_nbits(bits=8,scale_dtype=f32)"))), u8)));
  EXPECT_TRUE(Fails(To(u8, F("q8_0")), "a scale does not fit the f16"));
  EXPECT_EQ(Must(Requantize(u8, F("q8_0"))).format(), F("q8_0"));
}

TEST(EncodedTensors, AFileIsReadWithoutTheFormatsCode) {
  Random random(5);
  const Folder folder;
  const Format unregistered = RandomEncoding(random);
  const Tensor q = RandomlyEncoded(unregistered, ShapeFor(unregistered, random), random);
  // Another meaning under a built-in name.
  const Format impostor = InternFormat(
      Must(NewEncodedFormat("q8_0", {}, "tile 1x1 1; field q s8 @0; code q; scale 2")));
  const Tensor doubled = Must(To(Iota(L(kF32, {4}), -2), impostor));
  const Tensor transposed = Must(Permute(Sample("awq"), {1, 0}));
  Must(Save(folder / "a.tfmt",
            {{"q", q}, {"doubled", doubled}, {"t", transposed}, {"tied", transposed}}));
  EXPECT_EQ(ReadFile(folder / "a.tfmt")[12], IsExtended(*EncodingOf(unregistered)) ? 18 : 2);
  for (const bool map : {true, false}) {
    const Archive archive = Must(Archive::Open(folder / "a.tfmt", {.map = map}));
    EXPECT_TRUE(SameEncodedValues(Must(archive.Get("q")), q));
    EXPECT_TRUE(SameEncodedValues(Must(archive.Get("doubled")), doubled));
    EXPECT_EQ(Must(archive.Get("t")).layout(), transposed.layout());
    EXPECT_EQ(Must(archive.Describe("t")).offset, Must(archive.Describe("tied")).offset);
    EXPECT_TRUE(
        SameEncodedValues(Must(archive.GetSlice("t", {{5, 9}})), Must(Slice(transposed, 0, 5, 9))));
  }
  Must(Save(folder / "plain.tfmt", {{"x", ReferenceValues(q)}}));
  EXPECT_EQ(ReadFile(folder / "plain.tfmt")[12], 0);
  EXPECT_TRUE(Fails(Save(folder / "a.safetensors", {{"q", q}}), "write a .tfmt file"));
}

TEST(EncodedTensors, VariantsHaveTheSameValues) {
  Random random(5);
  const Folder folder;
  const Tensor x = Weights({8, 64}, random);
  const auto in = [&](const char* format) { return L(kF32, x.shape(), format); };
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "a.tfmt"));
  Must(writer.Add("w", x, {{in("q4_0"), in("q4_0_8x8"), in("q8_0")}}));
  EXPECT_TRUE(Fails(writer.Add("a", x, {{in("q8_0"), in("q4_0")}}), "exactly"));
  EXPECT_TRUE(Fails(writer.Add("b", x, {{in("strided"), in("q4_0")}}), "other values"));
  EXPECT_TRUE(Fails(writer.AddPiece("c", Must(To(x, F("q4_0"))), {0, 0}, {16, 64}), "encoded"));
  Must(writer.Commit());
  const Archive archive = Must(Archive::Open(folder / "a.tfmt"));
  const LoadedTensor wide = Must(archive.Get("w", F("q8_0"), {}, Copying::kNever));
  EXPECT_TRUE(SameEncodedValues(wide.tensor, Must(To(x, F("q4_0")))));
  EXPECT_TRUE(Must(archive.Get("w", F("mlx(group_size=32)"))).copied);
  EXPECT_TRUE(Fails(archive.Get("w", F("iq4_nl")), "exactly"));
}

TEST(Concatenate, JoinsPlainTensorsInTheirFormat) {
  const Tensor a = Iota(L(kS16, {2, 3}, "aB4b"));
  const Tensor joined = Must(Concatenate({a, Iota(L(kS16, {2, 2}, "aB4b"), 10)}, -1));
  EXPECT_TRUE(
      SameBuffer(joined, Make(L(kS16, {2, 5}, "aB4b"), {0, 1, 2, 10, 11, 3, 4, 5, 12, 13})));
  EXPECT_EQ(ValuesOf(Must(Take(a, {-1, 0, 1}, 1))), (Numbers{2, 0, 1, 5, 3, 4}));
  EXPECT_EQ(Must(Take(a, {})).shape(), (Dims{0, 3}));
  EXPECT_TRUE(Fails(Take(a, {2}), "out of range"));
  EXPECT_TRUE(Fails(Concatenate({a, Iota(L(kS16, {2, 2}))}), "differ"));
  EXPECT_TRUE(Fails(Concatenate({Sample("q4_0"), Sample("q8_0")}), "convert all to one encoding"));
}

}  // namespace
}  // namespace tfmt
