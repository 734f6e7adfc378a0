#include "cpu/kernels/search.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "cpu/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats Read(const float* array) { return hn::LoadU(FloatTag(), array); }
HWY_INLINE void Write(Floats v, float* array) { hn::StoreU(v, FloatTag(), array); }

// Each of these classes finds the level that is nearest to a number.

class WholeLevels {
 public:
  explicit WholeLevels(const Levels& levels) : lowest_(levels.lowest), highest_(levels.highest) {}

  HWY_INLINE Floats Nearest(Floats x) const {
    return RoundEven(Lesser(Greater(x, Splat(lowest_)), Splat(highest_)));
  }

 private:
  float lowest_;
  float highest_;
};

// Listed levels, with the border above each. The last borders are infinite.
struct LevelTable {
  explicit LevelTable(const Levels& levels) : count(levels.count) {
    for (int i = 0; i < kMostSearchedLevels; ++i) {
      values[i] = levels.values[HWY_MIN(i, count - 1)];
      borders[i] = i + 1 < count ? levels.values[i] / 2 + levels.values[i + 1] / 2 : INFINITY;
    }
  }

  int count;
  float values[kMostSearchedLevels];
  float borders[kMostSearchedLevels];
};

struct ManyLevels : LevelTable {
  using LevelTable::LevelTable;

  HWY_INLINE Floats Nearest(Floats x) const {
    Ints place = Splat(0);
    for (auto step = static_cast<int>(std::bit_ceil<unsigned>(count) / 2); step > 0; step /= 2) {
      const auto above = hn::Gt(x, hn::GatherIndex(FloatTag(), borders + step - 1, place));
      place = place + hn::IfThenElseZero(hn::RebindMask(IntTag(), above), Splat(step));
    }
    return hn::GatherIndex(FloatTag(), values, place);
  }
};

// At most 16 of them.
struct FewLevels : LevelTable {
  using LevelTable::LevelTable;

  HWY_INLINE Floats Nearest(Floats x) const {
#if HWY_TARGET == HWY_AVX3
    const auto look_up = [](const float* table, Ints place) TFMT_INLINE_LAMBDA {
      return hn::TableLookupLanes(Read(table), hn::IndicesFromVec(FloatTag(), place));
    };
    Ints place = Splat(0);
    TFMT_UNROLL for (int step = 8; step > 0; step /= 2) {
      const auto above = hn::Gt(x, look_up(borders + step - 1, place));
      place = hn::IfThenElse(hn::RebindMask(IntTag(), above), place + Splat(step), place);
    }
    return look_up(values, place);
#else
    Floats q = Splat(values[0]);
    for (int i = 1; i < count; ++i)
      q = hn::IfThenElse(hn::Gt(x, Splat(borders[i - 1])), Splat(values[i]), q);
    return q;
#endif
  }
};

// The sums of one vector of lanes.
template <bool kOffsets>
struct RunningMoments {
  // An implicit constructor would not be compiled for this SIMD target, which GCC refuses on NEON.
  HWY_INLINE RunningMoments(const Lines& lines, int64_t lane) {
    scale = Read(lines.scales + lane);
    inverse = Splat(1.F) / scale;
    inverse = hn::IfThenElseZero(hn::Lt(hn::Abs(inverse), Splat(INFINITY)), inverse);
    offset = kOffsets ? Read(lines.offsets + lane) : Splat(0.F);
    rr = qr = qq = q = r = Splat(0.F);
  }

  template <class Finder>
  HWY_INLINE void Add(Floats x, Floats weight, const Finder& levels) {
    if constexpr (kOffsets) x = x - offset;
    const Floats level = levels.Nearest(x * inverse);
    const Floats residual = x - scale * level;
    const Floats weighed_level = weight * level;
    const Floats weighed_residual = weight * residual;
    rr = rr + weighed_residual * residual;
    qr = qr + weighed_level * residual;
    qq = qq + weighed_level * level;
    if constexpr (kOffsets) {
      q = q + weighed_level;
      r = r + weighed_residual;
    }
  }

