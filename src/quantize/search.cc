#include "quantize/search.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace tfmt {

ScaleSearch::ScaleSearch(const Cells& values, Extents groups, const Levels& levels, Arena& arena)
    : arena_(arena),
      groups_(groups),
      count_(Area(groups)),
      group_size_(values.size() / count_),
      // Rows that are a power of two apart would fall into the same sets of the cache.
      pitch_(RoundUp(count_, 64) + 16),
      levels_(levels),
      values_(arena.New({group_size_, pitch_}).floats()),
      sums_(NewArray()),
      inverses_(NewArray()),
      moments_{NewArray(), NewArray(), NewArray()} {
  const Extents cell = {values.count.rows / groups.rows, values.count.columns / groups.columns};
  const float* next = values.floats();
  for (int64_t row = 0; row < values.count.rows; ++row) {
    float* first =
        values_ + row % cell.rows * cell.columns * pitch_ + row / cell.rows * groups.columns;
    for (int64_t group = 0; group < groups.columns; ++group) {
      for (int64_t k = 0; k < cell.columns; ++k) first[k * pitch_ + group] = *next++;
    }
  }
  std::fill_n(sums_, count_, 0.F);
  for (int64_t k = 0; k < group_size_; ++k) {
    std::fill(values_ + k * pitch_ + count_, values_ + (k + 1) * pitch_, 0.F);
    const float* row = values_ + k * pitch_;
    float* sums = sums_;
    const int64_t count = count_;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) sums[i] += row[i];
  }
}

void ScaleSearch::Measure(const float* scales, const float* offsets) {
  constexpr float kOne = 1;
  CurrentGroupKernels().quotient(&kOne, 0, scales, inverses_, count_);
  CurrentGroupKernels().moments(values_, pitch_, group_size_, inverses_, offsets, levels_, moments_,
                                count_);
}

void ScaleSearch::Improve(const Cells& scales, const Cells& offsets, OffsetRule kind) {
  // The range is stretched by up to about a level, and shrunk by a little less.
  constexpr int kTries = 12;
  constexpr float kFirstStretch = -0.8F;
  constexpr float kStretchStep = 0.17F;
  constexpr int kRefinements = 2;
  const int64_t count = count_;
  float* first_scales = NewArray();
  float* first_offsets = NewArray();
  float* tried_scales = NewArray();
  float* tried_offsets = NewArray();
  float* errors = Errors(scales, offsets).floats();
  std::copy_n(scales.floats(), count, first_scales);
  std::copy_n(offsets.floats(), count, first_offsets);
  const float range = levels_.highest - levels_.lowest;
  const float level = range / static_cast<float>(levels_.count - 1);
  const float reach =
      kind == OffsetRule::kNone ? std::max(-levels_.lowest, levels_.highest) : range;
  // With an offset, the middle of the levels stays where it is.
  const float middle = kind == OffsetRule::kNone ? 0 : levels_.lowest + range / 2;
  const float most_offset = kind == OffsetRule::kAny    ? INFINITY
                            : kind == OffsetRule::kNone ? -INFINITY
                                                        : 0;
  const auto fit_lines = [&] {
    CurrentGroupKernels().fit_lines(moments_, sums_, group_size_, most_offset,
                                    {scales.floats(), offsets.floats(), errors}, count);
  };
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const float stretch = (kFirstStretch + kStretchStep * static_cast<float>(attempt)) * level;
    const float factor = reach / std::max(reach + stretch, reach / 2);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      tried_scales[i] = first_scales[i] * factor;
      tried_offsets[i] = first_offsets[i] + (first_scales[i] - tried_scales[i]) * middle;
    }
    Measure(tried_scales, tried_offsets);
    fit_lines();
  }
  for (int attempt = 0; attempt < kRefinements; ++attempt) {
    Measure(scales.floats(), offsets.floats());
    fit_lines();
  }
}

Cells ScaleSearch::Errors(const Cells& scales, const Cells& offsets) {
  const float* s = Spread(scales, groups_, arena_).floats();
  const float* o = Spread(offsets, groups_, arena_).floats();
  Measure(s, o);
  const Cells errors = arena_.New(groups_);
  float* out = errors.floats();
  const float* q = moments_.q;
  const float* qq = moments_.qq;
  const float* qx = moments_.qx;
  const float* x = sums_;
  const auto n = static_cast<float>(group_size_);
  const int64_t count = count_;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    out[i] = s[i] * (s[i] * qq[i] + 2 * (o[i] * q[i] - qx[i])) + o[i] * (n * o[i] - 2 * x[i]);
  }
  return errors;
}

}  // namespace tfmt
