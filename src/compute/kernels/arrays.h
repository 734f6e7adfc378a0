// Small loops over the arrays of an encoding's fields and parameters.
//
// They work in whole vectors. So unless a comment says otherwise, an array must be followed by
// kArraySlack bytes that may be read and written.

#ifndef TFMT_COMPUTE_KERNELS_ARRAYS_H_
#define TFMT_COMPUTE_KERNELS_ARRAYS_H_

#include <cstdint>

#include "core/encoding/encoding.h"

namespace tfmt {

inline constexpr int64_t kArraySlack = 512;

// The values that a code can stand for, in rising order.
struct Levels {
  float lowest;
  float highest;
  // Null if they are the whole numbers between those. Otherwise all `count` of them.
  const float* values;
  int count;
};

// Sums over a group, of its values x and their nearest levels q.
struct Moments {
  float* q;
  float* qq;
  float* qx;
};

// For each group, the best scale and offset so far, and their squared error less a constant.
struct Lines {
  float* scales;
  float* offsets;
  float* errors;
};

struct ArrayKernels {
  // out = a op b, for an `op` of two operands. An operand with a step of 0 is one number.
  void (*combine)(Encoding::Instruction op, const float* a, int a_step, const float* b, int b_step,
                  float* out, int64_t count);
  // out = float(numbers) - bias, for unsigned numbers of 1 or 2 bytes.
  void (*widen)(const uint8_t* numbers, int bytes, float bias, float* out, int64_t count);
  // Writes each number `times` times.
  void (*repeat)(const float* numbers, int64_t times, float* out, int64_t count);
  // Entries of `width` values, by indices of 1, 2 or 4 bytes. The table needs no slack.
  void (*look_up)(const uint8_t* indices, int bytes, const float* table, int64_t width, float* out,
                  int64_t count);
  // The same for a table of 16 bytes.
  void (*look_up_bytes)(const uint8_t* indices, const uint8_t* table, uint8_t* out, int64_t count);
  // out = the place of the level nearest to x, of at most 256 listed levels.
  void (*nearest)(const float* x, const Levels& levels, uint8_t* out, int64_t count);
  // The least and greatest value of each group. False if there is a NaN. `x` needs no slack.
  bool (*extremes)(const float* x, int64_t group_size, float* lows, float* highs, int64_t groups);
  // Value k of group i is x[k * pitch + i], and q is the level nearest to (x - offset) * inverse.
  void (*moments)(const float* x, int64_t pitch, int64_t group_size, const float* inverses,
                  const float* offsets, const Levels& levels, const Moments& out, int64_t groups);
  // Fits x = scale * q + offset by least squares, and keeps that where it is the best so far. The
  // offset is 0 where it would be above `most_offset`. `sums` are those of x.
  void (*fit_lines)(const Moments& moments, const float* sums, int64_t group_size,
                    float most_offset, const Lines& best, int64_t groups);
};

// For the current SIMD target.
const ArrayKernels& CurrentArrayKernels();

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_ARRAYS_H_
