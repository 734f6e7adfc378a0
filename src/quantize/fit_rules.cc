#include "quantize/fit_rules.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace tfmt {
namespace {

// The first value of a group whose size is `size`, the largest. ggml takes that one, so it decides
// the sign. The bits of floats without their signs rise as their sizes do.
float FirstOfSize(const PanelValues& values, Extents groups, int64_t group, float size) {
  const Extents cell = {values.count.rows / groups.rows, values.count.columns / groups.columns};
  const int64_t first = group / groups.columns * cell.rows * values.count.columns +
                        group % groups.columns * cell.columns;
  const uint32_t sign = 1U << (8 * values.bytes - 1);
  uint32_t largest = NumberAt(values, first);
  for (int64_t row = 0; row < cell.rows; ++row) {
    for (int64_t i = 0; i < cell.columns; ++i) {
      const uint32_t bits = NumberAt(values, first + row * values.count.columns + i);
      largest = (bits & ~sign) > (largest & ~sign) ? bits : largest;
    }
  }
  return std::copysign(size, (largest & sign) != 0 ? -1.F : 1.F);
}

// The largest size that the levels reach on both sides of 0, or on the one side that they have.
float ReachOf(const FitRule& rule) {
  const bool both_sides = rule.bottom < 0 && rule.top > 0;
  return both_sides ? std::min(-rule.bottom, rule.top) : std::max(-rule.bottom, rule.top);
}

void DivideLargestSizes(const Ranges& ranges, float divisor, float* scales) {
  const float* lows = ranges.lows.floats();
  const float* highs = ranges.highs.floats();
  const int64_t count = ranges.lows.size();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    scales[i] = std::abs(-lows[i] > highs[i] ? lows[i] : highs[i]) / divisor;
}

// Each rule sets the scales. One that moves the ranges' lows leaves the new ones there.

void FitAbsMax(const FitRule& rule, const Ranges& ranges, float* scales) {
  DivideLargestSizes(ranges, ReachOf(rule), scales);
}

void FitSymmetricRange(const FitRule& rule, const Ranges& ranges, float* scales) {
  DivideLargestSizes(ranges, (rule.top - rule.bottom) / 2, scales);
}

void FitExponent(const FitRule& rule, const Ranges& ranges, float* scales) {
  DivideLargestSizes(ranges, 1, scales);
  const int reach = std::ilogb(ReachOf(rule));
  for (int64_t i = 0; i < ranges.lows.size(); ++i) {
    if (scales[i] > 0) scales[i] = std::ldexp(1.F, std::ilogb(scales[i]) - reach);
  }
}

void FitSignedMax(const FitRule& rule, const Ranges& ranges, float* scales) {
  const float* lows = ranges.lows.floats();
  const float* highs = ranges.highs.floats();
  const int64_t count = ranges.lows.size();
  const float extreme = -rule.bottom > rule.top ? rule.bottom : rule.top;
  // Few groups have their largest size on both sides, so they are looked for in short stretches.
  constexpr int64_t kStretch = 16;
  for (int64_t first = 0; first < count; first += kStretch) {
    int ties = 0;
#pragma omp simd reduction(| : ties)
    for (int64_t i = first; i < first + kStretch; ++i) {
      scales[i] = (-lows[i] > highs[i] ? lows[i] : highs[i]) / extreme;
      ties |= int{-lows[i] == highs[i]};
    }
    if (ties == 0 || ranges.values.data == nullptr) continue;
    for (int64_t i = first; i < std::min(first + kStretch, count); ++i) {
      if (-lows[i] == highs[i])
        scales[i] = FirstOfSize(ranges.values, ranges.lows.count, i, highs[i]) / extreme;
    }
  }
}

void FitRange(const FitRule& rule, const Ranges& ranges, float* scales) {
  float* lows = ranges.lows.floats();
  const float* highs = ranges.highs.floats();
  const int64_t count = ranges.lows.size();
  // A zero must be one of the codes, so its range takes in 0.
  const float most_low = rule.offsets == OffsetRule::kAny ? INFINITY : 0;
  const float least_high = rule.offsets == OffsetRule::kNone ? 0 : -INFINITY;
  const float steps = rule.top - rule.bottom;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    lows[i] = lows[i] < most_low ? lows[i] : most_low;
    scales[i] = ((highs[i] > least_high ? highs[i] : least_high) - lows[i]) / steps;
  }
}

// Indexed by Encoding::Rule.
constexpr std::array<void (*)(const FitRule&, const Ranges&, float*), 6> kFitRules = {
    nullptr, FitAbsMax, FitSignedMax, FitSymmetricRange, FitRange, FitExponent};

}  // namespace

absl::StatusOr<Ranges> FindRanges(const PanelValues& values, Extents groups, Arena& arena) {
  const Extents by_row = {values.count.rows, groups.columns};
  Ranges ranges = {arena.New(by_row), arena.New(by_row), values};
  if (!CurrentGroupKernels().extremes(values.data, values.dtype,
                                      values.count.columns / groups.columns, ranges.lows.floats(),
                                      ranges.highs.floats(), Area(by_row))) {
    return Invalid("a tensor with NaN or infinite values cannot be quantized");
  }
  const int64_t down = by_row.rows / groups.rows;
  for (int64_t row = 1; row < by_row.rows && down > 1; ++row) {
    for (const bool low : {true, false}) {
      float* all = (low ? ranges.lows : ranges.highs).floats();
      const float* own = all + row * groups.columns;
      float* merged = all + row / down * groups.columns;
      if (row % down == 0) std::copy_n(own, groups.columns, merged);
      for (int64_t i = 0; i < groups.columns; ++i)
        merged[i] = low ? std::min(merged[i], own[i]) : std::max(merged[i], own[i]);
    }
  }
  ranges.lows.count = ranges.highs.count = groups;
  return ranges;
}

AffineTerms FitRule::Cover(const Ranges& ranges, Arena& arena) const {
  AffineTerms terms = {arena.Constant(zero), arena.New(ranges.lows.count), arena.Constant(0)};
  kFitRules[static_cast<int>(name)](*this, ranges, terms.scale.floats());
  if (offsets == OffsetRule::kNone) return terms;
  const Cells lowest = Combine(Op::kMultiply, terms.scale, arena.Constant(bottom), arena);
  terms.offset = Combine(Op::kSubtract, ranges.lows, lowest, arena);
  return terms;
}

}  // namespace tfmt
