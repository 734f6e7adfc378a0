#include <omp.h>

#include "interop/onednn/support.h"
#include "support/random.h"

namespace tfmt::onednn {
namespace {

using Kind = Problem::Kind;

testing::AssertionResult IsJit(const dnnl::primitive_desc& primitive) {
  const std::string name = primitive.impl_info_str();
  return testing::AssertionResult(name.find("ref") == std::string::npos) << name;
}

// Small even numbers, whose products add exactly, also where oneDNN halves s8 weights.
Tensor SmallNumbers(Random& random, DType dtype, DimSpan shape) {
  Numbers values(L(dtype, shape).element_count());
  for (double& value : values) value = static_cast<double>(2 * random.Between(-4, 4));
  return Make(L(dtype, shape), values);
}

Numbers RunPrimitive(const dnnl::primitive_desc& primitive, const Tensor& source,
                     const dnnl::memory& weights) {
  const dnnl::memory in(primitive.src_desc(0), CpuEngine());
  const dnnl::memory out(primitive.dst_desc(0), CpuEngine());
  Must(Reorder(source, Must(FromMemory(in))));
  dnnl::stream stream(CpuEngine());
  dnnl::primitive(primitive).execute(
      stream, {{DNNL_ARG_SRC, in}, {DNNL_ARG_WEIGHTS, weights}, {DNNL_ARG_DST, out}});
  stream.wait();
  return ValuesOf(Must(FromMemory(out)));
}

// A convolution with no padding and stride 1, as a sum of products of views.
Numbers Convolved(const Tensor& source, const Tensor& weights, int64_t groups) {
  const DimSpan in = source.shape();
  const DimSpan w = weights.shape();
  const Tensor x = Must(Reshape(source, {in[0], groups, 1, w[1], in[2], in[3]}));
  const Tensor k = Must(Reshape(weights, {1, groups, w[0] / groups, w[1], w[2], w[3]}));
  Expr sum = 0.0;
  for (int64_t h = 0; h < w[2]; ++h) {
    for (int64_t c = 0; c < w[3]; ++c) {
      const auto window = [&](const Tensor& tensor, int64_t height, int64_t width) {
        return Cast(Must(Slice(Must(Slice(tensor, 4, h, h + height)), 5, c, c + width)), kF32);
      };
      sum = sum + window(x, in[2] - w[2] + 1, in[3] - w[3] + 1) * window(k, 1, 1);
    }
  }
  return ValuesOf(Must(Sum(sum, {{{3}}})));
}

Archive Packed(const Folder& folder, const Tensor& weights, const Desc& wanted) {
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "w.tfmt"));
  Must(AddWeights(writer, "w", weights, wanted));
  Must(writer.Commit());
  return Must(Archive::Open(folder / "w.tfmt"));
}

TEST(Weights, PortableLayoutsKeepAJitKernelOnUnseenProblems) {
  const int threads_before = omp_get_max_threads();
  for (const Dims& shape : {Dims{64, 3, 7, 7},
                            {64, 64, 3, 3},
                            {256, 64, 1, 1},
                            {20, 36, 5, 5},
                            {1000, 512},
                            {10, 84}}) {
    const Kind kind = shape.size() == 4 ? Kind::kConvolution : Kind::kInnerProduct;
    const Layout layout = Must(PortableLayout(kind, kF32, shape));
    EXPECT_TRUE(kind != Kind::kConvolution || !layout.is_plain()) << layout.ToString();
    for (const int threads : {1, 2, 7, 64}) {
      omp_set_num_threads(threads);
      for (const int64_t size : {9, 28, 113}) {
        const Problem problem = {kind,   size % 5 + 1,   {},
                                 {size}, {size % 2 + 1}, {shape.back() / 2}};
        EXPECT_TRUE(IsJit(Must(PrimitiveFor(problem, layout, CpuEngine())))) << layout.ToString();
      }
    }
  }
  omp_set_num_threads(threads_before);
}

