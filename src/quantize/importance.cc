#include "quantize/importance.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/status.h"

namespace tfmt {
namespace {

// Keeps 8 bits of a weight. Then numbers that differ only by a factor and its rounding, as the two
// forms of an importance matrix do, nearly always give the same codes.
float RoundedWeight(double weight) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(weight));
  return std::bit_cast<float>((bits + 0x8000) & 0xFFFF0000);
}

}  // namespace

absl::Status CheckImportance(absl::Span<const float> numbers) {
  for (const float number : numbers) {
    if (!(number >= 0 && number < INFINITY))
      return Invalid("an importance must be finite and not negative, but one is ", double{number});
  }
  return absl::OkStatus();
}

Importance::Importance(absl::Span<const float> numbers, int64_t columns, int64_t tensor_values)
    : columns_(columns), matrix_values_(tensor_values / (std::ssize(numbers) / columns)) {
  // A column that the calibration left silent may not be so on other text. So every weight gets
  // this share of the median.
  constexpr double kFloor = 0.02;
  weights_.reserve(numbers.size());
  std::vector<float> sorted;
  for (const float* row = numbers.begin(); row != numbers.end(); row += columns) {
    sorted.assign(row, row + columns);
    std::nth_element(sorted.begin(), sorted.begin() + columns / 2, sorted.end());
    const double largest = *std::max_element(row, row + columns);
    const double usual = std::max<double>(sorted[columns / 2], largest * 1e-6);
    for (int64_t i = 0; i < columns; ++i)
      weights_.push_back(RoundedWeight((usual > 0 ? row[i] / usual : 1) + kFloor));
  }
}

void Importance::Fill(int64_t index, int64_t count, float* out) const {
  for (const int64_t end = index + count; index < end;) {
    const int64_t column = index % columns_;
    const int64_t run = std::min(end - index, columns_ - column);
    out = std::copy_n(&weights_[index / matrix_values_ * columns_ + column], run, out);
    index += run;
  }
}

}  // namespace tfmt
