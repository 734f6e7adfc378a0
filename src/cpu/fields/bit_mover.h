// Turning a list of single bits to copy into the chunks and terms of cpu/kernels/bit_moves.h.

#ifndef TFMT_CPU_FIELDS_BIT_MOVER_H_
#define TFMT_CPU_FIELDS_BIT_MOVER_H_

#include <vector>

#include "cpu/kernels/bit_moves.h"

namespace tfmt {

// Copies bits from the records of some arrays to those of others. Many threads may run one.
class BitMover {
 public:
  // A bit of a record of one of the arrays.
  struct Bit {
    int array;
    int64_t bit;
  };
  struct BitRoute {
    Bit from;
    Bit to;
    bool inverted;
  };

  // These are the sizes of each array's records. A target bit without a link becomes 0.
  BitMover(std::vector<int64_t> source_bytes, std::vector<int64_t> target_bytes,
           const std::vector<BitRoute>& links);

  // Touches no byte outside the `count` records of each array.
  void Run(absl::Span<uint8_t* const> sources, absl::Span<uint8_t* const> targets, int64_t count,
           Prefetcher& prefetcher) const;
  // What a run on `count` records reports to its prefetcher.
  int64_t Work(int64_t count) const { return count / fused_ * std::ssize(chunks_); }

 private:
  // Runs on `count` groups of `fused_` records, from record `first`.
  void RunFused(absl::Span<uint8_t* const> sources, absl::Span<uint8_t* const> targets,
                int64_t first, int64_t count, Prefetcher& prefetcher) const;

  std::vector<int64_t> source_bytes_;
  std::vector<int64_t> target_bytes_;
  int64_t fused_ = 1;  // The kernel takes this many records as one, so that each fills a chunk.
  std::vector<BitChunk> chunks_;
  std::vector<BitTerm> terms_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_BIT_MOVER_H_
