// Fetching the next tile's cache lines, a few at a time, while this tile is worked on. A long burst
// of prefetches would stall until it had drained, and so overlap with nothing.

#ifndef TFMT_CPU_KERNELS_PREFETCH_H_
#define TFMT_CPU_KERNELS_PREFETCH_H_

#include <cstdint>

namespace tfmt {

inline constexpr int64_t kLineBytes = 64;

// Addresses from `first` up to `end`. They need not be inside a buffer.
struct AddressRange {
  uintptr_t first;
  uintptr_t end;
};

// Kernels work on a copy of it, which stays in registers, and write that back.
class Prefetcher {
 public:
  Prefetcher() = default;
  // Fetches a line for each `work_per_line` bytes that are reported. `ranges` ends with {0, 0}.
  Prefetcher(const AddressRange* ranges, int64_t work_per_line)
      : range_(ranges),
        next_(ranges->first),
        work_per_line_(work_per_line),
        credit_(next_ == 0 ? kNever : 0) {}

  bool idle() const { return next_ == 0; }

  // Reports that `bytes` are being moved or computed.
  [[gnu::always_inline]] void Advance(int64_t bytes) {
    credit_ -= bytes;
    while (credit_ < 0) {
      // A few lines at a time cost fewer instructions.
      if (next_ + kLinesAtOnce * kLineBytes <= range_->end) [[likely]] {
        Fetch<kLinesAtOnce>();
      } else {
        Fetch<1>();
      }
      if (next_ < range_->end) [[likely]]
        continue;
      next_ = (++range_)->first;
      if (next_ == 0) credit_ = kNever;
    }
  }

 private:
  static constexpr int64_t kNever = INT64_MAX / 2;
  static constexpr int kLinesAtOnce = 4;

  template <int kLines>
  [[gnu::always_inline]] void Fetch() {
#pragma GCC unroll 4
    for (int i = 0; i < kLines; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<void*>(next_ + i * kLineBytes), 0, 2);
    }
    next_ += kLines * kLineBytes;
    credit_ += kLines * work_per_line_;
  }

  const AddressRange* range_ = nullptr;
  uintptr_t next_ = 0;
  int64_t work_per_line_ = 0;
  int64_t credit_ = kNever;
};

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_PREFETCH_H_
