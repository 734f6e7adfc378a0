// Small loops over arrays with a number for each group of values, such as their scales.
//
// They work in whole vectors. So unless a comment says otherwise, an array must be followed by
// kArraySlack bytes that may be read and written.

#ifndef TFMT_CPU_KERNELS_GROUPS_H_
#define TFMT_CPU_KERNELS_GROUPS_H_

#include <cstdint>

#include "tfmt/dtype.h"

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

struct GroupKernels {
  // out = a / b, or 0 where that is not finite. With a step of 0, `a` is one number.
  void (*quotient)(const float* a, int a_step, const float* b, float* out, int64_t count);
  // Whether all are equal, taking NaN as equal to NaN.
  bool (*same_values)(const float* a, const float* b, int64_t count);
  // Whether each number times any byte is exact in f32.
  bool (*are_short)(const float* x, int64_t count);
  // Replaces each NaN by one that has 0 in its lower 16 bits.
  void (*shorten_nans)(float* x, int64_t count);
  // Writes each number `times` times.
  void (*repeat)(const float* numbers, int64_t times, float* out, int64_t count);
  // Entries of `width` values, by indices of 1, 2 or 4 bytes. The table needs no slack.
  void (*look_up)(const uint8_t* indices, int bytes, const float* table, int64_t width, float* out,
                  int64_t count);
  // The same for a table of 16 bytes.
  void (*look_up_bytes)(const uint8_t* indices, const uint8_t* table, uint8_t* out, int64_t count);
  // out = the place of the level nearest to x, of at most 256 listed levels.
  void (*nearest)(const float* x, const Levels& levels, uint8_t* out, int64_t count);
  // The least and greatest value of each group, with -0 below 0. False unless all values are
  // finite. No array needs slack. On a target with vectors, `x` may be f16 or bf16 in place of f32,
  // if groups have 32 values or more.
  bool (*extremes)(const uint8_t* x, DType dtype, int64_t group_size, float* lows, float* highs,
                   int64_t groups);
};

// For the current SIMD target.
const GroupKernels& CurrentGroupKernels();

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_GROUPS_H_