TEST(Weights, AConvolutionRunsOnTheMappedFile) {
  Random random(23);
  const Folder folder;
  for (const auto& [shape, groups] : {std::pair<Dims, int64_t>{{20, 12, 3, 3}, 1},
                                      {{32, 16, 3, 3}, 2},
                                      {{20, 1, 3, 3}, 20},
                                      {{18, 5, 3, 3}, 3}}) {
    const Tensor weights = SmallNumbers(random, kF32, shape);
    const Tensor source = SmallNumbers(random, kF32, {2, shape[1] * groups, 9, 9});
    const Problem problem = {.batch = 2, .size = {9}, .groups = groups};
    const auto convolution = Must(AskForWeights(problem, kF32, shape, CpuEngine()));
    EXPECT_TRUE(IsJit(convolution));
    const Archive archive = Packed(folder, weights, convolution.weights_desc(0));
    const Memory mapped =
        Must(GetWeights(archive, "w", convolution.weights_desc(0), CpuEngine(), Copying::kNever));
    EXPECT_FALSE(mapped.storage.writable);
    EXPECT_EQ(RunPrimitive(convolution, source, mapped.memory), Convolved(source, weights, groups));
    EXPECT_EQ(ValuesOf(Must(archive.Get("w"))), ValuesOf(weights));
  }
}

TEST(Weights, MatMulsAndInnerProductsRunOnWhatTheyAskFor) {
  Random random(24);
  const Folder folder;
  const Tensor weights = SmallNumbers(random, kF32, {70, 130});
  for (const Kind kind : {Kind::kMatMul, Kind::kInnerProduct}) {
    const Tensor right = kind == Kind::kMatMul ? weights : Must(Permute(weights, {1, 0}));
    const Tensor left = SmallNumbers(random, kF32, {64, right.shape()[0]});
    const auto product = Must(AskForWeights({kind, 64}, kF32, weights.shape(), CpuEngine()));
    EXPECT_TRUE(IsJit(product));
    Must(Save(folder / "w.safetensors", {{"w", weights}}));
    const Memory loaded = Must(GetWeights(Must(Archive::Open(folder / "w.safetensors")), "w",
                                          product.weights_desc(0), CpuEngine()));
    EXPECT_EQ(RunPrimitive(product, left, loaded.memory),
              ValuesOf(Must(Sum(Must(Unsqueeze(left, 2)) * right, {{{1}}}))));
  }
}

TEST(Weights, AnS8ConvolutionRunsOnCompensatedWeightsFromAnArchive) {
  Random random(25);
  const Folder folder;
  const Tensor weights = SmallNumbers(random, kS8, {32, 20, 3, 3});
  const Tensor source = SmallNumbers(random, kS8, {1, 20, 10, 10});
  const auto convolution =
      Must(AskForWeights({.source_dtype = kS8, .size = {10}}, kS8, weights.shape(), CpuEngine()));
  EXPECT_TRUE(IsJit(convolution));
  const Desc wanted = convolution.weights_desc(0);
  const Archive archive = Packed(folder, weights, wanted);
  const Memory mapped = Must(GetWeights(archive, "w", wanted, CpuEngine(), Copying::kNever));
  EXPECT_EQ(RunPrimitive(convolution, source, mapped.memory), Convolved(source, weights, 1));
  // CPUs that multiply s8 by s8 need no compensation.
  if (FromDesc(wanted).ok()) return;
  EXPECT_TRUE(Fails(FromDesc(wanted), "compensation"));
  EXPECT_TRUE(Must(archive.Describe("w")).opaque_keys.at(0).starts_with(Platform()));

  // Bytes from another platform are never used.
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "other.tfmt"));
  Must(writer.Add("w", weights));
  Must(writer.AddOpaque("w", "oneDNN 1.0.0 on avx",
                        Filled(L(kU8, {mapped.storage.size_bytes}), 1).storage()));
  Must(writer.Commit());
  const Archive other = Must(Archive::Open(folder / "other.tfmt"));
  EXPECT_TRUE(Fails(GetWeights(other, "w", wanted, CpuEngine(), Copying::kNever), "opaque"));
  const Memory repacked = Must(GetWeights(other, "w", wanted, CpuEngine()));
  EXPECT_TRUE(repacked.copied);
  EXPECT_EQ(BytesOf(repacked.storage), BytesOf(mapped.storage));
}