  HWY_INLINE void Finish(const Moments& out, int64_t lane) const {
    Write(rr, out.rr + lane);
    Write(qr, out.qr + lane);
    Write(qq, out.qq + lane);
    Write(q, out.q + lane);
    Write(r, out.r + lane);
  }

  Floats scale, inverse, offset;
  Floats rr, qr, qq, q, r;
};

template <class Finder, bool kOffsets>
void SumMoments(const Samples& samples, const Lines& lines, const Levels& levels,
                const Moments& out) {
  const Finder finder(levels);
  const int64_t length = samples.length;
  for (int64_t lane = 0; lane < samples.lanes; lane += 2 * kFloatLanes) {
    const int64_t first = lane / kSampleBlock * kSampleBlock * length + lane % kSampleBlock;
    const float* x = samples.values + first;
    const float* w = samples.weights + first;
    RunningMoments<kOffsets> a(lines, lane);
    RunningMoments<kOffsets> b(lines, lane + kFloatLanes);
    for (int64_t k = 0; k < length; ++k, x += kSampleBlock, w += kSampleBlock) {
      a.Add(Read(x), Read(w), finder);
      b.Add(Read(x + kFloatLanes), Read(w + kFloatLanes), finder);
    }
    a.Finish(out, lane);
    b.Finish(out, lane + kFloatLanes);
  }
}

template <bool kOffsets>
auto MomentsKernel(const Levels& levels) {
  if (levels.values == nullptr) return SumMoments<WholeLevels, kOffsets>;
  return levels.count <= 16 ? SumMoments<FewLevels, kOffsets> : SumMoments<ManyLevels, kOffsets>;
}

void FindMoments(const Samples& samples, const Lines& lines, const Levels& levels,
                 const Moments& out) {
  (lines.offsets != nullptr ? MomentsKernel<true>(levels) : MomentsKernel<false>(levels))(
      samples, lines, levels, out);
}

void KeepBetter(const Lines& lines, const Moments& moments, const float* weights, float most_offset,
                const Lines& best, float* least, int64_t groups) {
  const Floats zero = Splat(0.F);
  for (int64_t i = 0; i < groups; i += kFloatLanes) {
    const Floats qq = Read(moments.qq + i);
    const Floats old_scale = Read(lines.scales + i);
    Floats qr = Read(moments.qr + i);
    Floats error = Read(moments.rr + i);
    Floats offset = zero;
    if (lines.offsets != nullptr) {
      const Floats q = Read(moments.q + i);
      const Floats r = Read(moments.r + i);
      const Floats w = Read(weights + i);
      const Floats old_offset = Read(lines.offsets + i);
      // If nearly all the weight is on one level, the scale alone can correct the line.
      const Floats spread = w * qq - q * q;
      const auto has_spread = hn::Gt(spread, Splat(1e-5F) * w * qq);
      offset = old_offset + hn::IfThenElseZero(has_spread, (qq * r - q * qr) / spread);
      offset = Lesser(offset, Splat(most_offset));
      const Floats shift = offset - old_offset;
      error = error + shift * (shift * w - r - r);
      qr = qr - shift * q;
    }
    const Floats change = hn::IfThenElseZero(hn::Gt(qq, zero), qr / qq);
    error = error - change * qr;
    const auto keeps_sign = hn::Gt(change / old_scale, Splat(-1.F));
    const auto better = hn::And(hn::Lt(error, Read(least + i)), keeps_sign);
    Write(hn::IfThenElse(better, error, Read(least + i)), least + i);
    Write(hn::IfThenElse(better, old_scale + change, Read(best.scales + i)), best.scales + i);
    if (lines.offsets != nullptr)
      Write(hn::IfThenElse(better, offset, Read(best.offsets + i)), best.offsets + i);
  }
}

const SearchKernels& AllSearchKernels() {
  static constexpr SearchKernels kKernels = {FindMoments, KeepBetter};
  return kKernels;
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

const SearchKernels& CurrentSearchKernels() { return TFMT_DISPATCH(AllSearchKernels)(); }

}  // namespace tfmt
#endif
