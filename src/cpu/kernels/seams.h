// Joining the cache lines that two streamed runs share.
//
// A streaming store is quick only for a whole line. But a run seldom starts and ends at one: rows
// may have any length, and NumPy's buffers start 16 bytes after a line. A seam is an address inside
// a line at which one run ends and another starts. The run that comes first parks its part of the
// line here, and the other one streams the whole line. Panels and tiles are walked in the
// destination's order, so a part seldom waits for long.

#ifndef TFMT_CPU_KERNELS_SEAMS_H_
#define TFMT_CPU_KERNELS_SEAMS_H_

#include <cstring>
#include <memory>
#include <utility>

#include "cpu/kernels/prefetch.h"

namespace tfmt {

class Seams {
 public:
  static Seams& OfThisThread() {
    // NOLINTNEXTLINE(modernize-make-unique): that would touch all the lines.
    if (!own_) own_.reset(new Seams);
    return *own_;
  }

  struct Meeting {
    uint8_t* line;  // Room for the bytes of a line.
    bool is_second;
  };

  // Reports a run that ends at `seam`, or one that `starts` there. The first of the two must fill
  // its part of the returned line, and the second finds that part there.
  [[gnu::always_inline]] Meeting Meet(uint8_t* seam, bool starts) {
    const size_t set = reinterpret_cast<uintptr_t>(seam) / kLineBytes % kSets;
    uint8_t** seams = seams_[set];
#pragma GCC unroll 4
    for (int way = 0; way < kWays; ++way) {
      if (seams[way] != seam) continue;
      seams[way] = nullptr;
      return {lines_[way][set], true};
    }
    int way = 0;
    while (way < kWays && seams[way] != nullptr) ++way;
    if (way >= kWays - 1) way = Crowd(set, way);
    seams[way] = seam;
    starts_[set][way] = starts;
    used_ = true;
    return {lines_[way][set], false};
  }

  // Writes this thread's parked parts through the cache.
  static void Finish() {
    if (!own_ || !own_->used_) return;
    for (size_t set = 0; set < kSets; ++set) own_->Empty(set);
    own_->used_ = false;
  }

 private:
  // A prime, so that evenly spaced seams fall into different sets.
  static constexpr size_t kSets = 509;
  static constexpr int kWays = 4;

  // A set fills up with parts that nothing joins, as at the edges of a view. Their lines are
  // fetched when it gets full, and written when it overflows. Returns a free way.
  [[gnu::noinline]] int Crowd(size_t set, int way) {
    if (way == kWays) Empty(set);
    for (const uint8_t* seam : seams_[set]) {
      if (seam != nullptr) __builtin_prefetch(seam);
    }
    return way % kWays;
  }

  void Empty(size_t set) {
    for (int way = 0; way < kWays; ++way) {
      uint8_t* seam = std::exchange(seams_[set][way], nullptr);
      if (seam == nullptr) continue;
      const size_t before = reinterpret_cast<uintptr_t>(seam) % kLineBytes;
      if (starts_[set][way]) {
        std::memcpy(seam, lines_[way][set] + before, kLineBytes - before);
      } else {
        std::memcpy(seam - before, lines_[way][set], before);
      }
    }
  }

  static inline thread_local std::unique_ptr<Seams> own_;

  alignas(kLineBytes) uint8_t lines_[kWays][kSets][kLineBytes];
  uint8_t* seams_[kSets][kWays] = {};
  bool starts_[kSets][kWays] = {};
  bool used_ = false;
};

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_SEAMS_H_
