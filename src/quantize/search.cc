#include "quantize/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"

namespace tfmt {
namespace {

// Writes the sum of each lane's weights.
void SumLaneWeights(const Samples& samples, float* sums) {
  const float* weights = samples.weights;
  for (int64_t lane = 0; lane < samples.lanes; lane += kSampleBlock) {
    float block[kSampleBlock] = {};
    for (int64_t k = 0; k < samples.length; ++k, weights += kSampleBlock) {
#pragma omp simd
      for (int64_t i = 0; i < kSampleBlock; ++i) block[i] += weights[i];
    }
    std::copy_n(block, kSampleBlock, sums + lane);
  }
}

// Weighs each value by its size, for a panel that has no importance. A value that stands out from
// its group often meets large inputs, so one of three times the usual size counts 7.5 times.
void WeighOutliers(const Samples& samples, float* weights) {
  constexpr float kWeightOfEighthPower = 0.001F;
  const float* x = samples.values;
  for (int64_t lane = 0; lane < samples.lanes; lane += kSampleBlock) {
    float factors[kSampleBlock] = {};
    for (int64_t k = 0; k < samples.length * kSampleBlock; k += kSampleBlock) {
#pragma omp simd
      for (int64_t i = 0; i < kSampleBlock; ++i) factors[i] += x[k + i] * x[k + i];
    }
    for (float& factor : factors) factor = static_cast<float>(samples.length) / (factor + 1e-30F);
    for (int64_t k = 0; k < samples.length; ++k, x += kSampleBlock, weights += kSampleBlock) {
#pragma omp simd
      for (int64_t i = 0; i < kSampleBlock; ++i) {
        const float square = x[i] * x[i] * factors[i];
        weights[i] *= 1 + kWeightOfEighthPower * (square * square) * (square * square);
      }
    }
  }
}

// The lines that a search tries. Each number counts levels by which their ends lie inside the ends
// of a group's values, or outside if it is negative. How far the tries reach matters more than how
// many they are, since each is then corrected.
struct Tries {
  float first;
  float last;
  int count;
};
constexpr Tries kEvenStretches = {-1, 1.2F, 5};
constexpr Tries kWeighedStretches = {-8, 8, 10};
constexpr Tries kEvenInsets = {-0.2F, 0.6F, 3};
constexpr Tries kWeighedInsets = {-1.1F, 1, 5};

// Rounds a number whose size is below 2^22.
float RoundedToWhole(float x) { return x + 0x1.8p23F - 0x1.8p23F; }

// The i-th of `count` numbers that are spread evenly from `first` to `last`.
float Between(float first, float last, int i, int count) {
  return first + (last - first) * static_cast<float>(i) / static_cast<float>(count - 1);
}

class LineSearch {
 public:
  LineSearch(GroupErrors& errors, const Ranges& ranges, const SearchSpace& space, Arena& arena)
      : errors_(errors),
        lows_(ranges.lows.floats()),
        highs_(ranges.highs.floats()),
        space_(space),
        count_(Area(errors.groups())),
        bottom_(errors.levels().lowest),
        top_(errors.levels().highest),
        spacing_((top_ - bottom_) / static_cast<float>(errors.levels().count - 1)),
        result_{arena.Constant(0), arena.New(errors.groups()), arena.Constant(0)},
        tried_{arena.New(errors.groups()).floats(), nullptr},
        least_(arena.New(errors.groups()).floats()) {
    std::fill_n(least_, count_, INFINITY);
    std::fill_n(result_.scale.floats(), count_, 0.F);
    best_ = {result_.scale.floats(), nullptr};
    if (space.offsets == OffsetRule::kNone) return;
    result_.offset = arena.New(errors.groups());
    best_.offsets = result_.offset.floats();
    tried_.offsets = arena.New(errors.groups()).floats();
    std::copy_n(lows_, count_, best_.offsets);
  }

  AffineTerms Run() {
    if (space_.offsets != OffsetRule::kNone) {
      TryInsets();
    } else {
      TryStretches(1);
      if (space_.either_sign && bottom_ != -top_) TryStretches(-1);
    }
    // A corrected line may round some values otherwise, and can then be corrected again.
    Try(best_);
    return result_;
  }

