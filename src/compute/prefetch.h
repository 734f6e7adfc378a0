// Fetching the next tile's cache lines, a few at a time, while this tile is worked on. A burst of
// prefetches would stall until it had drained, and so overlap with nothing.

#ifndef TFMT_COMPUTE_PREFETCH_H_
#define TFMT_COMPUTE_PREFETCH_H_

#include <algorithm>
#include <cstdint>

namespace tfmt {

inline constexpr int64_t kLineBytes = 64;

class Prefetcher {
 public:
  // Lines are fetched after each this many bytes of work.
  static constexpr int64_t kBatchBytes = 512;

  Prefetcher() = default;
  // Spreads the addresses [first, last), which need not be inside a buffer, over `work` bytes.
  Prefetcher(const uintptr_t* first, const uintptr_t* last, int64_t work)
      : next_(first), last_(last), rate_((last - first) * kBatchBytes * kOne / work + 1) {}

  bool idle() const { return next_ == last_; }

  // Counts a kernel's work in a register. One that is not `kActive` costs nothing.
  template <bool kActive = true>
  class Meter {
   public:
    explicit Meter(Prefetcher& prefetcher) : prefetcher_(prefetcher), credit_(prefetcher.credit_) {}
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter() {
      if constexpr (kActive) prefetcher_.credit_ = credit_;
    }

    // Reports that `bytes` are being moved or computed.
    [[gnu::always_inline]] void Advance(int64_t bytes) {
      if constexpr (kActive) {
        for (credit_ -= bytes; credit_ < 0; credit_ += kBatchBytes) prefetcher_.FetchBatch();
      }
    }

   private:
    Prefetcher& prefetcher_;
    int64_t credit_;
  };

 private:
  static constexpr uint64_t kOne = 1 << 12;

  [[gnu::always_inline]] void FetchBatch() {
    const uint64_t owed = owed_ + rate_;
    const uintptr_t* line = next_;
    const uintptr_t* end = next_ += std::min<uint64_t>(owed / kOne, last_ - line);
    owed_ = owed % kOne;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    for (; line != end; ++line) __builtin_prefetch(reinterpret_cast<const void*>(*line), 0, 2);
  }

  const uintptr_t* next_ = nullptr;
  const uintptr_t* last_ = nullptr;
  uint64_t rate_ = 0;
  uint64_t owed_ = 0;
  int64_t credit_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PREFETCH_H_
