#include "support/testing.h"

namespace tfmt {
namespace {

TEST(Tensor, RefusesALayoutThatLeavesItsBuffer) {
  float values[6] = {};
  const Storage storage = Storage::Borrow(values, sizeof values);
  EXPECT_TRUE(Tensor::Wrap(L(kF32, {2, 3}), storage).ok());
  EXPECT_TRUE(Fails(Tensor::Wrap(L(kF32, {7}), storage), "needs bytes 0 to 28"));
  EXPECT_TRUE(Fails(Tensor::Wrap(Must(Layout::Create(kF32, {3}, {}, {-1}, 1)), storage), "-4"));
  EXPECT_TRUE(Fails(Tensor::Wrap(L(kF32, {1}), Storage::Borrow(nullptr, 4)), "null"));
}

TEST(Tensor, CallsTheDeleterOnceTheLastViewIsGone) {
  float values[4] = {};
  int deleted = 0;
  std::optional<Tensor> view;
  {
    const Storage storage = Storage::Adopt(values, sizeof values, [&](void*) { ++deleted; });
    view = Must(Slice(Must(Tensor::Wrap(L(kF32, {4}), storage)), 0, 1, 3));
  }
  EXPECT_EQ(deleted, 0);
  view.reset();
  EXPECT_EQ(deleted, 1);
}

TEST(Tensor, RebindsAndResizesWithinCapacity) {
  const Tensor tensor = Must(Iota(L(kF32, {2, 16, 2, 2}, "nChw8c")).WithAxisNames("NCHW"));
  const Tensor other = Iota(tensor.layout(), 1000);
  const Tensor rebound = Must(tensor.Rebind(other.storage()));
  EXPECT_EQ(ValuesOf(rebound), ValuesOf(other));
  EXPECT_EQ(rebound.axis_names(), "NCHW");
  const Tensor smaller = Must(tensor.Resize({1, 9, 2, 3}));
  EXPECT_EQ(smaller.layout(), L(kF32, {1, 9, 2, 3}, "nChw8c"));
  EXPECT_EQ(smaller.data(), tensor.data());
  EXPECT_EQ(Must(smaller.Resize({2, 16, 2, 2})).layout(), tensor.layout());
  EXPECT_TRUE(Fails(tensor.Resize({2, 17, 2, 2}), "needs bytes"));
}

TEST(Tensor, FindsAxesByName) {
  const Tensor stored = Must(Iota(L(kF32, {2, 5, 3, 17})).WithAxisNames("NHWC"));
  EXPECT_EQ(Must(stored.Dim('C')), 17);
  const Tensor logical = Must(Permute(stored, "NCHW"));
  EXPECT_EQ(logical.layout(), L(kF32, {2, 17, 5, 3}, "nhwc"));
  EXPECT_EQ(logical.data(), stored.data());
  EXPECT_EQ(Must(logical.Axis('C')), 1);
  EXPECT_TRUE(Fails(logical.Dim('D'), "'NCHW'"));
  EXPECT_TRUE(Fails(stored.WithAxisNames("NHW"), "one letter per axis"));
  EXPECT_TRUE(Fails(stored.WithAxisNames("NHHC"), "distinct"));
}

TEST(Tensor, KeepsItsComputeDTypeThroughViewsAndCopies) {
  const Tensor tensor = Iota(L(kF16, {2, 3})).WithComputeDType(kF32);
  EXPECT_EQ(Must(Select(tensor, 0, 1)).compute_dtype(), kF32);
  EXPECT_EQ(Must(To(tensor, F("ba"))).compute_dtype(), kF32);
  EXPECT_EQ(Iota(L(kF16, {2})).compute_dtype(), kF16);
}

TEST(TensorSet, PlacesEachEntryAtItsAlignment) {
  const std::vector<std::optional<Layout>> layouts = {L(kF32, {3, 5}, "Ab4a"), std::nullopt,
                                                      L(kU8, {3}), L(kF16, {2, 2})};
  const TensorSet aligned = Must(TensorSet::Create({2, 1, 2}, layouts));
  EXPECT_EQ(Must(aligned.OffsetBytesAt({1, 0, 0})), 128);
  EXPECT_EQ(Must(aligned.OffsetBytesAt({1, 0, 1})), 192);
  EXPECT_EQ(Must(aligned.LayoutAt({1, 0, 1})), *layouts[3]);
  const TensorSet tight = Must(TensorSet::Create({2, 1, 2}, layouts, 1));
  EXPECT_EQ(tight.size_bytes(), 80 + 3 + 8);
  const Storage buffer = Must(Storage::Allocate(tight.size_bytes()));
  const Tensor last = Must(tight.Get(buffer, {1, 0, 1}));
  EXPECT_EQ(last.data(), buffer.data + 83);
  Must(Fill(last, 2.5));
  EXPECT_EQ(ValuesOf(last), Numbers(4, 2.5));
  EXPECT_TRUE(absl::IsNotFound(tight.Get(buffer, {0, 0, 1}).status()));
  EXPECT_FALSE(tight.Get(buffer, {2, 0, 0}).ok());
  EXPECT_FALSE(aligned.Get(buffer, {0, 0, 0}).ok());
  EXPECT_FALSE(TensorSet::Create({3}, layouts).ok());
}

}  // namespace
}  // namespace tfmt
