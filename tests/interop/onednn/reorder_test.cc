// Our layouts and reorders against oneDNN's.

#include <cmath>

#include "formats/tag.h"
#include "interop/onednn/support.h"
#include "support/random.h"

namespace tfmt::onednn {
namespace {

using Sizes = dnnl::memory::dims;

Sizes ShapeFor(const Tag& tag, bool tails, Random& random) {
  Sizes shape(tag.rank(), 1);
  int64_t elements = 1;
  for (const Block& block : tag.blocks) elements *= block.size, shape[block.axis] *= block.size;
  for (const int axis : random.Permutation(tag.rank())) {
    const int64_t block = shape[axis];
    const int64_t blocks = elements > 20'000 ? 1 : block > 1 ? 2 : random.Between(2, 3);
    elements *= blocks;
    shape[axis] = blocks * block - (tails && block > 1 ? random.Between(1, block - 1) : 0);
  }
  return shape;
}

TEST(OneDnn, GivesTheSameBytesForEveryTag) {
  // oneDNN 3 defines the first two with O outside I, against their names. We follow the names.
  const std::vector<std::string> misnamed = {"aCBde2c8b16c2b", "aCBdef2c8b16c2b"};
  Random random(20);
  int compared = 0;
  for (const auto& [name, value] : EnumeratedTags()) {
    SCOPED_TRACE(name);
    const Format format = F(name);
    for (const bool tails : {false, true}) {
      const Sizes shape = ShapeFor(Must(ParseTag(name)), tails, random);
      const auto [dtype, type] = DataTypes()[random.Pick({0, 0, 3, 4})];
      const Desc desc(shape, type, value, true);
      if (desc.is_zero()) continue;
      const Layout layout = Must(Layout::Create(dtype, shape, format));
      if (std::count(misnamed.begin(), misnamed.end(), name) > 0 &&
          !Must(FromDesc(desc)).SameStructure(layout)) {
        continue;
      }
      ASSERT_EQ(desc.get_size(), static_cast<size_t>(layout.size_bytes()));
      const Tensor source = Filled(L(dtype, shape), 0);
      const Tensor noise = random.Over(L(dtype == kS8 ? kS8 : kS16, shape));
      Must(Reorder(noise, source));
      const Tensor theirs = Filled(layout, 0xFF);
      const Tensor ours = Filled(layout, 0xFF);
      RunReorder(Must(ToMemory(source, CpuEngine())).memory,
                 dnnl::memory(desc, CpuEngine(), theirs.data()));
      Must(Reorder(source, ours));
      EXPECT_TRUE(SameBuffer(ours, theirs));
      const Tensor back = Filled(source.layout(), 0xFF);
      Must(Reorder(theirs, back));
      EXPECT_TRUE(SameBuffer(back, source));
      EXPECT_TRUE(Must(FromDesc(desc)).SameStructure(layout));
      EXPECT_TRUE(Must(ToDesc(layout)) == desc);
      ++compared;
    }
  }
  EXPECT_GT(compared, 900);
}

TEST(OneDnn, ReadsWhateverItAcceptsFromUs) {
  Random random(21);
  int accepted = 0;
  for (int trial = 0; trial < 1000 && !HasFailure(); ++trial) {
    const Tensor tensor = random.AnyTensor(random.Pick({kU8, kS8}), random.Shape(500));
    SCOPED_TRACE(tensor.layout().ToString());
    const absl::StatusOr<Memory> memory = ToMemory(tensor, CpuEngine());
    if (!memory.ok()) {
      EXPECT_TRUE(Fails(memory, "oneDNN"));
      continue;
    }
    ++accepted;
    const Tensor plain = Filled(L(tensor.dtype(), tensor.shape()), 0);
    RunReorder(memory->memory, Must(ToMemory(plain, CpuEngine())).memory);
    EXPECT_EQ(BitsOf(plain), BitsOf(tensor));
    EXPECT_EQ(BitsOf(Must(FromMemory(memory->memory))), BitsOf(tensor));
    if (!memory->copied && tensor.layout().element_count() > 0) {
      EXPECT_EQ(memory->memory.get_data_handle(), tensor.data());
    }
  }
  EXPECT_GT(accepted, 500);
}

TEST(OneDnn, RefusesByNameWhatItCannotExpress) {
  EXPECT_TRUE(Fails(ToDesc(Must(Layout::Create(kF32, {3}, {}, {-1}))), "negative stride"));
  EXPECT_TRUE(Fails(ToDesc(L(kF32, {})), "rank 0"));
  EXPECT_TRUE(Fails(ToDesc(L(kF32, Dims(13, 1))), "rank 13"));
  EXPECT_TRUE(Fails(ToDesc(L(kU16, {2})), "no dtype u16"));
  EXPECT_TRUE(Fails(FromDesc(Desc({2}, DataType::f32, dnnl::memory::format_tag::any)), "'any'"));
  const Tensor view = Must(Slice(Iota(L(kF32, {1, 32, 2, 2}, "nChw16c")), 1, 0, 17));
  EXPECT_TRUE(Must(ToMemory(view, CpuEngine())).copied);
  EXPECT_TRUE(Fails(ToMemory(view, CpuEngine(), Copying::kNever), "needs a copy"));
}

TEST(OneDnn, KeepsItsMemoryAliveUnderATensor) {
  const Desc desc({2, 17, 5, 3}, DataType::f32, dnnl::memory::format_tag::nChw16c);
  const Tensor tensor = Must(FromMemory(dnnl::memory(desc, CpuEngine())));
  EXPECT_EQ(tensor.layout(), L(kF32, {2, 17, 5, 3}, "nChw16c"));
  Must(Fill(tensor, 2));
  EXPECT_EQ(ValuesOf(tensor), Numbers(510, 2));
}

// real = scale * (stored - zero_point), by oneDNN. `quantized` is `from` or `to`.
void QuantizedReorder(const Tensor& from, const Tensor& to, const Tensor& quantized, int mask) {
  const bool quantizing = &quantized == &to;
  const int side = quantizing ? DNNL_ARG_DST : DNNL_ARG_SRC;
  const Quantization& q = *quantized.quantization();
  const auto wrap = [](const Tensor& tensor) { return Must(ToMemory(tensor, CpuEngine())).memory; };
  std::unordered_map<int, dnnl::memory> arguments = {{DNNL_ARG_FROM, wrap(from)},
                                                     {DNNL_ARG_TO, wrap(to)}};
  dnnl::primitive_attr attributes;
#if DNNL_VERSION_MAJOR >= 3
  attributes.set_scales_mask(side, mask);
  arguments[DNNL_ARG_ATTR_SCALES | side] = wrap(Must(Reshape(q.scales, {-1})));
  if (q.zero_points) {
    attributes.set_zero_points_mask(side, 0);
    arguments[DNNL_ARG_ATTR_ZERO_POINTS | side] = wrap(Must(Reshape(*q.zero_points, {-1})));
  }
#else
  std::vector<float> scales;
  for (const double scale : ValuesOf(q.scales)) {
    scales.push_back(static_cast<float>(quantizing ? 1 / scale : scale));
  }
  attributes.set_output_scales(mask, scales);
  if (q.zero_points)
    attributes.set_zero_points(side, 0, {static_cast<int>(ValuesOf(*q.zero_points)[0])});
#endif
  dnnl::stream stream(CpuEngine());
  dnnl::reorder(wrap(from), wrap(to), attributes).execute(stream, arguments);
  stream.wait();
}

TEST(OneDnn, QuantizesAsWeDoButForTies) {
  Random random(22);
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    const Dims shape = {random.Between(1, 3), random.Between(2, 40), 5, random.Between(1, 9)};
    const auto layout = [&](DType dtype) {
      return L(dtype, shape, random.Pick({"nchw", "nhwc", "nChw8c", "nChw16c"}));
    };
    const Tensor real = Filled(layout(kF32), 0);
    Must(Evaluate(Cast(random.Over(L(kS16, shape)), kF32) / 1024, real));
    const bool per_axis = trial % 2 == 0;
    const Tensor scales = Must(Evaluate(Iota(L(kF32, {shape[1]}), 3) / 40));
    const Quantization q = Must(per_axis ? Quantization::PerAxis(4, 1, scales)
                                         : Quantization::PerTensor(0.2F, trial % 4 == 1 ? 0 : 11));
    const Tensor ours = Must(Filled(layout(random.Pick({kS8, kU8})), 0).WithQuantization(q));
    const Tensor theirs = Clone(ours);
    Must(Reorder(real, ours));
    QuantizedReorder(real, theirs, theirs, per_axis ? 2 : 0);
    const Numbers steps = ValuesOf(Must(Evaluate(real / ours.quantization()->scales)));
    const Numbers a = ValuesOf(ours);
    const Numbers b = ValuesOf(theirs);
    for (size_t i = 0; i < a.size(); ++i) {
      const bool tie = std::abs(std::abs(steps[i] - std::rint(steps[i])) - 0.5) < 1e-3;
      ASSERT_NEAR(a[i], b[i], tie ? 1 : 0) << trial;
    }
    QuantizedReorder(ours, real, ours, per_axis ? 2 : 0);
    EXPECT_TRUE(Must(AllClose(real, ours, {1e-6, 1e-6})));
  }
}

}  // namespace
}  // namespace tfmt::onednn
