// Generated kernels against the host.

#include "device.h"

namespace tfmt::opencl {
namespace {

Twins AnyTwins(Random& random, DType dtype, DimSpan shape) {
  const int rank = static_cast<int>(shape.size());
  if (rank < 2 || BitWidth(dtype) < 8 || BitWidth(dtype) > 32 ||
      std::count(shape.begin(), shape.end(), 0) > 0 || random.OneIn(3)) {
    return Twins::Of(random.AnyTensor(dtype, shape));
  }
  const int axis = static_cast<int>(random.Between(0, rank - 1));
  const int64_t extra = random.Pick({0, 0, 1, 4});
  Dims larger(shape.begin(), shape.end());
  larger[axis] += extra;
  std::string tag = std::string("abcdefgh").substr(0, rank);
  const int64_t blocked = random.Between(0, rank - 1);
  tag += Cat(4, tag[blocked]);
  tag[blocked] = static_cast<char>(std::toupper(tag[blocked]));
  const Format format = F(Cat("image2d(pitch_bytes=64,axis=", random.Between(1, rank - 1),
                              random.OneIn(3) ? "" : ",tag=" + tag, ")"));
  const Tensor whole = Must(To(random.Over(L(dtype, larger)), format));
  return Twins::Of(Must(Slice(whole, axis, extra, {})), whole);
}

TEST(Kernels, ReorderAsTheReferenceDoes) {
  Random random(110);
  for (int trial = 0; trial < Trials(40) && !HasFailure(); ++trial) {
    const Dims shape = random.Shape(1500);
    const DType from = random.OneIn(2) ? random.AnyDType() : random.Pick({kF32, kF16, kU8});
    const Twins source = AnyTwins(random, from, shape);
    const Twins destination = AnyTwins(random, random.OneIn(2) ? from : random.AnyDType(), shape);
    SCOPED_TRACE(
        Cat(source.host.layout().ToString(), " -> ", destination.host.layout().ToString()));
    const Queue& queue = EitherQueue(random);
    Must(queue.Reorder(random.OneIn(8) ? source.host : source.device, destination.device));
    reference::Reorder(source.host, destination.host);
    EXPECT_TRUE(destination.Agree());
  }
}

TEST(Kernels, ApplyXorTerms) {
  Random random(114);
  const std::vector<XorTerm> lists[] = {{{3, 3, 0}}, {{2, 5, 2}}, {{2, 1, 5}, {1, 7, 1}}};
  const auto twins = [&](DType dtype, int list) {
    const IndexMap map = Must(L(dtype, {19, 40}, "AB8a8b").map().WithXorTerms(lists[list % 3]));
    const Tensor whole = random.Over(Must(Layout::FromMap(dtype, map, Format::Mapped(), true)));
    return Twins::Of(list < 3 ? whole : Must(Slice(whole, 1, {}, {}, -1)));
  };
  for (int trial = 0; trial < 4; ++trial) {
    const DType dtype = std::array{kU32, kU8, kU4, kU16}[trial];
    const Twins source = twins(dtype, trial);
    const Twins destination = twins(dtype, trial + 1);
    Must((trial % 2 == 0 ? GpuQueue() : TestQueue()).Reorder(source.device, destination.device));
    reference::Reorder(source.host, destination.host);
    EXPECT_TRUE(destination.Agree()) << trial;
  }
}

TEST(Kernels, ReorderAcrossManyTilesAndTheirEdges) {
  Random random(113);
  const auto formats = {"nchw", "nhwc",     "nChw16c", "nChw4c",
                        "chwn", "NChw8n8c", "nChw3c",  "image2d(layout=activation,pitch_bytes=64)"};
  for (int trial = 0; trial < Trials(6) && !HasFailure(); ++trial) {
    const Dims shape = {random.Pick({1, 2}), random.Pick({3, 32, 67, 130}), random.Pick({4, 9}),
                        random.Pick({8, 37})};
    const DType dtype = random.Pick({kF32, kF32, kF16, kU8});
    const auto twins = [&] {
      const Tensor host = Must(To(random.Over(L(dtype, shape)), F(random.Pick(formats))));
      return Twins::Of(host, host);
    };
    const Twins a = twins();
    const Twins b = twins();
    const Twins out = twins();
    SCOPED_TRACE(Cat(a.host.layout().ToString(), ", ", b.host.layout().ToString(), " -> ",
                     out.host.layout().ToString()));
    const bool adds = trial % 3 == 0;
    Must((trial % 2 == 0 ? GpuQueue() : TestQueue())
             .Evaluate(adds ? a.device + b.device : Expr(a.device), out.device));
    Must(Evaluate(adds ? a.host + b.host : Expr(a.host), out.host));
    EXPECT_TRUE(out.Agree());
  }
}

// Reading an input for a lane of padding would race with the item that writes that input.
TEST(Kernels, WorkInPlaceBesidePadding) {
  const Tensor host = Iota(L(kF32, {2, 17, 3, 5}, "nChw16c"));
  const Twins x = Twins::Of(Clone(host));
  Must(GpuQueue().Evaluate(x.device * 2 + 1, x.device));
  Must(Evaluate(host * 2 + 1, x.host));
  EXPECT_TRUE(x.Agree());
}

// With indices of 32 bits, the last row would land on the first.
TEST(Kernels, ReachOffsetsPastThirtyTwoBits) {
  const Layout far = Must(Layout::Create(kU4, {5, 24}, {}, {int64_t{1} << 30, 1}));
  if (Trials(1) == 1 || far.size_bytes() > TestQueue().device().max_allocation_bytes)
    GTEST_SKIP() << "this needs a long run, and a buffer of 2 GiB";
  Random random(114);
  const Tensor host = random.Over(L(kU4, far.shape()));
  const Tensor device = Must(GpuQueue().Allocate(far));
  Must(GpuQueue().Reorder(host, device));
  EXPECT_EQ(BitsOf(Must(GpuQueue().Download(Must(GpuQueue().Upload(device, {}))))), BitsOf(host));
}

TEST(Kernels, CastByTheRules) {
  Random random(111);
  Numbers values = {0.0,
                    -0.0,
                    0.5,
                    1.5,
                    2.5,
                    -2.5,
                    7.5,
                    127.5,
                    255.5,
                    -129,
                    448,
                    465,
                    6e4,
                    65520,
                    1e-3,
                    3e-6,
                    1e-8,
                    1e-40,
                    2147483647.5,
                    0x1p63,
                    -0x1p63,
                    0x1p64,
                    1e300,
                    INFINITY,
                    -INFINITY,
                    NAN,
                    1 + 0x1p-8,
                    1 + 0x1p-8 + 0x1p-40,
                    0x1p32 + 0x1p24 + 1};
  while (values.size() < 512)
    values.push_back(std::ldexp(static_cast<double>(random.Between(-4096, 4096)),
                                static_cast<int>(random.Between(-30, 30))));
  const Tensor real = Make(L(kF64, {512}), values);
  for (int trial = 0; trial < Trials(21); ++trial) {
    const DType to = AllDTypes()[trial % AllDTypes().size()];
    const Tensor from =
        Must(To(real, {}, trial % 2 == 0 ? random.Pick({kF32, kF64, kS64}) : random.AnyDType()));
    const Tensor cast = Must(TestQueue().Upload(Must(TestQueue().Upload(from, {})), {}, to));
    EXPECT_TRUE(SameBuffer(Must(TestQueue().Download(cast)), Must(To(from, {}, to))))
        << Cat(from.dtype(), " to ", to);
  }
}

TEST(Kernels, ComputeAsTheHostDoes) {
  using X = const Expr&;
  const std::function<Expr(X, X)> exact[] = {
      [](X a, X b) { return a + b; },
      [](X a, X b) { return a * b + a * 3; },
      [](X a, X b) { return a / b; },
      [](X a, X b) { return Where(Less(a, b), Abs(a), Cast(b, kS16) - 1); },
      [](X a, X b) { return Minimum(a, b) + Maximum(a, b) + Equal(a, b); },
      [](X a, X b) {
        return Power(Cast(a, kS8), Cast(Cast(b, kS4), kS8)) + -Cast(GreaterEqual(a, b), kS32);
      }};
  Random random(112);
  for (int trial = 0; trial < Trials(24) && !HasFailure(); ++trial) {
    const Dims shape = random.Shape(800);
    const auto dtype = [&] {
      return random.OneIn(3) ? random.AnyDType() : random.Pick({kF32, kF32, kF16});
    };
    const Twins a = AnyTwins(random, dtype(), shape);
    const Twins b = AnyTwins(random, dtype(), random.BroadcastableTo(shape));
    const Twins out = random.OneIn(4) ? a : AnyTwins(random, dtype(), shape);
    SCOPED_TRACE(Cat(trial, ": ", a.host.layout().ToString(), ", ", b.host.layout().ToString(),
                     " -> ", out.host.layout().ToString()));
    const auto& formula = exact[trial % std::size(exact)];
    Must(EitherQueue(random).Evaluate(formula(a.device, b.device), out.device));
    Must(Evaluate(formula(a.host, b.host), out.host));
    EXPECT_TRUE(out.Agree());
  }
}

TEST(Kernels, HaveTheElementaryFunctionsAndReadOverlapFirst) {
  const Queue& queue = TestQueue();
  const auto formula = [](const Expr& x) {
    return Exp(x) + Log(Abs(x)) * Sqrt(Abs(x)) + Sigmoid(x) * Tanh(x) + Gelu(x) +
           Power(Abs(x), 1.5);
  };
  const Tensor x = Must(Evaluate(Iota(L(kF32, {9, 9}), -40.5) / 10));
  const Tensor image = Must(queue.Upload(x, Must(queue.ImageFormat("axis=1"))));
  Must(queue.Evaluate(formula(Must(Permute(image, {1, 0}))), image));
  EXPECT_TRUE(
      Must(AllClose(Must(queue.Download(image)), formula(Must(Permute(x, {1, 0}))), {1e-5, 1e-5})));
}

}  // namespace
}  // namespace tfmt::opencl
