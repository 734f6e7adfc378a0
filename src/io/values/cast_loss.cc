#include "io/values/cast_loss.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/kernels/one_element.h"
#include "io/values/blocks.h"
#include "ops/reorder.h"
#include "program/promotion.h"
#include "tfmt/element.h"
#include "tfmt/reduce.h"

namespace tfmt {
namespace {

struct LossCounts {
  int64_t fractions = 0;  // Values that are no whole numbers.
  int64_t outside = 0;    // Values that the dtype cannot come near.
  int64_t nonzero = 0;
  int64_t vanished = 0;  // Nonzero values that become 0.
  int64_t large = 0;     // Values well above the dtype's smallest, which keep some digits.
  int64_t changed = 0;   // Integers that a float has too few digits for.
};

// Whether `value` is NaN or infinite after a cast to `dtype`.
bool IsNotFiniteIn(DType dtype, double value) {
  uint64_t stored = 0;
  CastElement(&value, DType::kF64, &stored, dtype);
  CastElement(&stored, dtype, &value, DType::kF64);
  return !std::isfinite(value);
}

// Where a dtype stops holding values.
struct CastBounds {
  explicit CastBounds(DType dtype) : integer(!IsFloat(dtype)) {
    const ValueSet values = ValuesIn(dtype);
    const double half_step =
        integer ? 0.5 : std::ldexp(1.0, std::ilogb(values.highest) - values.digits);
    high = values.highest + half_step;
    low = values.lowest > 0 ? -std::numeric_limits<float>::denorm_min() : values.lowest - half_step;
    tiny = values.lowest > 0 ? 0 : values.smallest / 2;
    has_infinity = HoldsAll(dtype, DType::kF8E5M2) && IsNotFiniteIn(dtype, INFINITY);
    has_nan = IsNotFiniteIn(dtype, NAN);
  }

