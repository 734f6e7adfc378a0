#include <numeric>

#include "layout/axis_map.h"
#include "support/random.h"

namespace tfmt {
namespace {

// The real values, in logical order.
std::vector<uint64_t> Dequantized(const Tensor& tensor) {
  return BitsOf(tensor.quantization() != nullptr ? Must(To(tensor, {}, kF32)) : tensor);
}

// Checks that element i of `view` is element `source(i)` of `tensor`.
void CheckView(const Tensor& tensor, const Tensor& view, const std::function<Dims(Dims)>& source) {
  ASSERT_EQ(view.storage().data, tensor.storage().data);
  const std::vector<uint64_t> all = Dequantized(tensor);
  const Layout row_major = L(kU8, tensor.shape());
  std::vector<uint64_t> expected;
  Dims index(view.rank());
  for (bool more = view.layout().element_count() > 0; more; more = NextIndex(index, view.shape())) {
    expected.push_back(all[Must(row_major.OffsetOf(source(index)))]);
  }
  ASSERT_TRUE(Dequantized(view) == expected) << view.layout().ToString();
}

Dims RandomFactors(Random& random, int64_t count) {
  Dims shape(random.Between(count == 1 ? 0 : 1, 4), 1);
  if (count == 0) shape[0] = 0;
  for (int64_t prime = 2; count > 1; ++prime) {
    for (; count % prime == 0; count /= prime) {
      shape[random.Between(0, std::ssize(shape) - 1)] *= prime;
    }
  }
  return shape;
}

Tensor CheckedSlice(Random& random, const Tensor& tensor, int axis) {
  const int64_t extent = tensor.shape()[axis];
  const int64_t step = random.Pick({1, 1, 1, 2, 3, 8, -1, -2});
  const int64_t start = random.Between(0, extent - 1);
  const int64_t count =
      random.Between(1, (step > 0 ? extent - 1 - start : start) / std::abs(step) + 1);
  const int64_t stop = start + count * step;
  Tensor view = Must(Slice(tensor, axis, start - (random.OneIn(2) ? extent : 0),
                           stop < 0 ? std::nullopt : std::optional(stop), step));
  EXPECT_EQ(view.shape()[axis], count);
  CheckView(tensor, view, [&](Dims i) {
    i[axis] = start + i[axis] * step;
    return i;
  });
  return view;
}

Tensor CheckedView(Random& random, const Tensor& tensor) {
  const int rank = tensor.rank();
  const int axis = static_cast<int>(random.Between(0, std::max(rank - 1, 0)));
  const int64_t kind = random.Between(rank == 0 || tensor.shape()[axis] == 0 ? 3 : 0, 6);
  if (kind < 2) return CheckedSlice(random, tensor, axis);
  std::optional<Tensor> view;
  std::function<Dims(Dims)> source;
  if (kind == 2) {
    const int64_t at = random.Between(0, tensor.shape()[axis] - 1);
    view = Must(Select(tensor, axis, at));
    source = [=](Dims i) {
      i.insert(i.begin() + axis, at);
      return i;
    };
  } else if (kind == 3) {
    const std::vector<int> order = random.Permutation(rank);
    view = Must(Permute(tensor, order));
    source = [=](const Dims& i) {
      Dims old(rank);
      for (int a = 0; a < rank; ++a) old[order[a]] = i[a];
      return old;
    };
  } else if (kind == 4) {
    view = Must(Unsqueeze(tensor, axis));
    Dims shape = view->layout().map().shape;
    shape[axis] = random.Between(1, 2);
    view = Must(Broadcast(*view, shape));
    source = [=](Dims i) {
      i.erase(i.begin() + axis);
      return i;
    };
  } else {
    const Dims shape = RandomFactors(random, tensor.layout().element_count());
    Tensor reshaped = kind == 5 ? Must(Squeeze(tensor)) : Must(Reshape(tensor, shape));
    EXPECT_TRUE(Dequantized(reshaped) == Dequantized(tensor)) << reshaped.layout().ToString();
    return reshaped;
  }
  CheckView(tensor, *view, source);
  return *view;
}

TEST(View, ChainsOfViewsSeeTheRightElements) {
  Random random(6);
  for (int trial = 0; trial < 2500 && !HasFailure(); ++trial) {
    const bool quantized = random.OneIn(3);
    Tensor tensor = random.AnyTensor(quantized ? kS8 : random.AnyDType(), random.Shape(200));
    if (quantized && tensor.rank() > 0) {
      QuantizeOptions options = {.scale = ScaleRule::kAsymmetric};
      options.axis = random.Between(0, tensor.rank() - 1);
      if (random.OneIn(2)) options.group_size = random.Between(1, 9);
      tensor = Must(tensor.WithQuantization(Must(ChooseQuantization(tensor, kS8, options))));
    }
    for (int depth = 0; depth < 4 && !HasFailure(); ++depth) {
      SCOPED_TRACE(Cat("trial ", trial, ": ", tensor.layout().ToString()));
      ASSERT_NO_THROW(tensor = CheckedView(random, tensor));
    }
  }
}

TEST(View, WritesNothingThatBelongsToAnotherElement) {
  ForEachTrial(300, [](Random& random) {
    const Tensor whole = random.AnyTensor(random.AnyDType(), random.Shape(200));
    Must(Fill(whole, 1));
    Tensor view = CheckedView(random, CheckedView(random, whole));
    if (view.storage().data != whole.storage().data) return;
    const Tensor expected = Clone(whole);
    if (Fails(Fill(view, 0), "one address")) return;
    reference::ForEachElement({view.layout()},
                              [&](const int64_t* at) { reference::StoreBits(expected, at[0], 0); });
    EXPECT_TRUE(SameBuffer(whole, expected))
        << whole.layout().ToString() << " as " << view.layout().ToString();
  });
}

TEST(View, ReshapesABlockedTensorForFree) {
  const Tensor pooled = Iota(L(kF32, {2, 17, 1, 1}, "nChw16c"));
  const Tensor flat = Must(Reshape(pooled, {2, -1}, Copying::kNever));
  EXPECT_EQ(flat.layout(), L(kF32, {2, 17}, "aB16b"));
  const Tensor tall = Iota(L(kF32, {2, 17, 2, 1}, "nChw16c"));
  EXPECT_TRUE(Fails(Reshape(tall, {68}, Copying::kNever), "has no view"));
  EXPECT_EQ(ValuesOf(Must(Reshape(tall, {-1}))), ValuesOf(tall));
  EXPECT_TRUE(Fails(Reshape(pooled, {5, -1}), "do not fill"));
  EXPECT_FALSE(Reshape(pooled, {-1, -1}).ok());
}

TEST(View, ClampsSlicesAsPythonDoes) {
  const Tensor x = Iota(L(kF32, {5}, "A4a"));
  EXPECT_EQ(ValuesOf(Must(Slice(x, 0, -100, 100, 2))), (Numbers{0, 2, 4}));
  EXPECT_EQ(ValuesOf(Must(Slice(x, -1, INT64_MAX, INT64_MIN, -2))), (Numbers{4, 2, 0}));
  EXPECT_EQ(ValuesOf(Must(Slice(x, 0, {}, {}, INT64_MIN))), Numbers{4});
  EXPECT_EQ(ValuesOf(Must(Slice(x, 0, 3, 1))), Numbers{});
  EXPECT_TRUE(Fails(Slice(x, 0, 0, 1, 0), "step"));
  EXPECT_TRUE(Fails(Select(x, 0, 5), "out of range"));
  EXPECT_TRUE(Fails(Squeeze(x, 0), "does not have extent 1"));
}

TEST(Element, ReadsAndWritesByLogicalAndFlatIndex) {
  Random random(7);
  for (int trial = 0; trial < 500; ++trial) {
    const Tensor tensor = random.AnyTensor(random.AnyDType(), random.Shape(100));
    if (tensor.layout().element_count() == 0) continue;
    const int64_t flat = random.Between(0, tensor.layout().element_count() - 1);
    const Dims index = Must(tensor.layout().IndexOfFlat(flat));
    const Tensor expected = Clone(tensor);
    reference::StoreBits(expected, Must(tensor.layout().OffsetOf(index)),
                         reference::Encode(tensor.dtype(), 4));
    Must(trial % 2 == 0 ? SetFlat(tensor, flat, 4) : SetElement(tensor, index, 4));
    ASSERT_TRUE(SameBuffer(tensor, expected)) << tensor.layout().ToString();
    ASSERT_EQ(Must(GetElement<double>(tensor, index)), tensor.dtype() == kBool ? 1 : 4);
    ASSERT_EQ(Must(GetFlat<int64_t>(tensor, flat)), tensor.dtype() == kBool ? 1 : 4);
  }
  EXPECT_EQ(Must(GetElement<double>(Iota(L(kF32, {2, 3})), {-1, -2})), 4);
  EXPECT_TRUE(Fails(GetElement<double>(Iota(L(kF32, {2, 3})), {2, 0}), "outside"));
}

}  // namespace
}  // namespace tfmt
