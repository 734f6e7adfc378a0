// Kernels that move elements without changing them. Offsets and strides count bytes, except on the
// 4-bit side of a nibble kernel, where they count elements.

#ifndef TFMT_COMPUTE_KERNELS_MOVE_H_
#define TFMT_COMPUTE_KERNELS_MOVE_H_

#include <cstdint>
#include <vector>

#include "compute/nest.h"
#include "compute/prefetch.h"

namespace tfmt {

// The unit within which vectors shuffle.
inline constexpr int64_t kBlockBytes = 16;

struct MoveArgs {
  const uint8_t* from;
  uint8_t* to;
  const uint8_t* from_end;  // A kernel may load bytes that it does not need, up to here.
  int odd = 0;              // 1 if the 4-bit side starts at the high half of its byte.
  Prefetcher* prefetcher = nullptr;
};

struct Move;
using MoveKernel = void (*)(const Move&, const MoveArgs&);

// A kernel with its tables. It does its inner work once at each of `starts`.
struct Move {
  MoveKernel kernel = nullptr;
  const char* name = "";
  bool from_scratch = false;  // For moves done in two steps.
  bool to_scratch = false;
  std::vector<Offsets> starts;

  // Runs: `length` contiguous bytes or nibbles, at each step of two loops.
  // Weaves: `length` elements of each row or column; `inner` gives their strides.
  // Transposes: `length` bytes may be stored per column, zeros following the last row.
  int64_t length = 0;
  Loop inner;
  Loop outer;

  // Transposes and weaves move element c of source row r to element r of destination column c.
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  int64_t reach = 0;              // The end of the furthest load from a start.
  std::vector<uint8_t> shuffles;  // For weaves by table: [output][input][byte].
};

// The kernels of the current SIMD target. `bytes` is the size of an element: 1, 2, 4 or 8.

MoveKernel CopyRunsKernel(int64_t length);
// Bypasses the cache for whole lines, and prefetches as it goes. Follow it with FinishStreaming.
MoveKernel StreamRunsKernel();
void FinishStreaming();
// Repeats one source element along each run, of a block or more.
MoveKernel SplatRunsKernel(int64_t bytes);
// Between nibbles and the low halves of bytes.
MoveKernel UnpackRunsKernel();
MoveKernel PackRunsKernel();

// These are null where the target has no vectors.
MoveKernel TransposeKernel(int64_t bytes, int64_t rows, int64_t columns);
// Weave interleaves `ways` rows (missing ones are zeros) into one contiguous run, and unweave takes
// one apart. `ways` is at most 8 and fewer than a block's elements, and `length` at least as many.
// Where `ways` is no power of two they need `shuffles`.
MoveKernel WeaveKernel(int64_t bytes, int64_t ways, int64_t length);
MoveKernel UnweaveKernel(int64_t bytes, int64_t ways, int64_t length);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_MOVE_H_