 private:
  void Try(const Lines& lines) {
    const float most_offset = space_.offsets == OffsetRule::kNotPositive ? 0 : INFINITY;
    CurrentSearchKernels().keep_better(lines, errors_.Measure(lines), errors_.weights(),
                                       most_offset, best_, least_, count_);
  }

  // Tries scales of one sign. With a stretch of 1 the levels just cover a group, and with more they
  // cut off its largest values.
  void TryStretches(float sign) {
    const Tries tries = space_.is_weighed ? kWeighedStretches : kEvenStretches;
    const float level = spacing_ / std::max(-bottom_, top_);
    const float least = std::clamp(1 + tries.first * level, 0.75F, 0.95F);
    const float most = std::min(1 + tries.last * level, 2.F);
    const float per_top = top_ > 0 ? sign / top_ : 0;
    const float per_bottom = bottom_ < 0 ? sign / bottom_ : 0;
    const float* at_top = sign > 0 ? highs_ : lows_;
    const float* at_bottom = sign > 0 ? lows_ : highs_;
    float* scales = tried_.scales;
    for (int attempt = 0; attempt < tries.count; ++attempt) {
      const float factor = sign * Between(1 / least, 1 / most, attempt, tries.count);
#pragma omp simd
      for (int64_t i = 0; i < count_; ++i) {
        const float for_top = at_top[i] * per_top;
        const float for_bottom = at_bottom[i] * per_bottom;
        scales[i] = (for_top > for_bottom ? for_top : for_bottom) * factor;
      }
      Try(tried_);
    }
  }

  // Tries lines whose lowest and highest levels lie a little inside or outside a group's ends.
  void TryInsets() {
    const Tries tries = space_.is_weighed ? kWeighedInsets : kEvenInsets;
    const float level = std::min(spacing_ / (top_ - bottom_), 0.25F);
    const auto inset = [&](int i) {
      return level * Between(tries.first, tries.last, i, tries.count);
    };
    const float bottom = bottom_;
    float* scales = tried_.scales;
    float* offsets = tried_.offsets;
    const float* lows = lows_;
    const float* highs = highs_;
    for (int attempt = 0; attempt < tries.count * tries.count; ++attempt) {
      const float below = inset(attempt / tries.count);
      const float factor = (1 - below - inset(attempt % tries.count)) / (top_ - bottom_);
#pragma omp simd
      for (int64_t i = 0; i < count_; ++i) {
        const float range = highs[i] - lows[i];
        scales[i] = range * factor;
        offsets[i] = lows[i] + range * below - scales[i] * bottom;
      }
      for (int64_t i = 0; i < count_ && errors_.zero_weights() != nullptr; ++i) {
        if (errors_.zero_weights()[i] > 0 && scales[i] > 0)
          offsets[i] = scales[i] * RoundedToWhole(offsets[i] / scales[i]);
      }
      Try(tried_);
    }
  }

