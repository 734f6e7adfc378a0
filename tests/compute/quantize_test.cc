#include <cfloat>
#include <cmath>

#include "cpu/plan/tuning.h"
#include "layout/axis_map.h"
#include "support/random.h"

namespace tfmt {
namespace {

// Parameters of a random granularity, in any format.
Tensor WithRandomQuantization(Random& random, const Tensor& tensor) {
  Dims shape = tensor.layout().map().shape;
  std::optional<Groups> groups;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (!groups && random.OneIn(3)) {
      groups = {axis, random.Pick({2, 3, 8, 32})};
      shape[axis] = (shape[axis] + groups->size - 1) / groups->size;
    } else if (random.OneIn(2)) {
      shape[axis] = 1;
    }
  }
  const auto parameters = [&](DType dtype, double unit) {
    Tensor result = random.AnyTensor(dtype, shape);
    reference::ForEachElement({result.layout()}, [&](const int64_t* at) {
      const Real value = static_cast<Real>(random.Between(1, 7)) * unit;
      reference::StoreBits(result, at[0], reference::Encode(dtype, value));
    });
    const IndexMap& map = result.layout().map();
    const bool stepped = groups && std::abs(map.windows[groups->axis].step) > 1;
    return stepped ? Must(To(result, Format())) : result;
  };
  Quantization quantization = {parameters(random.Pick({kF32, kF16}), 0.13), {}, groups};
  if (!IsFloat(tensor.dtype()) && random.OneIn(2)) {
    quantization.zero_points = parameters(random.Pick({kS32, kU8, kU4}), 1);
  }
  return Must(tensor.WithQuantization(quantization));
}

// The scale and the zero point of one element.
std::pair<float, float> ParametersAt(const Tensor& tensor, Dims index) {
  const Quantization& q = *tensor.quantization();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (q.groups && q.groups->axis == axis) index[axis] /= q.groups->size;
    if (q.scales.shape()[axis] == 1) index[axis] = 0;
  }
  const auto at = [&](const Tensor& part) {
    const uint64_t bits = reference::LoadBits(part, Must(part.layout().OffsetOf(index)));
    return static_cast<float>(reference::Decode(part.dtype(), bits));
  };
  return {at(q.scales), q.zero_points ? at(*q.zero_points) : 0};
}

TEST(Quantize, FusedIntoReorderAgreesWithTheFormulas) {
  ForEachTrial(400, [](Random& random) {
    const Dims shape = random.Shape(1000);
    const auto any = [&](bool quantized) {
      if (!quantized) return random.AnyTensor(random.Pick({kF32, kBF16, kF16}), shape);
      const DType dtype = random.Pick({kS8, kU8, kS4, kU4, kS16, kF8E4M3});
      return WithRandomQuantization(random, random.AnyTensor(dtype, shape));
    };
    const Tensor source = any(random.OneIn(2));
    const Tensor out = any(source.quantization() == nullptr || random.OneIn(2));
    const Tensor expected = Clone(out);
    reference::Clear(expected);
    Dims index(shape.size());
    reference::ForEachElement({source.layout(), out.layout()}, [&](const int64_t* at) {
      auto value =
          static_cast<float>(reference::Decode(source.dtype(), reference::LoadBits(source, at[0])));
      if (source.quantization() != nullptr) {
        const auto [scale, zero_point] = ParametersAt(source, index);
        value = scale * (value - zero_point);
      }
      if (out.quantization() != nullptr) {
        const auto [scale, zero_point] = ParametersAt(out, index);
        value = IsFloat(out.dtype()) ? value / scale : std::rint(value / scale) + zero_point;
      }
      reference::StoreBits(expected, at[1], reference::Encode(out.dtype(), value));
      NextIndex(index, shape);
    });
    Must(Reorder(source, out));
    EXPECT_TRUE(SameBuffer(out, expected))
        << source.layout().ToString() << " -> " << out.layout().ToString();
  });
}

TEST(Quantize, ChoosesScalesThatLoseAtMostHalfAStep) {
  Random random(9);
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    const Tensor source = random.AnyTensor(kF32, random.Shape(300));
    reference::ForEachElement({source.layout()}, [&](const int64_t* at) {
      const Real value = static_cast<Real>(random.Between(-300, 1000)) / 77;
      reference::StoreBits(source, at[0], reference::Encode(kF32, value));
    });
    QuantizeOptions options = {.scale = static_cast<ScaleRule>(random.Between(0, 2))};
    if (source.rank() > 0 && !random.OneIn(3)) options.axis = random.Between(0, source.rank() - 1);
    if (options.axis && random.OneIn(2)) options.group_size = random.Between(1, 20);
    const DType dtype = random.Pick({kS8, kU8, kS4, kU4});
    const Tensor q =
        Must(Quantize(source, random.Contiguous(dtype, source.shape()).format(), dtype, options));
    const Numbers before = ValuesOf(source);
    const Numbers after = ValuesOf(Must(To(q, {}, kF32)));
    Dims index(source.rank());
    for (size_t i = 0; i < before.size(); ++i, NextIndex(index, source.shape())) {
      const float scale = ParametersAt(q, index).first;
      ASSERT_NEAR(after[i], before[i], scale * 0.501) << trial;
      ASSERT_TRUE(before[i] == 0 || scale <= 2 * 13.0 / (BitWidth(dtype) == 8 ? 127 : 7));
      if (int exponent = 0; options.scale == ScaleRule::kPowerOfTwo) {
        ASSERT_EQ(std::frexp(scale, &exponent), 0.5F);
      }
    }
  }
  EXPECT_TRUE(Fails(Quantize(Make(L(kF32, {2}), {1, NAN}), {}, kS8), "NaN"));
}

