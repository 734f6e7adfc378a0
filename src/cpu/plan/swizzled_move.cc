#include "cpu/plan/swizzled_move.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <map>
#include <mutex>

#include "cpu/kernels/nibble.h"
#include "cpu/plan/shuffle.h"
#include "layout/swizzle.h"

namespace tfmt {
namespace {

// kBytes is 0 for 4-bit elements.
template <bool kStore, int64_t kBytes>
void MoveSwizzled(const Move& move, const MoveArgs& args) {
  const auto [swizzle, loop] = std::get<SwizzleWork>(move.work);
  const absl::Span<const XorTerm> terms = swizzle->terms;
  // XOR terms leave the lowest bits alone, so neighbours move as one run.
  const bool has_runs = kBytes > 0 && !terms.empty() && loop.from == 1 && loop.to == 1;
  const int64_t run = has_runs ? XorRunLength(terms) : 1;
  for (const Offsets start : move.starts) {
    for (int64_t i = 0; i < loop.size;) {
      const int64_t from = start.from + i * loop.from;
      const int64_t to = start.to + i * loop.to;
      const int64_t sum = args.skew + (kStore ? to : from);
      // The pointer is to the byte of element `skew`.
      const int64_t slot = (terms.empty() ? swizzle->function(sum) : ApplyXorTerms(terms, sum)) -
                           (kBytes > 0 ? args.skew : args.skew & -2);
      const int64_t count = std::min(run - (sum & (run - 1)), loop.size - i);
      if constexpr (kBytes > 0) {
        uint8_t* out = args.to + (kStore ? slot : to) * kBytes;
        const uint8_t* in = args.from + (kStore ? from : slot) * kBytes;
        count == 1 ? std::memcpy(out, in, kBytes) : std::memcpy(out, in, count * kBytes);
      } else if constexpr (kStore) {
        SetNibble(args.to[slot >> 1], static_cast<int>(slot & 1) * 4, args.from[from]);
      } else {
        args.to[to] = args.from[slot >> 1] >> (slot & 1) * 4 & 0xF;
      }
      i += count;
    }
  }
}

template <bool kStore>
auto SwizzledKernel(int64_t bits) {
  switch (bits) {
    case 4:
      return MoveSwizzled<kStore, 0>;
    case 8:
      return MoveSwizzled<kStore, 1>;
    case 16:
      return MoveSwizzled<kStore, 2>;
    case 32:
      return MoveSwizzled<kStore, 4>;
    default:
      return MoveSwizzled<kStore, 8>;
  }
}

// XOR terms state their period. The shortest pattern holds a block of the narrowest elements.
std::vector<int32_t> PatternOfTerms(absl::Span<const XorTerm> terms) {
  const int64_t period = std::max<int64_t>(XorPeriod(terms), kBlockBytes);
  std::vector<int32_t> pattern(period <= kLongestPeriod ? period : 0);
  for (int i = 0; i < std::ssize(pattern); ++i)
    pattern[i] = static_cast<int32_t>(ApplyXorTerms(terms, i));
  return pattern;
}

// An offset function may leave its pattern at any one offset, so none can be skipped.
std::vector<int32_t> PatternOfFunction(const Swizzle& swizzle) {
  std::vector<int32_t> pattern(std::min(swizzle.block, 2 * kLongestPeriod));
  for (int64_t i = 0; i < std::ssize(pattern); ++i) {
    pattern[i] = static_cast<int32_t>(std::min<int64_t>(swizzle.function(i), INT32_MAX));
  }
  int64_t period = kBlockBytes;
  const auto follows = [&](int64_t i, int64_t slot) {
    const int64_t inside = i & (period - 1);
    return pattern[inside] < period && slot == i - inside + pattern[inside];
  };
  for (int64_t i = 0; i < swizzle.block;) {
    if (period > kLongestPeriod || swizzle.block % period != 0) return {};
    if (follows(i, i < std::ssize(pattern) ? pattern[i] : swizzle.function(i))) {
      ++i;
    } else {
      period = i < std::ssize(pattern) ? 2 * period : INT64_MAX;
      i = 0;
    }
  }
  pattern.resize(period);
  return pattern;
}

}  // namespace

absl::Span<const int32_t> PatternOf(const Space& space, int operand) {
  const Swizzle* swizzle = space.swizzles[operand];
  if (swizzle == nullptr || space.bits[operand] < 8) return {};
  if (swizzle->terms.empty() && space.Distinct(operand) < swizzle->block / 4) return {};
  // Swizzles live for good, and so do their patterns.
  static auto& mutex = *new std::mutex;
  static auto& patterns = *new std::map<const Swizzle*, std::vector<int32_t>>;
  if (const std::lock_guard lock(mutex); patterns.contains(swizzle)) return patterns[swizzle];
  std::vector<int32_t> pattern =
      swizzle->terms.empty() ? PatternOfFunction(*swizzle) : PatternOfTerms(swizzle->terms);
  const std::lock_guard lock(mutex);
  return patterns.try_emplace(swizzle, std::move(pattern)).first->second;
}

Move PatternMove(const Nest& nest, absl::Span<const int32_t> pattern, int64_t bytes, bool store) {
  assert(!pattern.empty() && RunLength(nest) % std::ssize(pattern) == 0);
  const int64_t period = std::ssize(pattern) * bytes;
  std::vector<int64_t> sources(period);
  for (int64_t plain = 0; plain < period; ++plain) {
    const int64_t swizzled = pattern[plain / bytes] * bytes + plain % bytes;
    sources[store ? swizzled : plain] = store ? plain : swizzled;
  }
  Loops loops;
  for (const Loop& loop : nest.loops)
    loops.push_back({loop.size, loop.from * bytes, loop.to * bytes});
  loops[0] = {loops[0].size / std::ssize(pattern), period, period};
  if (loops[0].size == 1) loops.erase(loops.begin());
  loops.resize(std::max<size_t>(loops.size(), 2));
  const std::vector<Offsets> starts = Unroll({nest.start.from * bytes, nest.start.to * bytes},
                                             absl::MakeConstSpan(loops).subspan(2));
  std::optional<Move> move = ShufflingMove(sources);
  if (move) {
    auto& work = std::get<ShuffleWork>(move->work);
    work.inner = loops[0];
    work.outer = loops[1];
    move->starts = starts;
  } else {
    move = {.kernel = CopyRunsKernel(bytes, 1),
            .name = "runs",
            .work = RunWork{.length = bytes, .inner = loops[0], .outer = loops[1]},
            .cycles = 1.5 * static_cast<double>(pattern.size())};
    for (const Offsets start : starts) {
      for (int64_t at = 0; at < period; at += bytes)
        move->starts.push_back({start.from + sources[at], start.to + at});
    }
  }
  move->cycles *= static_cast<double>(nest.Count()) / static_cast<double>(pattern.size());
  return *std::move(move);
}

Move SwizzledMove(Nest nest, const Swizzle& swizzle, int64_t bits, bool store) {
  if (nest.loops.empty()) nest.loops.emplace_back();
  return {.kernel = store ? SwizzledKernel<true>(bits) : SwizzledKernel<false>(bits),
          .name = "swizzled",
          .work = SwizzleWork{&swizzle, nest.loops[0]},
          .starts = Unroll(nest.start, absl::MakeConstSpan(nest.loops).subspan(1)),
          .cycles = 10.0 * nest.Count()};
}

}  // namespace tfmt
