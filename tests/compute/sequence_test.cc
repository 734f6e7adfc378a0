#include "support/random.h"

namespace tfmt {
namespace {

using enum SequenceOrder;

TEST(Sequence, PacksInPyTorchsOrder) {
  const SequenceBatch batch = {
      Make(L(kF32, {3, 3}), {4, 9, 9, 1, 2, 3, 5, 6, 9}), kBatchMajor, {1, 3, 2}, {}, -1};
  const SequenceBatch packed = Must(ConvertSequences(batch, kPacked));
  EXPECT_EQ(ValuesOf(packed.data), (Numbers{1, 5, 4, 2, 6, 3}));
  EXPECT_EQ(Must(GetPackingOrder(batch)).batch_sizes, (std::vector<int64_t>{3, 2, 1}));
  EXPECT_EQ(Must(GetPackingOrder(batch)).sorted_indices, (std::vector<int64_t>{1, 2, 0}));
  EXPECT_EQ(ValuesOf(Must(ConvertSequences(packed, kTimeMajor)).data),
            (Numbers{4, 1, 5, -1, 2, 6, -1, 3, -1}));
  EXPECT_FALSE(ConvertSequences(packed, kTimeMajor, 2).ok());
  EXPECT_FALSE(ConvertSequences({batch.data, kBatchMajor, {1, 4, 2}}, kPacked).ok());
  EXPECT_FALSE(ConvertSequences({batch.data, kBatchMajor, {1, 2}}, kPacked).ok());
}

TEST(Sequence, ComesBackFromAnyChainOfOrders) {
  Random random(10);
  for (int trial = 0; trial < 300 && !HasFailure(); ++trial) {
    const int64_t steps = random.Between(0, 6);
    const int64_t features = random.Between(1, 9);
    Dims shape = {random.Between(1, 4), steps, features};
    std::optional<int64_t> beams;
    if (random.OneIn(2)) shape.insert(shape.begin() + 1, *(beams = random.Between(1, 3)));
    SequenceBatch batch = {
        random.AnyTensor(random.Pick({kU4, kS8, kU32}), shape), kBatchMajor, {}, beams, 7};
    Numbers expected = ValuesOf(batch.data);
    for (int64_t i = 0; i < shape[0] * beams.value_or(1); ++i) {
      const int64_t length = batch.lengths.emplace_back(random.Between(0, steps));
      std::fill_n(expected.begin() + (i * steps + length) * features, (steps - length) * features,
                  7);
    }
    for (int i = 0; i < 2; ++i) {
      batch = Must(ConvertSequences(batch, random.Pick({kBatchMajor, kTimeMajor, kPacked})));
    }
    batch = Must(ConvertSequences(batch, kBatchMajor, steps));
    EXPECT_EQ(batch.data.shape(), DimSpan(shape));
    EXPECT_EQ(ValuesOf(batch.data), expected);
  }
}

}  // namespace
}  // namespace tfmt
