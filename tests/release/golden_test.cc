// The archives in v1/ were written by the first release. Every later one must read them.

#include "support/testing.h"
#include "tfmt/model.h"

namespace tfmt {
namespace {

std::string Golden(std::string_view name) { return Cat(TFMT_TEST_DATA, "/../release/v1/", name); }

// 0 to 7 again and again, which every dtype but bool holds.
Tensor Sample(const Layout& layout) {
  Numbers values(layout.element_count());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<double>(i * 5 % (layout.dtype() == kBool ? 2 : 8));
  return Make(layout, values);
}

Tensor Quantized(DType dtype, const Quantization& quantization) {
  return Must(Sample(L(dtype, {2, 6})).WithQuantization(quantization));
}

NamedTensors PlainTensors() {
  NamedTensors all = {
      {"scalar", Make(L(kF32, {}), {2.5})},
      {"empty", Sample(L(kF32, {2, 0, 3}))},
      {"permuted", Must(Permute(Sample(L(kF32, {2, 3, 4})), {2, 0, 1}))},
      {"reversed", Must(Slice(Sample(L(kS16, {3, 4})), 1, {}, {}, -1))},
      {"named é", Must(Sample(L(kF16, {2, 3})).WithAxisNames("NC")).WithComputeDType(kF32)},
      {"lowbit", Sample(L(kS4, {3, 5}, "lowbit(align_bits=32)"))},
      {"wide pitch",
       Sample(Must(Layout::Create(kU8, {3, 6}, F("image2d(axis=1,pitch_bytes=16)"), {48, 1})))},
      {"per tensor", Quantized(kU8, Must(Quantization::PerTensor(0.5, 3)))},
      {"per axis", Quantized(kS8, {Make(L(kF32, {2, 1}), {0.25, 4})})},
      {"groups", Quantized(kU4, {Iota(L(kF16, {2, 2}), 1), Iota(L(kU4, {2, 2})), Groups{1, 4}})}};
  for (const char* dtype : {"bool", "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f16",
                            "bf16", "f32", "f64", "f8e4m3", "f8e5m2", "u4", "s4"}) {
    all.emplace_back(dtype, Sample(L(Must(ParseDType(dtype)), {3, 3})));
  }
  for (const char* format : {"nhwc", "nChw8c", "OIhw2i4o2i", "image2d(axis=3,pitch_bytes=32)",
                             "image2d(axis=2,pitch_pixels=4,tag=nhCw4c)"}) {
    all.emplace_back(format, Sample(L(kF16, {2, 5, 2, 3}, format)));
  }
  return all;
}

[[maybe_unused]] constexpr char kGraph[] = R"(tfmt graph 1
input %x: f32[n=1,2,3,3] strided
constant %w: f32[3,2,2,2] Ohwi8o
constant %"the shift": f32[3,1,1] strided
%y: f32[1,3,2,2] nChw8c = Conv(%x, %w) | Sub(_, %"the shift") | Clip(_) {max=90.0, min=-1}
%p: f32[1,3,1,1] nChw8c = ReduceMean(%y) {axes=[2,3]}
%z: f32[1,3] strided = Flatten(%p)
output scores = %z
)";

#ifdef TFMT_PLUGINS
// How the files were made. It refuses to run again: they must never change.
TEST(Golden, DISABLED_Write) {
  ASSERT_FALSE(Archive::Open(Golden("tensors.tfmt")).ok());
  ArchiveWriter writer = Must(ArchiveWriter::Create(Golden("tensors.tfmt"), {{"epoch", "3"}}));
  for (const auto& [name, tensor] : PlainTensors()) Must(writer.Add(name, tensor));
  const Tensor w = Sample(L(kF32, {3, 5}));
  for (const char* name : {"variants", "tied"})
    Must(writer.Add(name, w, {{L(kF32, {3, 5}, "ba"), L(kF32, {3, 5}, "aB4b")}}));
  Must(writer.AddOpaque("variants", "some library", Iota(L(kU8, {4})).storage()));
  Must(writer.AddSequences("sequences", {w, SequenceOrder::kBatchMajor, {5, 0, 2}, {}, -1}));
  const TensorSet set = Must(TensorSet::Create({3}, {w.layout(), std::nullopt, L(kU8, {2})}));
  Must(writer.AddSet("set", set, Filled(L(kU8, {set.size_bytes()}), 7).storage()));
  Must(LoadPlugin(TFMT_PLUGINS "/libmorton.so"));
  Must(writer.Add("plug-in", Sample(L(kU8, {5, 5}, "morton(tile=4)"))));
  Must(writer.Commit());

  ArchiveWriter sharded = Must(ArchiveWriter::Create(Golden("shards.tfmt"), {}, 1 << 16));
  Must(sharded.Add("long", Sample(L(kU8, {66000}))));
  Must(sharded.Commit());
  ArchiveWriter part = Must(ArchiveWriter::CreatePart(Golden("pieces.tfmt"), "golden", 0));
  Must(part.AddPiece("w", Must(Slice(w, 1, 0, 2)), {0, 0}, w.shape()));
  Must(part.AddPiece("w", Must(To(Must(Slice(w, 1, 2, {})), F("ba"))), {0, 2}, w.shape()));
  Must(part.Commit());
  Must(JoinParts(Golden("pieces.tfmt"), "golden", 1));
  const auto constant = [](const std::string& name) {
    return name == "w" ? Sample(L(kF32, {3, 2, 2, 2})) : Iota(L(kF32, {3, 1, 1}), 10);
  };
  Must(graph::SaveGraph(Golden("graph.tfmt"), Must(graph::ParseGraph(kGraph, constant))));
}
#endif

TEST(Golden, TensorsHaveTheirLayoutsAttributesAndValues) {
  const Archive archive =
      Must(Archive::Open(Golden("tensors.tfmt"), {.checksums = Checksums::kAtOpen}));
  EXPECT_EQ(archive.metadata(), (Metadata{{"epoch", "3"}}));
  for (const auto& [name, expected] : PlainTensors()) {
    SCOPED_TRACE(name);
    const Tensor actual = Must(archive.Get(name));
    EXPECT_EQ(actual.layout(), expected.layout());
    EXPECT_EQ(BitsOf(actual), BitsOf(expected));
    EXPECT_TRUE(Must(AllEqual(actual, expected)));
    EXPECT_EQ(actual.axis_names(), expected.axis_names());
    EXPECT_EQ(actual.compute_dtype(), expected.compute_dtype());
  }
  EXPECT_EQ(Must(GetElement<double>(Must(archive.Get("groups")), {1, 4})), 4 * (2 - 3));
  EXPECT_EQ(Must(ContentHash(Must(archive.Get("groups")))), "222e4d34528dc420831d8fe87a9ea820");

  const Numbers w = ValuesOf(Sample(L(kF32, {3, 5})));
  for (const char* format : {"ba", "aB4b"}) {
    const Tensor variant = Must(archive.Get("variants", F(format), {}, Copying::kNever)).tensor;
    EXPECT_EQ(ValuesOf(variant), w);
    EXPECT_EQ(Must(archive.Get("tied", F(format))).tensor.data(), variant.data());
  }
  EXPECT_EQ(BytesOf(Must(archive.GetOpaque("variants", "some library"))), (Bytes{0, 1, 2, 3}));
  const SequenceBatch batch = Must(archive.GetSequences("sequences"));
  EXPECT_EQ(std::tuple(ValuesOf(batch.data), batch.lengths, batch.padding_value),
            std::tuple(w, std::vector<int64_t>{5, 0, 2}, -1.0));
  const auto [set, buffer] = Must(archive.GetSet("set"));
  EXPECT_EQ(ValuesOf(Must(set.Get(buffer, {2}))), (Numbers{7, 7}));
  EXPECT_EQ(ValuesOf(Must(archive.Get("plug-in"))), ValuesOf(Sample(L(kU8, {5, 5}))));
}

TEST(Golden, ShardsAndPiecesOpenAsOne) {
  EXPECT_EQ(ValuesOf(Must(Must(Archive::Open(Golden("shards.tfmt"))).Get("long"))),
            ValuesOf(Sample(L(kU8, {66000}))));
  EXPECT_EQ(ValuesOf(Must(Must(Archive::Open(Golden("pieces.tfmt"))).Get("w"))),
            ValuesOf(Sample(L(kF32, {3, 5}))));
}

// test_golden_v2.py wrote this file, and has the other tests of v2/. Python cannot read a set.
TEST(Golden, TheMembersOfASetHaveTheirXorTerms) {
  const Archive archive = Must(Archive::Open(Golden("../v2/xor_set.tfmt")));
  const auto [set, buffer] = Must(archive.GetSet("set"));
  Numbers values(55);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 37 % 101 % 8);
  EXPECT_EQ(ValuesOf(Must(set.Get(buffer, {0}))), values);
  EXPECT_EQ(ValuesOf(Must(set.Get(buffer, {1}))),
            Numbers(values.begin() + 11, values.begin() + 33));
  EXPECT_EQ(ValuesOf(Must(set.Get(buffer, {2}))), (Numbers{7, 8, 9}));
}

TEST(Golden, TheGraphRuns) {
  graph::Context context(Must(graph::Model::Open(Golden("graph.tfmt"))));
  // Each filter holds 0 to 7 once, so an image of one value v gives 28 v.
  Numbers images(18, 1);
  images.resize(36, 4);
  EXPECT_EQ(ValuesOf(Must(context.Run({{"x", Make(L(kF32, {2, 2, 3, 3}), images)}}))[0]),
            (Numbers{18, 17, 16, 90, 90, 90}));
}

}  // namespace
}  // namespace tfmt