  GroupErrors& errors_;
  const float* lows_;
  const float* highs_;
  SearchSpace space_;
  const int64_t count_;
  float bottom_;
  float top_;
  float spacing_;  // The mean distance between levels.
  AffineTerms result_;
  Lines tried_;
  Lines best_ = {};
  float* least_;
};

}  // namespace

GroupErrors::GroupErrors(const Cells& values, const Cells* weights, Extents groups,
                         const Levels& levels, Arena& arena)
    : groups_(groups), levels_(levels) {
  constexpr int64_t kLongestLane = 256;
  const int64_t group_size = values.size() / Area(groups);
  lanes_per_group_ = group_size > kLongestLane ? kSampleBlock : 1;
  samples_.length = CeilDiv(group_size, lanes_per_group_);
  samples_.lanes = Area(groups) * lanes_per_group_;
  for (float** array : {&weight_sums_, &lane_lines_.scales, &lane_lines_.offsets, &moments_.rr,
                        &moments_.qr, &moments_.qq, &moments_.q, &moments_.r})
    *array = arena.New({1, samples_.lanes}).floats();
  samples_.values = ToLanes(values, arena);
  const Extents all = {RoundUp(samples_.lanes, kSampleBlock), samples_.length};
  const auto ones = [&](Extents count) { return Spread(arena.Constant(1), count, arena); };
  float* own = weights != nullptr     ? ToLanes(*weights, arena)
               : lanes_per_group_ > 1 ? ToLanes(ones(values.count), arena)
                                      : ones(all).floats();
  // With one or two bits, a scale that serves an outlier would ruin all other values.
  if (weights == nullptr && levels.count > 4) WeighOutliers(samples_, own);
  samples_.weights = own;
  SumLaneWeights(samples_, weight_sums_);
  JoinLanes(weight_sums_);
}

void GroupErrors::FavourZero(const Ranges& ranges, Arena& arena) {
  constexpr float kZerosPerValue = 8;
  zero_weights_ = arena.New(groups_).floats();
  const auto weight = kZerosPerValue * static_cast<float>(samples_.length * lanes_per_group_);
  for (int64_t i = 0; i < Area(groups_); ++i) {
    zero_weights_[i] = ranges.lows.floats()[i] < 0 && ranges.highs.floats()[i] > 0 ? weight : 0;
    weight_sums_[i] += zero_weights_[i];
  }
}

float* GroupErrors::ToLanes(const Cells& numbers, Arena& arena) const {
  const Extents cell = {numbers.count.rows / groups_.rows, numbers.count.columns / groups_.columns};
  const int64_t block_size = samples_.length * kSampleBlock;
  const int64_t blocks = CeilDiv(samples_.lanes, kSampleBlock);
  float* lanes = arena.New({blocks, block_size}).floats();
  // Places that get no value have the weight 0.
  const int64_t full_blocks = lanes_per_group_ == 1 ? blocks - 1 : 0;
  std::fill(lanes + full_blocks * block_size, lanes + blocks * block_size, 0.F);
  const float* next = numbers.floats();
  for (int64_t row = 0; row < numbers.count.rows; ++row) {
    const int64_t before = row % cell.rows * cell.columns;
    const int64_t first_group = row / cell.rows * groups_.columns;
    for (int64_t group = first_group; group < first_group + groups_.columns; ++group) {
      if (lanes_per_group_ > 1) {
        std::copy_n(next, cell.columns, lanes + group * block_size + before);
      } else {
        float* lane = lanes + group / kSampleBlock * block_size + group % kSampleBlock;
#pragma GCC unroll 8
        for (int64_t k = 0; k < cell.columns; ++k) lane[(before + k) * kSampleBlock] = next[k];
      }
      next += cell.columns;
    }
  }
  return lanes;
}

void GroupErrors::JoinLanes(float* numbers) const {
  for (int64_t i = 0; i < Area(groups_) && lanes_per_group_ > 1; ++i) {
    const float* own = numbers + i * lanes_per_group_;
    numbers[i] = std::accumulate(own, own + lanes_per_group_, 0.F);
  }
}

void GroupErrors::AddZeros(const Lines& lines) {
  for (int64_t i = 0; i < Area(groups_); ++i) {
    const float scale = lines.scales[i];
    const float place = scale == 0 ? 0 : -lines.offsets[i] / scale;
    const float q = RoundedToWhole(std::clamp(place, levels_.lowest, levels_.highest));
    const float r = -lines.offsets[i] - scale * q;
    const float w = zero_weights_[i];
    moments_.rr[i] += w * r * r;
    moments_.qr[i] += w * q * r;
    moments_.qq[i] += w * q * q;
    moments_.q[i] += w * q;
    moments_.r[i] += w * r;
  }
}

const Moments& GroupErrors::Measure(const Lines& lines) {
  Lines each = lines;
  for (float* Lines::*array : {&Lines::scales, &Lines::offsets}) {
    if (lanes_per_group_ == 1 || lines.*array == nullptr) continue;
    each.*array = lane_lines_.*array;
    CurrentGroupKernels().repeat(lines.*array, lanes_per_group_, each.*array, Area(groups_));
  }
  CurrentSearchKernels().moments(samples_, each, levels_, moments_);
  for (float* sums : {moments_.rr, moments_.qr, moments_.qq, moments_.q, moments_.r})
    JoinLanes(sums);
  if (zero_weights_ != nullptr) AddZeros(lines);
  return moments_;
}

AffineTerms SearchLines(GroupErrors& errors, const Ranges& ranges, const SearchSpace& space,
                        Arena& arena) {
  return LineSearch(errors, ranges, space, arena).Run();
}

}  // namespace tfmt
