// Moving bit fields between tiles and arrays, 16 bytes at a time.
//
// Each 16 bytes of the result are a chunk, and a chunk is the OR of a few terms. A term loads 16
// source bytes, shuffles them, shifts them all alike, and masks them. So the codes of a Q4_0 block
// are two chunks of one term each: its 16 bytes of nibbles masked, and the same bytes shifted by 4.
// cpu/fields/bit_mover.h finds the terms.

#ifndef TFMT_CPU_KERNELS_BIT_MOVES_H_
#define TFMT_CPU_KERNELS_BIT_MOVES_H_

#include <array>
#include <cstdint>

#include "absl/types/span.h"
#include "cpu/kernels/prefetch.h"

namespace tfmt {

inline constexpr int kChunkBytes = 16;
using ChunkBytes = std::array<uint8_t, kChunkBytes>;

// An array of records, each `step` bytes after the last.
struct Records {
  uint8_t* first;
  int64_t step;
};

struct BitTerm {
  ChunkBytes shuffle = {};
  ChunkBytes mask = {};
  // If a term has a bit in `tested`, it gives its whole mask wherever that bit is set. That serves
  // bits that would each need another shift.
  ChunkBytes tested = {};
  bool tests = false;
  int shift = 0;   // To the right; a negative one is to the left.
  int source = 0;  // Which array it reads.
  int offset = 0;  // In bytes, into the record.
};

struct BitChunk {
  ChunkBytes flip = {};  // These bits are inverted at the end.
  int target = 0;        // Which array it writes.
  int offset = 0;
  int terms = 0;  // How many of the list are its own. They follow those of the chunks before it.
};

// Writes every chunk of `count` records. It reports the number of chunks to the prefetcher.
using BitKernel = void (*)(absl::Span<const BitChunk> chunks, const BitTerm* terms,
                           const Records* sources, const Records* targets, int64_t count,
                           Prefetcher& prefetcher);

// For the current SIMD target.
BitKernel MoveBitsKernel();

// Copies bytes that will hardly be read again, past the cache. `to` starts at a cache line.
void CopyPastCache(const uint8_t* from, uint8_t* to, int64_t bytes);

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_BIT_MOVES_H_
