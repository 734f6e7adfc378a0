#include "convert/compare.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/run/threads.h"
#include "encoding/placement.h"
#include "io/values/blocks.h"
#include "tensor/quantization.h"
#include "tfmt/element.h"

namespace tfmt {
namespace {

// Holds every value of every dtype, and their squares.
using Exact = long double;

struct BlockErrors {
  Exact largest = 0;
  int64_t place = -1;  // Of the largest error in the block. Only the exact route finds it.
  Exact squared_errors = 0;
  Exact squared_values = 0;
};

// Nothing if T's range is not enough: for NaN, infinities, and squares that overflow or vanish.
template <typename T>
std::optional<BlockErrors> QuickErrors(absl::Span<const T> a, absl::Span<const T> b) {
  using Lanes [[gnu::vector_size(16)]] = T;
  constexpr size_t kLanes = sizeof(Lanes) / sizeof(T);
  // Short runs keep the sums accurate.
  constexpr size_t kRun = 512;
  Lanes largest_errors = {};
  Lanes nonzero = {};
  double errors = 0;
  double values = 0;
  for (size_t start = 0; start < a.size(); start += kRun) {
    Lanes run_errors = {};
    Lanes run_values = {};
    const auto add = [&](size_t i, size_t count) {
      Lanes x = {};
      Lanes y = {};
      std::memcpy(&x, &a[i], count * sizeof(T));
      std::memcpy(&y, &b[i], count * sizeof(T));
      const Lanes error = x > y ? x - y : y - x;
      largest_errors = largest_errors > error ? largest_errors : error;
      nonzero = x != 0 ? x : nonzero;
      run_errors += error * error;
      run_values += x * x;
    };
    const size_t end = std::min(start + kRun, a.size());
    size_t i = start;
    for (; i + kLanes <= end; i += kLanes) add(i, kLanes);
    if (i < end) add(i, end - i);
    for (size_t lane = 0; lane < kLanes; ++lane) {
      errors += run_errors[lane];
      values += run_values[lane];
    }
  }
  T worst = 0;
  bool any_value = false;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    worst = std::max(worst, largest_errors[lane]);
    any_value = any_value || nonzero[lane] != 0;
  }
  constexpr double kLeast = std::numeric_limits<T>::min() * 1e10;
  if (!std::isfinite(errors + values) || (worst > 0 && errors < kLeast) ||
      (any_value && values < kLeast))
    return std::nullopt;
  return BlockErrors{.largest = worst, .squared_errors = errors, .squared_values = values};
}

class Comparison {
 public:
  Comparison(const Tensor& a, const Tensor& b) : a_(a), b_(b), blocks_(a.shape()) {}

  absl::StatusOr<std::optional<ValueDifference>> Run() const {
    std::vector<BlockErrors> errors(blocks_.count());
    TFMT_RETURN_IF_ERROR(blocks_.ForEach([&](int64_t block, Storage* scratch) -> absl::Status {
      TFMT_ASSIGN_OR_RETURN(errors[block],
                            FitsFloat(a_) && FitsFloat(b_)     ? ErrorsIn<float>(block, scratch)
                            : FitsDouble(a_) && FitsDouble(b_) ? ErrorsIn<double>(block, scratch)
                                                               : ExactErrors(block, *scratch));
      return absl::OkStatus();
    }));
    BlockErrors total;
    for (int64_t block = 0; block < blocks_.count(); ++block) {
      if (errors[block].largest > total.largest)
        std::tie(total.largest, total.place) = std::pair(errors[block].largest, block);
      total.squared_errors += errors[block].squared_errors;
      total.squared_values += errors[block].squared_values;
    }
    if (total.largest == 0) return std::nullopt;
    TFMT_ASSIGN_OR_RETURN(const BlockErrors worst, WorstIn(total.place, errors[total.place]));
    TFMT_ASSIGN_OR_RETURN(const Dims index,
                          a_.layout().IndexOfFlat(blocks_.Start(total.place) + worst.place));
    return ValueDifference{
        .max_error = static_cast<double>(worst.largest),
        .relative_rms = static_cast<double>(std::sqrt(total.squared_errors / total.squared_values)),
        .index = index,
        .a = NumberAt(a_, index),
        .b = NumberAt(b_, index)};
  }

 private:
  static ValueDifference::Number NumberAt(const Tensor& tensor, DimSpan index) {
    if (IsFloat(tensor.dtype()) || tensor.quantization() != nullptr)
      return *GetElement<double>(tensor, index);
    if (IsSigned(tensor.dtype())) return *GetElement<int64_t>(tensor, index);
    return *GetElement<uint64_t>(tensor, index);
  }

  template <typename T>
  absl::StatusOr<BlockErrors> ErrorsIn(int64_t block, Storage* scratch) const {
    TFMT_ASSIGN_OR_RETURN(const absl::Span<const T> a, blocks_.Read<T>(a_, block, scratch[0]));
    TFMT_ASSIGN_OR_RETURN(const absl::Span<const T> b, blocks_.Read<T>(b_, block, scratch[1]));
    if (const std::optional<BlockErrors> errors = QuickErrors(a, b)) return *errors;
    return ExactErrors(block, *scratch);
  }

