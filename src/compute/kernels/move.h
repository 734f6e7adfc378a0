// Kernels that move elements without changing them. Offsets and strides count bytes, except on the
// 4-bit side of a nibble kernel, where they count elements.
//
// A move is a kernel with a description of its work. Take an image of 224 by 224 RGB bytes that is
// to become three planes. The kernel deinterleaves 3 ways: it loads 16 pixels as three blocks,
// shuffles them into one block of each colour, and stores those. Its InterleaveWork has the length
// 50,176 and the stream offsets {0, 50176, 100352}, and there is one start for each image.

#ifndef TFMT_COMPUTE_KERNELS_MOVE_H_
#define TFMT_COMPUTE_KERNELS_MOVE_H_

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "compute/kernels/loop.h"
#include "compute/kernels/prefetch.h"

namespace tfmt {

// The unit within which vectors shuffle.
inline constexpr int64_t kBlockBytes = 16;

class FieldPort;

struct MoveArgs {
  const uint8_t* from;
  uint8_t* to;
  const uint8_t* from_end;  // A kernel may load bytes that it does not need, up to here.
  Prefetcher* prefetcher;   // A move reports to it the bytes that it stores.
  // Elements from the pointer to the first, on a side that is 4-bit (0 or 1) or swizzled.
  int64_t skew = 0;
  // A side with fields has these in place of a pointer. Its index is that of its first value.
  const FieldPort* port = nullptr;
  Offsets indices = {};
};

struct Swizzle;
struct Move;
using MoveKernel = void (*)(const Move&, const MoveArgs&);

// A run is contiguous on both sides. There is one at each step of three nested loops.
struct RunWork {
  int64_t length = 0;  // In elements: bytes, or for the kernels that pack and unpack, nibbles.
  Loop group = {};     // The innermost loop, which is unrolled.
  Loop inner = {};
  Loop outer = {};
};

// Element c of source row r goes to element r of destination column c.
struct TransposeWork {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  // A table that is not empty takes the place of its stride.
  std::vector<int64_t> row_offsets = {};
  std::vector<int64_t> column_offsets = {};
  int64_t column_bytes = 0;  // What may be stored for a column. Zeros follow the last row.
  int64_t reach = 0;         // The end of the furthest load from a start.
};

// On one side, a few streams of elements lie apart. On the other, their elements alternate.
struct InterleaveWork {
  int64_t element_bytes = 0;
  int64_t ways = 0;    // The elements that alternate, including any that have no stream.
  int64_t length = 0;  // The elements of each stream.
  std::vector<int64_t> stream_offsets = {};
  Loop outer = {};                     // The work is repeated at each of its steps.
  std::vector<uint8_t> shuffles = {};  // [output][input][byte], if `ways` is no power of two.
};

// A fixed pattern fills some contiguous blocks of the destination, at each step of two loops.
struct ShuffleWork {
  int64_t blocks = 0;
  std::vector<int64_t> loads = {};     // [block][load]: the offset in the source.
  std::vector<uint8_t> shuffles = {};  // [block][load][byte]
  Loop inner = {};
  Loop outer = {};
  std::optional<Offsets> last = {};  // One more step of `inner`, which overlaps the one before.
};

// Single elements go through a format's offset function. Here all offsets count elements.
struct SwizzleWork {
  const Swizzle* swizzle = nullptr;
  Loop loop = {};
};

// A FieldPort takes a run of values at each step of `rows`. Here all offsets count values.
struct PortWork {
  int64_t length = 0;
  Loop rows = {};
  bool stream = false;
};

// A kernel does its work once at each of `starts`.
struct Move {
  MoveKernel kernel = nullptr;
  const char* name = "";
  std::variant<RunWork, TransposeWork, InterleaveWork, ShuffleWork, SwizzleWork, PortWork> work =
      {};
  std::vector<Offsets> starts = {};
  double cycles = 0;  // A rough cost with all data in the cache, to choose among moves.
  // Where in the scratch memory a side lies, for a transfer that takes several moves.
  std::optional<int64_t> from_scratch = {};
  std::optional<int64_t> to_scratch = {};
};

struct MatrixShape {
  int64_t rows;
  int64_t columns;
  // Whether the rows, and the columns, are a constant stride apart. A kernel that needs tables
  // clears these.
  bool even_rows;
  bool even_columns;
  // Each of these is valid only if its side is evenly spaced.
  int64_t row_stride;
  int64_t column_stride;
};

// The kernels of the current SIMD target. `bytes` is the size of an element: 1, 2, 4 or 8.

// These take a RunWork. `group` may be 2 or 4 if `length` is a power of two from 4 to 64, and
// must otherwise be 1.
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

// The rest are null if the target has no vectors.

MoveKernel TransposeKernel(int64_t bytes, MatrixShape& shape);
// Writes whole lines. With `stream` it bypasses the cache, and each column must start at a line.
// It is also null for shapes that it does not suit.
MoveKernel LineTransposeKernel(int64_t bytes, const MatrixShape& shape, bool stream);

// Interleaving stores zeros for the ways that have no stream. Both require that `ways` is at most 8
// and at most a block's elements, and that `length` is at least a block's elements.
MoveKernel InterleaveKernel(int64_t bytes, int64_t ways, int64_t length);
MoveKernel DeinterleaveKernel(int64_t bytes, int64_t ways, int64_t length);

// Makes each block from `loads` shuffled loads. It is null for more than 4 loads.
MoveKernel ShuffleKernel(int64_t loads);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_MOVE_H_
