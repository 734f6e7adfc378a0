// Encoded and quantized tensors on the device, against the CPU.

#include "device.h"
#include "encoding/encoding.h"
#include "layout/intern.h"
#include "opencl/repack_writer.h"
#include "support/encodings.h"

namespace tfmt::opencl {
namespace {

// Every example of a registered encoding, the plug-in's too. A short run has one of each sort.
std::vector<Format> EncodingsToTry() {
  std::vector<Format> all;
  if (Trials(1) == 1) {
    for (const char* name : {"q4_k", "iq2_xs", "gptq(act_order=true)", "mlx(bits=3)", "int4_panel"})
      all.push_back(F(name));
    return all;
  }
  for (const FormatKind& kind : FormatKinds()) {
    for (const std::string& example : kind.examples) {
      if (F(example).is_encoded()) all.push_back(F(example));
    }
  }
  return all;
}

// Bit for bit, except for which NaN a value is.
void ExpectDecodesAsTheCpu(const Queue& queue, const Tensor& host, const Tensor& device,
                           Format format = {}, DType dtype = kF32) {
  const Tensor decoded = Must(queue.Upload(device, format, dtype));
  const Tensor expected = Must(To(host, format, dtype));
  EXPECT_TRUE(SameBuffer(Must(queue.Download(decoded, format)), expected))
      << host.layout().ToString() << " to " << expected.layout().ToString();
}

TEST(Decoding, GivesTheBitsOfTheCpuForRegisteredEncodings) {
  Random random(120);
  for (const Format format : EncodingsToTry()) {
    const Tensor host = RandomlyEncoded(format, ShapeFor(format, random), random);
    const Tensor device = Must(TestQueue().Upload(host, format));
    ExpectDecodesAsTheCpu(EitherQueue(random), host, device);
  }
}

TEST(Decoding, TakesAnyViewOfAnyDescriptionToAnyFormat) {
  Random random(121);
  for (int trial = 0; trial < Trials(5) && !HasFailure(); ++trial) {
    const Format format = trial % 3 == 2 ? AnyEncoding(random) : RandomEncoding(random);
    SCOPED_TRACE(Must(DescribeEncoding(format)).description);
    Tensor host = RandomlyEncoded(format, ShapeFor(format, random), random);
    Tensor device = Must(TestQueue().Upload(host, format));
    const int axis = static_cast<int>(random.Between(0, host.rank() - 1));
    const int64_t first = random.OneIn(2) ? 0 : random.Between(0, host.shape()[axis] - 1);
    const int64_t step = random.Pick({1, 1, 1, 2, -1});
    const std::vector<int> order = random.Permutation(host.rank());
    for (Tensor* own : {&host, &device})
      *own = Must(Permute(Must(Slice(*own, axis, first, {}, step)), order));
    const DType dtype = random.Pick({kF32, kF32, kF16, kBF16});
    const Format plain = host.rank() == 2 ? F(random.Pick({"ab", "ba", "Ab8a"})) : Format();
    ExpectDecodesAsTheCpu(EitherQueue(random), host, random.OneIn(4) ? host : device, plain, dtype);
  }
}

TEST(Decoding, ReadsNarrowerLastPanelsAndAlignedRuns) {
  Random random(130);
  const std::pair<const char*, Dims> cases[] = {
      {"torch_int4(isa=avx2)", {2, 38, 64}},
      {"torch_int4(isa=avx512)", {16, 32}},
      {"xnnpack_int8(convolution=true,kr=4,nr=8)", {10, 3, 2, 3}}};
  for (const auto& [name, shape] : cases) {
    const Tensor host = RandomlyEncoded(F(name), shape, random);
    ExpectDecodesAsTheCpu(EitherQueue(random), host, Must(TestQueue().Upload(host, F(name))));
  }
}

TEST(Decoding, IsPartOfAnExpressionAndWritesImages) {
  Random random(122);
  const Queue& queue = GpuQueue();
  const Tensor w = Must(To(Weights({40, 64}, random), F("q4_1")));
  const Tensor bias = Weights({40, 1}, random);
  const Tensor image =
      Must(queue.Allocate(L(kF16, {40, 64}, Must(queue.ImageFormat("axis=1,tag=Ab4a")).name())));
  Must(queue.Evaluate(Must(queue.Upload(w, w.format())) * 3 + Must(queue.Upload(bias, {})), image));
  EXPECT_TRUE(
      SameBuffer(Must(queue.Download(image)), Must(To(Must(Evaluate(w * 3 + bias)), {}, kF16))));
}

TEST(Decoding, RefusesAGroupThatDoesNotExistOrElseGivesNan) {
  Random random(123);
  const Queue& queue = TestQueue();
  const Tensor host = Must(To(Weights({8, 128}, random), F("gptq(act_order=true)")));
  Must(SetElement(Must(GetPlane(host, "g_idx")), Dims{0, 5}, 1000));
  for (const Format format : {host.format(), Format()})
    EXPECT_TRUE(Fails(queue.Upload(host, format), "puts column 5 in group 1000"));
  const Numbers values =
      ValuesOf(Must(queue.Download(Must(queue.Upload(Twins::Of(host).device, {})))));
  for (size_t i = 0; i < values.size(); ++i) EXPECT_EQ(std::isnan(values[i]), i % 128 == 5);
}

TEST(PackedTensors, CrossTheBusPacked) {
  Random random(124);
  const Folder folder;
  const Queue& queue = TestQueue();
  const Tensor weights = Weights({16, 64}, random);
  const Tensor blocks = Must(To(weights, F("q4_0")));
  const Tensor nibbles = Must(Quantize(weights, {}, kS4, {.group_size = 32}));
  Must(Save(folder / "a.tfmt", {{"blocks", blocks}, {"nibbles", nibbles}}));
  const Archive archive = Must(Archive::Open(folder / "a.tfmt"));
  const auto expect = [&](const Tensor& packed, const std::function<Tensor()>& send) {
    driver = {};
    const Tensor sent = send();
    EXPECT_EQ(driver.bytes_written, packed.layout().size_bytes());
    const Tensor back = Must(queue.Download(sent, {}, kF32));
    EXPECT_EQ(driver.bytes_read, sent.layout().size_bytes());
    EXPECT_TRUE(SameBuffer(back, Must(To(packed, {}, kF32))));
  };
  for (const Tensor& packed : {blocks, nibbles}) {
    expect(packed, [&] { return Must(queue.Upload(packed, packed.format())); });
    expect(packed, [&] { return Must(queue.Upload(packed, {}, kF32)); });
  }
  expect(blocks, [&] { return Must(queue.Upload(weights, blocks.format())); });
  expect(blocks, [&] { return Must(queue.Load(archive, "blocks")).tensor; });
  expect(blocks, [&] { return Must(queue.Load(archive, "blocks", Format())).tensor; });
  expect(nibbles, [&] { return Must(queue.Load(archive, "nibbles")).tensor; });
  const Tensor rows = Must(Slice(blocks, 0, 8, {}));
  expect(rows, [&] { return Must(queue.Upload(rows, {})); });
}

void ExpectRepacksAsTheCpu(const Queue& queue, Format from, Format to, DimSpan shape,
                           Random& random) {
  SCOPED_TRACE(Cat(from.name(), " to ", to.name(), " ", shape));
  const Tensor host = RandomlyEncoded(from, shape, random);
  const Tensor source = Must(queue.Upload(host, from));
  driver = {};
  const Tensor repacked = Must(queue.Upload(source, to));
  EXPECT_EQ(driver.bytes_read + driver.bytes_written, 0);
  const Tensor actual = Must(queue.Download(repacked, to));
  const Tensor expected = Must(To(host, to));
  for (const std::string& field : Must(DescribeEncoding(to)).fields)
    EXPECT_EQ(BitsOf(Must(GetField(actual, field))), BitsOf(Must(GetField(expected, field))));
}

TEST(Repacking, StaysOnTheDeviceAndGivesTheFieldsOfTheCpu) {
  Random random(125);
  ExpectRepacksAsTheCpu(GpuQueue(), F("q4_0"), F("q4_0_8x8"), {2, 16, 96}, random);
  // A user's encoding with padding, a column-major plane and finer cells than its source.
  const Format mine = InternFormat(Must(
      NewEncodedFormat("mine", {},
                       "plane codes u16 column_major; tile 3x4 6; field q s4 @0 n(3:4) k(4:12);"
                       "plane scales u8; tile 1x16 3; field d f16 @3; code q; scale d; pad")));
  ExpectRepacksAsTheCpu(TestQueue(), F("q4_0"), mine, {2, 5, 64}, random);
  // Tiles that lie by columns, and inverted bits.
  const Format down = InternFormat(Must(
      NewEncodedFormat("down", {},
                       "plane a u8 by_columns; tile 1x32 2; field d f16 @0 xor 32768; tile 2x32 32;"
                       "field q u4 @0 n(2:4) k(32:8) xor 5; code q; zero 8; scale d")));
  ExpectRepacksAsTheCpu(TestQueue(), F("q4_0"), down, {2, 6, 96}, random);
  ExpectRepacksAsTheCpu(TestQueue(), down, F("q4_0"), {6, 96}, random);
  if (Trials(1) == 1) return;
  // Each encoding is a source once and a destination once, if another has the same fields.
  const std::vector<Format> all = EncodingsToTry();
  int pairs = 0;
  for (const Format a : all) {
    for (const bool forwards : {true, false}) {
      std::vector<Format> others = all;
      std::erase_if(others, [&](Format b) {
        return a == b || EncodingOf(a)->flat != EncodingOf(b)->flat ||
               !MovedOrigins(*EncodingOf(forwards ? a : b), *EncodingOf(forwards ? b : a));
      });
      const Format b = others.empty() ? a : random.Pick(others);
      const Extents ours = EncodingOf(a)->unit;
      const Extents theirs = EncodingOf(b)->unit;
      const Dims shape = {std::lcm(ours.rows, theirs.rows) * random.Between(1, 2),
                          std::lcm(ours.columns, theirs.columns) * random.Between(2, 3)};
      ExpectRepacksAsTheCpu(EitherQueue(random), forwards ? a : b, forwards ? b : a, shape, random);
      pairs += a == b ? 0 : 1;
    }
  }
  EXPECT_GT(pairs, 40);
}

TEST(EncodedDestinations, TakeWhatTheHostTakesAndRefuseTheRest) {
  Random random(126);
  const Queue& queue = TestQueue();
  const Tensor weights = Weights({8, 256}, random);
  const Tensor host = Must(To(weights, F("q4_0")));
  const Tensor device = Must(queue.Upload(host, host.format()));
  const auto fetched = [&](const Tensor& own) { return Must(queue.Download(own, own.format())); };
  EXPECT_TRUE(
      SameEncodedValues(fetched(Must(queue.Upload(device, F("mlx(group_size=32)")))), host));
  EXPECT_TRUE(Fails(queue.Upload(device, F("q3_k")), "cannot convert"));

  Must(queue.Evaluate(Must(queue.Upload(weights, {})) * 2, device));
  Must(Evaluate(weights * 2, host));
  EXPECT_EQ(BytesOf(fetched(device)), BytesOf(host));

  // Rows that overlap, then some blocks of each row, and then a part of a block.
  const auto rows = [](const Tensor& own, int64_t first) {
    return Must(Slice(own, 0, first, first + 6));
  };
  const auto columns = [](const Tensor& own, int64_t end) { return Must(Slice(own, 1, 32, end)); };
  Must(queue.Reorder(rows(device, 0), rows(device, 2)));
  Must(Reorder(rows(host, 0), rows(host, 2)));
  Must(queue.Reorder(columns(weights, 96), columns(device, 96)));
  Must(Reorder(columns(weights, 96), columns(host, 96)));
  EXPECT_FALSE(queue.Reorder(columns(weights, 40), columns(device, 40)).ok());
  EXPECT_EQ(BytesOf(fetched(device)), BytesOf(host));
}

TEST(EncodedDestinations, KeepTheFieldsThatTheirFormulaDoesNotUse) {
  Random random(128);
  const Queue& queue = TestQueue();
  const Tensor weights = Weights({8, 64}, random);
  const Tensor floats = Must(queue.Upload(weights, {}));
  const Tensor host = Must(To(weights, F("int4_panel")));
  const auto bytes = [&](const Tensor& own) {
    return BytesOf(Must(queue.Download(own, own.format())));
  };
  EXPECT_EQ(bytes(Must(queue.Upload(floats, host.format()))), BytesOf(host));
  Must(SetField(host, "bias", Iota(L(kF32, {8, 1}), 1)));
  const Tensor device = Must(queue.Upload(host, host.format()));
  for (const Tensor& source : {weights, floats}) {
    Must(queue.Reorder(source, device));
    EXPECT_EQ(bytes(device), BytesOf(host));
  }
}

TEST(QuantizedTensors, AreReadAndWrittenAsOnTheHost) {
  Random random(127);
  for (int trial = 0; trial < Trials(3) && !HasFailure(); ++trial) {
    const Queue& queue = EitherQueue(random);
    const Tensor weights = Weights({random.Pick({5, 40}), random.Pick({50, 64})}, random);
    const auto quantized = [&] {
      const DType dtype = random.Pick({kS8, kU8, kS4, kU4, kF8E4M3, kS16});
      QuantizeOptions options = {.axis = random.Between(0, 1),
                                 .scale_dtype = random.Pick({kF32, kF16})};
      if (random.OneIn(2)) options.group_size = random.Pick({3, 32});
      if (!IsFloat(dtype) && random.OneIn(2)) options.scale = ScaleRule::kAsymmetric;
      return Must(Quantize(weights, F(random.Pick({"ab", "ba", "aB8b"})), dtype, options));
    };
    const Tensor a = quantized();
    const Tensor b = quantized();
    SCOPED_TRACE(Cat(a.layout().ToString(), " -> ", b.layout().ToString()));
    Tensor source = Must(queue.Upload(a, a.format()));
    if (trial % 2 == 0) {
      Quantization resident = *a.quantization();
      resident.scales = Must(queue.Upload(resident.scales, {}));
      source = Must(source.WithQuantization(resident));
      EXPECT_TRUE(Must(AllEqual(Must(queue.Download(source)), a)));
    }
    const Tensor out = Must(queue.Upload(b, b.format()));
    const auto part = [](const Tensor& own) { return Must(Slice(own, 1, 7, {})); };
    ExpectDecodesAsTheCpu(queue, part(a), part(source));
    Must(queue.Evaluate(source * 0.75, out));
    Must(Evaluate(a * 0.75, b));
    EXPECT_EQ(BitsOf(Must(queue.Download(out))), BitsOf(b));
  }
}

}  // namespace
}  // namespace tfmt::opencl
