// Kernels between the bits of codes and floats, with a scale, a zero and an offset for each group.
//
// They go along a row in steps of 32 codes. A loader takes the codes of a step from their bits into
// registers, and a storer does the reverse. Take ggml's q4_0, whose 16 bytes hold the codes 0 to 15
// in their low halves and 16 to 31 in their high halves. Its loader shuffles those bytes into
// 16-bit lanes, shifts each lane by a multiplication, and masks it. fields/code_access.h picks the
// loader and the storer from a field's digits.
#ifndef TFMT_CPU_KERNELS_CODES_H_
#define TFMT_CPU_KERNELS_CODES_H_

#include <array>
#include <cstdint>

#include "cpu/kernels/prefetch.h"
#include "encoding/encoding.h"
#include "tfmt/dtype.h"

namespace tfmt {

inline constexpr int64_t kCodeStep = 32;
inline constexpr int64_t kWindowCodes = kCodeStep / 2;
// A loader gives each number plus this, which costs less than converting it to a float.
inline constexpr float kLoadedBase = 0x1p23F;

// How the codes of a step lie. Each half of a step lies in a window, which starts at some byte. A
// record is one step, unless the shape's comment says otherwise.
enum class CodeShape {
  kBytes,  // Whole bytes, one after another.

  // Only loaders have these.
  kFloats,         // f32, one after another.
  kWords,          // One in each 32-bit word, at the same shift.
  kOnePiece,       // Anywhere in the 16 bytes of their window.
  kTwoPieces,      // The same, with some bits or some codes in a second window.
  kOnePieceEach,   // As kOnePiece, with a piece for each step of a record.
  kTwoPiecesEach,  // As kTwoPieces, with two pieces for each step of a record.

  // Only storers have these.
  kHalves,         // Codes i and 16 + i share byte i.
  kHalvesAndBits,  // The same, and the fifth bit of code i is bit i of the second window.
  kNeighbours,     // Codes 2i and 2i + 1 share byte i.
};

// Where the codes of one step lie in their record. Shapes without pieces use only the windows.
struct alignas(64) CodePiece {
  // For each 16-bit lane, the two bytes of its window that it takes, and what it is multiplied by.
  // The upper half of the product has the bits in their place.
  std::array<uint8_t, 2 * kCodeStep> shuffle = {};
  std::array<uint16_t, kCodeStep> multipliers = {};
  std::array<int32_t, 2> windows = {0, kWindowCodes};
  int32_t shift = 0;  // For kWords.
};

// The code of a step that a 16-bit lane holds, where a vector has `lanes` floats. In this order,
// interleaving the lanes with others gives two vectors of floats that are in order.
constexpr int64_t CodeInLane(int64_t lane, int64_t lanes) {
  const int64_t own = lane % (2 * lanes);
  return lane - own + own / 8 * 4 + own % 4 + own / 4 % 2 * lanes;
}

// The codes along a row. It is a series of records, whose steps all lie as `pieces` say.
struct CodeRow {
  uint8_t* first;
  int64_t record_bytes;
  const CodePiece* pieces;
  const CodePiece* pieces_end;
  std::array<uint16_t, 2> masks = {0xFF, 0};  // Of the bits that each piece gives.
  uint16_t flip = 0;  // These bits of a code are stored inverted. See FlipOf.
};

// Arrays with a number for each group of neighbours. The size is 1, 16 or a multiple of kCodeStep.
struct GroupTerms {
  int64_t size;
  const float* zeros;
  const float* scales;
  const float* offsets;
  const float* levels = nullptr;  // What each of 16 numbers stands for, if the kernel takes that.
};

// All counts are multiples of kCodeStep. Kernels report 4 bytes for each value to the prefetcher.

// out = scale * (code - zero) + offset, each operation rounded to f32. Unless the codes are floats
// or have levels, each zero must have kLoadedBase added. For bf16, a term that is NaN must have 0
// in its lower 16 bits. `out` needs no alignment.
using DecodeKernel = void (*)(const CodeRow& codes, const GroupTerms& terms, uint8_t* out,
                              int64_t count, bool stream, Prefetcher& prefetcher);

struct Decoding {
  CodeShape shape;
  DType out;  // f32, f16 or bf16.
  int64_t group_size;
  bool only_scales = false;  // There are no offsets, and the first zero serves all groups.
  bool levels = false;       // The codes have at most 4 bits, and GroupTerms has their levels.
};

// code = round((value - offset) * scale) + zero, within 0 and `highest`. So this scale is the
// inverse of the one above.
using EncodeKernel = void (*)(const uint8_t* values, const GroupTerms& terms, float highest,
                              const CodeRow& codes, int64_t count, Prefetcher& prefetcher);

// Adds its group's shift to each code, and returns the greatest sum as an unsigned 16-bit number.
// The group size is a multiple of kCodeStep.
using ShiftKernel = int (*)(const CodeRow& from, const int16_t* shifts, int64_t group_size,
                            const CodeRow& to, int64_t count, Prefetcher& prefetcher);

// These give the kernels of the current SIMD target. One without vectors has only kFloats and
// kBytes, and no levels. Groups of 1 need one of those two shapes, and no levels.
// It is null if the decoding has `only_scales` and the kernel has no such form.
DecodeKernel DecodeKernelOf(const Decoding& decoding);
// `values` is f32, f16 or bf16. Unless it is f32 and the shape is kBytes, the group size must be a
// multiple of kCodeStep.
EncodeKernel EncodeKernelOf(DType values, CodeShape shape, Encoding::Rounding rounding,
                            int64_t group_size);
ShiftKernel ShiftKernelOf(CodeShape from, CodeShape to);

// The row of an array of bytes, or of floats.
inline CodeRow DenseRow(uint8_t* first, int64_t code_bytes = 1) {
  static constexpr CodePiece kInOrder = {};
  return {first, kCodeStep * code_bytes, &kInOrder, &kInOrder + 1};
}

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_CODES_H_
