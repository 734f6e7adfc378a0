// Fetching the next tile's inputs, a little at a time, while this tile is worked on.

#ifndef TFMT_COMPUTE_PREFETCH_H_
#define TFMT_COMPUTE_PREFETCH_H_

#include <algorithm>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace tfmt {

inline constexpr int64_t kLineBytes = 64;

class Prefetcher {
 public:
  void Clear() {
    lists_.clear();
    current_ = {};
    total_ = 0;
  }

  // Queues the cache lines at `offsets` from `base`.
  void Add(const uint8_t* base, absl::Span<const int64_t> offsets) {
    lists_.push_back({reinterpret_cast<uintptr_t>(base), offsets.begin(), offsets.end()});
    total_ += std::ssize(offsets);
  }

  // Spreads the queued lines evenly over `work` units, of any kind.
  void Pace(int64_t work) {
    rate_ = (total_ << kFractionBits) / work + 1;
    owed_ = 0;
  }

  // Reports `work` units as done.
  void Advance(int64_t work) {
    owed_ += work * rate_;
    int64_t lines = owed_ >> kFractionBits;
    owed_ -= lines << kFractionBits;
    while (true) {
      const int64_t now = std::min<int64_t>(lines, current_.end - current_.next);
      for (int64_t i = 0; i < now; ++i) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address need not be inside the buffer.
        __builtin_prefetch(reinterpret_cast<const void*>(current_.base + current_.next[i]), 0, 2);
      }
      current_.next += now;
      lines -= now;
      if (lines == 0 || lists_.empty()) return;
      current_ = lists_.back();
      lists_.pop_back();
    }
  }

 private:
  static constexpr int kFractionBits = 16;
  struct List {
    uintptr_t base = 0;
    const int64_t* next = nullptr;
    const int64_t* end = nullptr;
  };

  absl::InlinedVector<List, 4> lists_;
  List current_;
  int64_t total_ = 0;
  int64_t rate_ = 0;
  int64_t owed_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PREFETCH_H_