dnnl::lstm_forward::primitive_desc Int8Lstm(const dnnl::memory::dims& weights) {
  using Tag = dnnl::memory::format_tag;
  const Desc steps({3, 2, weights[2]}, DataType::u8, Tag::tnc);
  const Desc any(weights, DataType::s8, Tag::any);
  const Desc bias({1, 1, 4, weights[4]}, DataType::f32, Tag::ldgo);
  const auto inference = dnnl::prop_kind::forward_inference;
  const auto forward = dnnl::rnn_direction::unidirectional_left2right;
  dnnl::primitive_attr attributes;
  attributes.set_rnn_data_qparams(64, 128);
  attributes.set_rnn_weights_qparams(0, {32});
#if DNNL_VERSION_MAJOR >= 3
  return {CpuEngine(), inference, forward, steps, {}, {},        any,
          any,         bias,      steps,   {},    {}, attributes};
#else
  return {
      {inference, forward, steps, {}, {}, any, any, bias, steps, {}, {}}, attributes, CpuEngine()};
#endif
}

TEST(Weights, AnInt8LstmRunsOnOpaqueWeightsFromAnArchive) {
  Random random(26);
  const Folder folder;
  const Tensor weights = SmallNumbers(random, kS8, {1, 1, 16, 4, 16});
  const auto lstm = Int8Lstm({weights.shape().begin(), weights.shape().end()});
  const Tensor source = random.Over(L(kU8, {3, 2, 16}));
  const Tensor bias = Filled(L(kF32, {1, 1, 4, 16}), 0);
  const auto wrap = [](const Tensor& tensor) { return Must(ToMemory(tensor, CpuEngine())).memory; };
  const auto run = [&](const auto& load) {
    const Memory layer = load(lstm.weights_layer_desc());
    const Memory recurrent = load(lstm.weights_iter_desc());
    const Tensor out = Filled(source.layout(), 0);
    dnnl::stream stream(CpuEngine());
    dnnl::lstm_forward(lstm).execute(stream, {{DNNL_ARG_SRC_LAYER, wrap(source)},
                                              {DNNL_ARG_WEIGHTS_LAYER, layer.memory},
                                              {DNNL_ARG_WEIGHTS_ITER, recurrent.memory},
                                              {DNNL_ARG_BIAS, wrap(bias)},
                                              {DNNL_ARG_DST_LAYER, wrap(out)}});
    stream.wait();
    return ValuesOf(out);
  };
  const Numbers expected = run([&](const Desc& wanted) {
    const dnnl::memory packed(wanted, CpuEngine());
    RunReorder(wrap(weights), packed);
    return Memory{packed, {}};
  });
  EXPECT_NE(expected, Numbers(expected.size(), expected[0]));
  EXPECT_EQ(expected, run([&](const Desc& wanted) {
              return Must(GetWeights(Packed(folder, weights, wanted), "w", wanted, CpuEngine(),
                                     Copying::kNever));
            }));
}

TEST(Weights, ProblemsThatMakeNoSenseAreNamed) {
  const auto ask = [](const Problem& problem, DimSpan shape) {
    return AskForWeights(problem, kF32, shape, CpuEngine());
  };
  EXPECT_TRUE(Fails(ask({.size = {2}}, {8, 8, 3, 3}), "larger than the input"));
  EXPECT_TRUE(Fails(ask({.size = {9, 9, 9}}, {8, 8, 3, 3}), "1 or 2 numbers"));
  EXPECT_TRUE(Fails(ask({.size = {9}, .groups = 3}, {8, 8, 3, 3}), "3 groups"));
  EXPECT_TRUE(Fails(ask({.size = {9}}, {8}), "rank 3 to 5"));
  EXPECT_TRUE(Fails(SetIsa("avx3"), "did you mean"));
}

TEST(Weights, RefusesWishesThatLoseTheValues) {
  const Folder folder;
  Must(Save(folder / "w.tfmt", {{"w", Iota(L(kF32, {4, 6}))}}));
  const Archive archive = Must(Archive::Open(folder / "w.tfmt"));
  const auto get = [&](dnnl::memory::data_type type, dnnl::memory::format_tag tag) {
    return GetWeights(archive, "w", Desc({4, 6}, type, tag), CpuEngine());
  };
  EXPECT_TRUE(Fails(get(dnnl::memory::data_type::s8, dnnl::memory::format_tag::ba), "no scale"));
  EXPECT_TRUE(Fails(get(dnnl::memory::data_type::f32, dnnl::memory::format_tag::any), "'any'"));
}

}  // namespace
}  // namespace tfmt::onednn