// Small tiles cut the source into slabs, of which the last may be short.
TEST(Quantize, GivesTheSameResultInSlabsAsInOnePiece) {
  const Tuning usual = CurrentTuning();
  ForEachTrial(100, [&](Random& random) {
    const Dims shape = {random.Between(1, 70), random.Pick({7, 32, 96, 200})};
    Numbers values(shape[0] * shape[1]);
    for (double& value : values) value = static_cast<double>(random.Between(-999, 999)) / 64;
    const Tensor source = Make(
        L(random.Pick({kF32, kBF16, kF16}), shape, random.Pick({"ab", "ab", "AB4a8b"})), values);
    QuantizeOptions options = {.axis = random.Between(0, 1),
                               .scale = static_cast<ScaleRule>(random.Between(0, 2))};
    if (!random.OneIn(3)) options.group_size = random.Pick({3, 8, 32});
    const DType dtype = random.Pick({kS8, kU8, kS4, kU4});
    const Format format = F(random.Pick({"ab", "ba", "AB8b16a"}));
    const Tensor in_slabs = Must(Quantize(source, format, dtype, options));
    CurrentTuning() = usual;
    const Quantization chosen = Must(ChooseQuantization(source, dtype, options));
    const Tensor whole = Must(Must(Tensor::Zeros(in_slabs.layout())).WithQuantization(chosen));
    Must(Reorder(source, whole));
    EXPECT_EQ(ValuesOf(in_slabs.quantization()->scales), ValuesOf(chosen.scales));
    EXPECT_TRUE(SameBuffer(in_slabs, whole));
  });
}

TEST(Quantize, TheEndsOfTheRangeStayFinite) {
  for (const double end : {-FLT_MAX, FLT_MAX, FLT_TRUE_MIN, -FLT_MIN}) {
    for (const double other : {0.0, -end}) {
      for (const DType dtype : {kS8, kU8, kS4, kU4}) {
        for (const int rule : {0, 1, 2}) {
          const Tensor q = Must(Quantize(Make(L(kF32, {2}), {other, end}), {}, dtype,
                                         {.scale = static_cast<ScaleRule>(rule)}));
          const Numbers values = ValuesOf(Must(To(q, {}, kF32)));
          EXPECT_TRUE(std::isfinite(values[0]) && std::isfinite(values[1])) << rule << " " << end;
          EXPECT_NEAR(values[1], end, std::max<double>(std::abs(end) / 2, FLT_MIN)) << rule;
        }
      }
    }
  }
}

TEST(Quantize, GroupsInputChannelsByDefault) {
  const auto scales = [](DimSpan shape) {
    return Must(ChooseQuantization(Iota(L(kF32, Dims(shape.begin(), shape.end()))), kS8,
                                   {.group_size = 4}))
        .scales.layout()
        .element_count();
  };
  EXPECT_EQ(scales({2, 8, 3, 3}), 2 * 2 * 3 * 3);
  EXPECT_EQ(scales({9}), 3);
}

TEST(Quantize, ComputesOnRealValues) {
  const Tensor fixed =
      Must(Make(L(kS16, {3}), {-6, 1, 20}).WithQuantization(Must(Quantization::PowerOfTwo(-2))));
  EXPECT_EQ(ValuesOf(Must(Evaluate(fixed + 1))), (Numbers{-0.5, 1.25, 6}));
  EXPECT_EQ(ValuesOf(Must(Sum(fixed))), Numbers{3.75});
  EXPECT_EQ(Must(GetFlat<double>(fixed, 0)), -1.5);
  const Tensor out = Must(
      Filled(L(kU8, {3}, "A4a"), 9).WithQuantization(Must(Quantization::PerTensor(0.5F, 100))));
  Must(Evaluate(Relu(fixed), out));
  EXPECT_EQ(SlotsOf(out), (Numbers{100, 100, 110, 0}));
  EXPECT_EQ(ValuesOf(Must(To(out, F("A8a")))), ValuesOf(out));
}

TEST(Quantize, RefusesParametersThatDoNotFit) {
  const Tensor x = Iota(L(kS8, {2, 6}));
  const Tensor three = Iota(L(kF32, {3}), 1);
  EXPECT_TRUE(Fails(x.WithQuantization(Must(Quantization::PerAxis(2, 0, three))), "do not fit"));
  EXPECT_TRUE(x.WithQuantization({three, {}, Groups{1, 2}}).ok());
  EXPECT_TRUE(Fails(x.WithQuantization({three, {}, Groups{1, 4}}), "groups of 4"));
  EXPECT_TRUE(Fails(three.WithQuantization({three}), "cannot be quantized"));
  EXPECT_TRUE(Fails(Quantization::PerTensor(0), "not 0"));
}

}  // namespace
}  // namespace tfmt