  // The largest error in a block, and its place. Rounding keeps the order of errors, so it is among
  // those that round to the `known` one.
  absl::StatusOr<BlockErrors> WorstIn(int64_t block, const BlockErrors& known) const {
    if (known.place >= 0) return known;
    Storage scratch[2];
    if (!FitsFloat(a_) || !FitsFloat(b_)) return ExactErrors(block, *scratch);
    TFMT_ASSIGN_OR_RETURN(const absl::Span<const float> a,
                          blocks_.Read<float>(a_, block, scratch[0]));
    TFMT_ASSIGN_OR_RETURN(const absl::Span<const float> b,
                          blocks_.Read<float>(b_, block, scratch[1]));
    const auto rounded = static_cast<float>(known.largest);
    BlockErrors worst = {.place = 0};
    for (int64_t i = 0; i < std::ssize(a); ++i) {
      if (std::abs(a[i] - b[i]) < rounded) continue;
      if (const Exact error = std::abs(Exact{a[i]} - b[i]); error > worst.largest)
        std::tie(worst.largest, worst.place) = std::pair(error, i);
    }
    return worst;
  }

  absl::StatusOr<std::vector<Exact>> ReadExactly(const Tensor& tensor, int64_t block,
                                                 Storage& scratch) const {
    const auto read = [&]<typename T>(T /*type*/) -> absl::StatusOr<std::vector<Exact>> {
      TFMT_ASSIGN_OR_RETURN(const absl::Span<const T> values,
                            blocks_.Read<T>(tensor, block, scratch));
      return std::vector<Exact>(values.begin(), values.end());
    };
    return FitsDouble(tensor)         ? read(double{})
           : IsSigned(tensor.dtype()) ? read(int64_t{})
                                      : read(uint64_t{});
  }

  absl::StatusOr<BlockErrors> ExactErrors(int64_t block, Storage& scratch) const {
    TFMT_ASSIGN_OR_RETURN(const std::vector<Exact> a, ReadExactly(a_, block, scratch));
    TFMT_ASSIGN_OR_RETURN(const std::vector<Exact> b, ReadExactly(b_, block, scratch));
    BlockErrors errors;
    for (int64_t i = 0; i < std::ssize(a); ++i) {
      if (std::isfinite(a[i])) errors.squared_values += a[i] * a[i];
      if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
      const Exact error =
          std::isfinite(a[i]) && std::isfinite(b[i]) ? std::abs(a[i] - b[i]) : INFINITY;
      errors.squared_errors += error * error;
      if (error > errors.largest) std::tie(errors.largest, errors.place) = std::pair(error, i);
    }
    return errors;
  }

  const Tensor& a_;
  const Tensor& b_;
  Blocks blocks_;
};

bool AreEqual(const std::byte* a, const std::byte* b, int64_t size) {
  constexpr int64_t kPieceBytes = 256 << 10;
  std::atomic<bool> equal = true;
  ParallelRanges(CeilDiv(size, kPieceBytes), 2 * size, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * kPieceBytes; at < end * kPieceBytes && equal; at += kPieceBytes) {
      if (std::memcmp(a + at, b + at, std::min(kPieceBytes, size - at)) != 0) equal = false;
    }
  });
  return equal;
}

// Planes are compared one by one, since in a model's folder other arrays may lie between them.
bool SameStoredBytes(const Tensor* a, const Tensor* b) {
  const auto same = [&](int64_t in_a, int64_t in_b, int64_t size) {
    return AreEqual(a->storage().data + in_a, b->storage().data + in_b, size);
  };
  const PlanePlacement* ours = a->layout().map().placement.get();
  const PlanePlacement* theirs = b->layout().map().placement.get();
  if (ours == nullptr || theirs == nullptr) {
    const auto [low, high] = a->layout().byte_range();
    return a->layout() == b->layout() && same(low, low, high - low);
  }
  IndexMap moved = b->layout().map();
  moved.placement = a->layout().map().placement;
  if (ours->format != theirs->format || ours->shape != theirs->shape || moved != a->layout().map())
    return false;
  for (int i = 0; i < std::ssize(ours->planes); ++i) {
    if (!same(ours->planes[i].offset, theirs->planes[i].offset, ours->PlaneBytes(i))) return false;
  }
  return true;
}

}  // namespace

bool SameBytes(const Tensor& a, const Tensor& b) {
  const auto ours = PartsOf(a);
  const auto theirs = PartsOf(b);
  if (ours.size() != theirs.size() ||
      (ours.size() > 1 && a.quantization()->groups != b.quantization()->groups))
    return false;
  return std::equal(ours.begin(), ours.end(), theirs.begin(), SameStoredBytes);
}

absl::StatusOr<std::optional<ValueDifference>> CompareValues(const Tensor& a, const Tensor& b) {
  assert(a.shape() == b.shape());
  if (SameBytes(a, b)) return std::nullopt;
  return Comparison(a, b).Run();
}

}  // namespace tfmt
