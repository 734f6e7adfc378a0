// Kernels that move elements without changing them. Offsets and strides count bytes, except on the
// 4-bit side of a nibble kernel, where they count elements.
//
// A move is a kernel with a description of its work. Take an image of 224 by 224 RGB bytes that is
// to become three planes. Its kernel takes 3 streams apart: each step loads 16 pixels as three
// blocks, shuffles them into one block of each colour, and stores those. Its ZipWork has the
// offsets {0, 16, 32} to load and {0, 50176, 100352} to store, and there is a start for each 16
// pixels.

#ifndef TFMT_CPU_KERNELS_MOVE_H_
#define TFMT_CPU_KERNELS_MOVE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "cpu/kernels/loop.h"
#include "cpu/kernels/prefetch.h"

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

// A step of a zip loads one vector from each of a few streams, and stores their elements in
// alternation, on the mixed side. With as many streams as a vector has elements, that is a
// transpose.
struct ZipShape {
  // The bytes of each load or store on the mixed side, and how many of them a step has.
  int64_t piece() const { return by_blocks ? kBlockBytes : width; }
  int64_t pieces() const { return by_blocks ? ways * (width / kBlockBytes) : ways; }
  // The offsets that a step has in a table, and those of them that are for loads.
  int64_t offsets() const { return ways + pieces(); }
  int64_t loads() const { return apart ? pieces() : ways; }
  // Whether each two steps must store the two halves of the same lines.
  bool TakesPairs() const { return stream && apart && width < kLineBytes; }

  int64_t bytes;   // Of an element: a power of two up to a block.
  int64_t ways;    // The elements that alternate: a power of two, or by blocks also 3, 5, 6 or 7.
  int64_t width;   // The bytes of a vector.
  bool apart;      // It does the reverse, so it loads the mixed side.
  bool by_blocks;  // Each block of the mixed side has its own address, and not only each vector.
  bool stream;     // It stores past the cache. Its stores must make up whole lines.
  // All ways have streams, and each four loads of a step are evenly spaced, as its stores are. A
  // kernel then reads only every fourth offset. Only a transpose that loads by blocks has such a
  // kernel.
  bool even = false;
};

// Steps with fewer bytes should come several to a start.
inline constexpr int64_t kLongStepBytes = 512;

// Some steps, to be done at each of some starts.
struct ZipBatch {
  const uint8_t* from;
  uint8_t* to;
  std::span<const Offsets> starts;
  std::span<const int64_t> offsets;
};

struct ZipWork;
using ZipKernel = void (*)(const ZipWork&, const ZipBatch&, Prefetcher&);

struct ZipWork {
  ZipKernel kernel = nullptr;
  ZipShape shape = {};
  int64_t rows = 0;  // Of the matrix, to describe it.
  int64_t columns = 0;
  int64_t streams = 0;                // Further ways are zipped as zeros, or dropped when unzipped.
  std::vector<int64_t> offsets = {};  // For each step from a start: of its loads, then its stores.
  int64_t reach = 0;                  // The end of the furthest load from a start.
  int64_t furthest_start = 0;         // In the source.
  std::vector<uint8_t> shuffles = {};  // [output][input][byte], if `ways` is no power of two.
  // A transpose that stores by blocks stores `blocks` of them in each step. The first
  // `whole_blocks` are stored whole, and the others only have `block_bytes`.
  int64_t blocks = 0;
  int64_t whole_blocks = 0;
  int64_t block_bytes = 0;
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
  std::variant<RunWork, ZipWork, ShuffleWork, SwizzleWork, PortWork> work = {};
  std::vector<Offsets> starts = {};
  double cycles = 0;  // A rough cost with all data in the cache, to choose among moves.
  // Where in the scratch memory a side lies, for a transfer that takes several moves.
  std::optional<int64_t> from_scratch = {};
  std::optional<int64_t> to_scratch = {};
};

// The kernels of the current SIMD target. `bytes` is the size of an element: 1, 2, 4 or 8.

// These take a RunWork. `group` may be 2 or 4 if `length` is a power of two from 4 to 64, and
// must otherwise be 1.
MoveKernel CopyRunsKernel(int64_t length, int64_t group);
// Bypasses the cache, for runs of a line or more. The destination is complete only after this
// thread has called FinishStreaming.
MoveKernel StreamRunsKernel();
// Streams only the parts of lines at the two ends of each run. A run must start inside a line, and
// its length must be whole lines. Its source has its first 64 bytes, and then its last 64.
MoveKernel StreamBordersKernel();
void FinishStreaming();
// Repeats one source element along each run, of a block or more.
MoveKernel SplatRunsKernel(int64_t bytes);
// Between nibbles and the low halves of bytes.
MoveKernel UnpackRunsKernel();
MoveKernel PackRunsKernel();
// Of each pair of runs in `group`, one gets the low halves of both runs' bytes, and one the high.
MoveKernel CrossRunsKernel();

// The rest are null if the target has no vectors.

// It is also null for a shape that no kernel has.
ZipKernel ZipKernelOf(const ZipShape& shape);
// The kernel of a move with a ZipWork.
void RunZip(const Move& move, const MoveArgs& args);

// Makes each block from `loads` shuffled loads. It is null for more than 4 loads.
MoveKernel ShuffleKernel(int64_t loads);

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_MOVE_H_
