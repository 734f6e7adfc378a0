// Kernels that move elements without changing them. Offsets and strides count bytes, except on the
// 4-bit side of a nibble kernel, where they count elements.

#ifndef TFMT_COMPUTE_KERNELS_MOVE_H_
#define TFMT_COMPUTE_KERNELS_MOVE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "compute/kernels/loop.h"
#include "compute/kernels/prefetch.h"

namespace tfmt {

// The unit within which vectors shuffle.
inline constexpr int64_t kBlockBytes = 16;

struct MoveArgs {
  const uint8_t* from;
  uint8_t* to;
  const uint8_t* from_end;  // A kernel may load bytes that it does not need, up to here.
  Prefetcher* prefetcher;   // A move reports to it the bytes that it stores.
  // Elements from the pointer to the first, on a side that is 4-bit (0 or 1) or swizzled.
  int64_t skew = 0;
};

struct Swizzle;
struct Move;
using MoveKernel = void (*)(const Move&, const MoveArgs&);

// A kernel with its tables. It does its inner work once at each of `starts`.
struct Move {
  MoveKernel kernel = nullptr;
  const char* name = "";
  // Where in the scratch memory a side lies, for a transfer that takes several moves.
  std::optional<int64_t> from_scratch = {};
  std::optional<int64_t> to_scratch = {};
  std::vector<Offsets> starts = {};
  double cycles = 0;  // A rough cost with all data in the cache, to choose among moves.

  const Swizzle* swizzle = nullptr;

  // Runs: `length` contiguous bytes or nibbles, for each of a group, at each step of two loops.
  // Weaves: `length` elements of each row or column, at each step of `outer`; `inner` gives the
  // elements' strides. Transposes: `group` counts the rows and `inner` the columns. `length` bytes
  // may be stored per column, zeros following the last row. Shuffles: a block at each of `columns`,
  // made from loads at `rows`, for each step of two loops; `inner` has one more step at `last`.
  int64_t length = 0;
  Loop group = {};
  Loop inner = {};
  Loop outer = {};
  std::optional<Offsets> last = {};

  // Transposes and weaves move element c of source row r to element r of destination column c.
  // The tables are empty where a stride serves.
  std::vector<int64_t> rows = {};
  std::vector<int64_t> columns = {};
  int64_t reach = 0;                   // The end of the furthest load from a start.
  std::vector<uint8_t> shuffles = {};  // For weaves by table: [output][input][byte].
};

struct MatrixShape {
  int64_t rows;
  int64_t columns;
  // Whether they are a constant stride apart. A kernel that needs tables clears these.
  bool even_rows;
  bool even_columns;
  // Where they are even.
  int64_t row_stride;
  int64_t column_stride;
};

// The kernels of the current SIMD target. `bytes` is the size of an element: 1, 2, 4 or 8.

// `group` is 1, or for runs of 4 to 64 bytes that are a power of two, 2 or 4.
MoveKernel CopyRunsKernel(int64_t length, int64_t group);
// Bypasses the cache for whole lines. Follow it with FinishStreaming.
MoveKernel StreamRunsKernel();
void FinishStreaming();
// Repeats one source element along each run, of a block or more.
MoveKernel SplatRunsKernel(int64_t bytes);
// Between nibbles and the low halves of bytes.
MoveKernel UnpackRunsKernel();
MoveKernel PackRunsKernel();
// Of each pair of runs in `group`, one gets the low halves of both runs' bytes, and one the high.
MoveKernel CrossRunsKernel();

// These are null where the target has no vectors.
MoveKernel TransposeKernel(int64_t bytes, MatrixShape& shape);
// Writes whole lines. With `stream` it bypasses the cache, and each column must start at a line.
// It is also null for shapes that it does not suit.
MoveKernel LineTransposeKernel(int64_t bytes, const MatrixShape& shape, bool stream);
// Weave interleaves `ways` rows (missing ones are zeros) into one contiguous run, and unweave takes
// one apart. `ways` is at most 8 and at most a block's elements, and `length` at least a block's.
// Where `ways` is no power of two they need `shuffles`.
MoveKernel WeaveKernel(int64_t bytes, int64_t ways, int64_t length);
MoveKernel UnweaveKernel(int64_t bytes, int64_t ways, int64_t length);

// Each block is made from `loads` loads, each by one of `shuffles`. Null for over 4 loads.
MoveKernel ShuffleKernel(int64_t loads);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_MOVE_H_