  bool integer;
  double low;   // Values from here down are outside,
  double high;  // and so are those from here up.
  double tiny;  // Values up to this size become 0.
  bool has_infinity;
  bool has_nan;
};

// The loop has no branches and counts in lanes of T's width, so that compilers vectorize it.
template <typename T, bool kInteger>
LossCounts CountLosses(absl::Span<const T> values, const CastBounds& bounds) {
  using Count = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  // Adding this rounds a smaller number to a whole one. Larger numbers are whole.
  constexpr T kWhole = 1 / std::numeric_limits<T>::epsilon();
  const auto low = static_cast<T>(bounds.low);
  const auto high = static_cast<T>(bounds.high);
  const auto tiny = static_cast<T>(bounds.tiny);
  const T* data = values.data();
  Count inside = 0, infinite = 0, nans = 0, zeros = 0, small = 0, large = 0,
        fractions = 0;  // NOLINT
#pragma omp simd reduction(+ : inside, infinite, nans, zeros, small, large, fractions)
  for (size_t i = 0; i < values.size(); ++i) {
    const T value = data[i];
    const T size = std::abs(value);
    inside += static_cast<Count>(value > low) & static_cast<Count>(value < high);
    infinite += static_cast<Count>(size == kInfinity);
    nans += static_cast<Count>(value != value);
    zeros += static_cast<Count>(size == 0);
    small += static_cast<Count>(size <= tiny);
    large += static_cast<Count>(size > 16 * tiny);
    if constexpr (kInteger) {
      fractions +=
          static_cast<Count>(size < kWhole) & static_cast<Count>(size + kWhole - kWhole != size);
    }
  }
  const int64_t count = std::ssize(values);
  return {.fractions = fractions,
          .outside =
              count - inside - (bounds.has_infinity ? infinite : 0) - (bounds.has_nan ? nans : 0),
          .nonzero = count - zeros,
          .vanished = small - zeros,
          .large = large};
}

template <typename T>
absl::StatusOr<LossCounts> CountAllLosses(const Tensor& source, CastBounds bounds) {
  // The lowest value of a wide integer dtype may be what its lower bound rounds to.
  if (bounds.integer && static_cast<T>(bounds.low) == std::ceil(bounds.low)) {
    bounds.low = std::nextafter(static_cast<T>(bounds.low), -std::numeric_limits<T>::infinity());
  }
  const Blocks blocks(source.shape());
  std::vector<LossCounts> counts(blocks.count());
  TFMT_RETURN_IF_ERROR(blocks.ForEach([&](int64_t block, Storage* scratch) -> absl::Status {
    TFMT_ASSIGN_OR_RETURN(const absl::Span<const T> values,
                          blocks.Read<T>(source, block, *scratch));
    counts[block] = bounds.integer ? CountLosses<T, true>(values, bounds)
                                   : CountLosses<T, false>(values, bounds);
    return absl::OkStatus();
  }));
  LossCounts total;
  for (const LossCounts& each : counts) {
    total.fractions += each.fractions;
    total.outside += each.outside;
    total.nonzero += each.nonzero;
    total.vanished += each.vanished;
    total.large += each.large;
  }
  return total;
}

absl::StatusOr<LossCounts> MeasureCast(const Tensor& source, DType dtype) {
  const bool integers = !IsFloat(source.dtype()) && source.quantization() == nullptr;
  LossCounts counts;
  if (!integers || IsFloat(dtype)) {
    TFMT_ASSIGN_OR_RETURN(counts, FitsFloat(source)
                                      ? CountAllLosses<float>(source, CastBounds(dtype))
                                      : CountAllLosses<double>(source, CastBounds(dtype)));
  }
  if (!integers || counts.outside > 0) return counts;
  const Expr back = Cast(Cast(source, dtype), source.dtype());
  TFMT_ASSIGN_OR_RETURN(const Tensor changed, Sum(NotEqual(back, source)));
  (IsFloat(dtype) ? counts.changed : counts.outside) = *GetElement<int64_t>(changed, {});
  return counts;
}

// Whether the values lie so near 0 that `dtype` rounds them far more coarsely than it rounds
// others.
absl::StatusOr<bool> RoundsCoarsely(const Tensor& source, DType dtype, const LossCounts& counts) {
  if (counts.large >= counts.nonzero / 10 + int64_t{counts.nonzero > 0}) return false;
  const Expr exact = Cast(source, DType::kF64);
  const Expr error = Cast(Cast(source, dtype), DType::kF64) - exact;
  TFMT_ASSIGN_OR_RETURN(const Tensor errors, Sum(error * error));
  TFMT_ASSIGN_OR_RETURN(const Tensor values, Sum(exact * exact));
  const double ordinary = std::max(0.05, std::ldexp(1.0, -ValuesIn(dtype).digits));
  return *GetElement<double>(errors, {}) > ordinary * ordinary * *GetElement<double>(values, {});
}

}  // namespace

bool CastIsExact(DType from, bool quantized, DType to) {
  return from == to || HoldsAll(to, quantized ? DType::kF32 : from);
}

std::optional<Tensor> CastIfHarmless(const Tensor& source, const Layout& wanted) {
  const DType dtype = wanted.dtype();
  const int64_t count = wanted.element_count();
  if ((dtype != DType::kF16 && dtype != DType::kBF16) || !IsFloat(source.dtype()) ||
      source.dtype() == dtype || !wanted.is_contiguous() || wanted.size_bytes() != 2 * count)
    return std::nullopt;
  const absl::StatusOr<Tensor> cast = CopyAs(source, wanted);
  if (!cast.ok()) return std::nullopt;
  // No value may be infinite or NaN, and most must be larger than 8 of the smallest steps.
  const int16_t infinity = dtype == DType::kF16 ? 0x7C00 : 0x7F80;
  constexpr int64_t kRun = 1 << 14;
  const auto* codes = reinterpret_cast<const int16_t*>(cast->storage().data);
  int64_t all_large = 0;
  for (int64_t start = 0; start < count; start += kRun) {
    const int64_t end = std::min(start + kRun, count);
    int16_t largest = 0;
    int16_t large = 0;
#pragma omp simd reduction(max : largest) reduction(+ : large)
    for (int64_t i = start; i < end; ++i) {
      const auto size = static_cast<int16_t>(codes[i] & 0x7FFF);
      largest = size > largest ? size : largest;
      large = static_cast<int16_t>(large + (size > 8 ? 1 : 0));
    }
    if (largest >= infinity) return std::nullopt;
    all_large += large;
  }
  return all_large > count / 2 ? std::optional(*cast) : std::nullopt;
}

std::string HowToQuantize(DType dtype) {
  const bool scalable = BitWidth(dtype) <= 8 && dtype != DType::kBool && dtype != DType::kF8E8M0;
  const DType advised = scalable ? dtype : DType::kS8;
  return Cat("to quantize, write the dtype of a rule as in '", advised,
             BitWidth(advised) < 8 ? "(group_size=32)" : "(axis=0)", "', or call tfmt.quantize");
}

absl::StatusOr<std::vector<std::string>> CastLosses(const Tensor& source, DType dtype) {
  std::vector<std::string> losses;
  if (CastIsExact(source.dtype(), source.quantization() != nullptr, dtype)) return losses;
  TFMT_ASSIGN_OR_RETURN(const LossCounts counts, MeasureCast(source, dtype));
  if (counts.fractions > 0) {
    losses.push_back(Cat("has fractions, which ", dtype, " rounds to whole numbers with no scale; ",
                         HowToQuantize(dtype)));
  }
  if (IsFloat(dtype)) {
    TFMT_ASSIGN_OR_RETURN(const bool coarse, RoundsCoarsely(source, dtype, counts));
    const bool vanishes = counts.vanished > counts.nonzero / 2;
    if (vanishes || coarse) {
      losses.push_back(Cat("has values too small for ", dtype, ", so most of them ",
                           vanishes ? "become 0" : "lose their digits", "; ",
                           BitWidth(dtype) > 8 ? "use bf16 or f32" : HowToQuantize(dtype)));
    }
  }
  if (counts.changed > 0) {
    losses.push_back(Cat("has ", CountText(counts.changed, "integer"), " that ", dtype,
                         " cannot hold exactly; such values are rounded"));
  }
  if (counts.outside > 0) {
    losses.push_back(Cat("has ", CountText(counts.outside, "value"), " outside the range of ",
                         dtype,
                         IsNotFiniteIn(dtype, 1e300) ? "; such values become infinite"
                                                     : "; such values are clamped"));
  }
  return losses;
}

}  // namespace tfmt
