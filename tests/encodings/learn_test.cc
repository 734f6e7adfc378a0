#include "tfmt/learn.h"

#include "support/testing.h"

namespace tfmt {
namespace {

// Panels of 4 rows, each with the negated sums of its rows and then its columns.
absl::StatusOr<std::vector<Tensor>> PackPanelsWithSums(const Tensor& weights) {
  const int64_t rows = weights.shape()[0];
  const int64_t columns = weights.shape()[1];
  const int64_t panel_bytes = 16 + 4 * columns;
  const Tensor packed = Must(Tensor::Zeros(L(kS8, {(rows + 3) / 4, panel_bytes})));
  const auto* codes = static_cast<const int8_t*>(weights.data());
  for (int64_t n = 0; n < rows; ++n) {
    int8_t* panel = static_cast<int8_t*>(packed.data()) + n / 4 * panel_bytes;
    int32_t sum = 0;
    for (int64_t k = 0; k < columns; ++k) {
      panel[16 + 4 * k + n % 4] = codes[n * columns + k];
      sum -= codes[n * columns + k];
    }
    std::memcpy(panel + n % 4 * sizeof(sum), &sum, sizeof(sum));
  }
  return std::vector{packed};
}

TEST(Learning, GivesAFormatWithThePackersBytes) {
  const Format format = Must(Learn("panels_with_sums", PackPanelsWithSums, kS8, {1, 1}));
  EXPECT_EQ(format, F("panels_with_sums"));
  const Tensor weights = Iota(L(kS8, {6, 13}), -40);
  const Tensor packed = Must(To(weights, format));
  EXPECT_EQ(BytesOf(Must(GetPlane(packed, "data"))), BytesOf(Must(PackPanelsWithSums(weights))[0]));
  EXPECT_TRUE(Must(AllEqual(packed, weights)));
}

TEST(Learning, PassesOnThePackersError) {
  const auto fail = [](const Tensor&) { return absl::UnavailableError("no kernel"); };
  EXPECT_TRUE(Fails(Learn("never_learned", fail, F("q4_0"), {8, 32}), "no kernel"));
  EXPECT_TRUE(Fails(Learn("never_learned", nullptr, kF32, {1, 1}), "there is no packer"));
  EXPECT_FALSE(ParseFormat("never_learned").ok());
}

}  // namespace
}  // namespace tfmt
