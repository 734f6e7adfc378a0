// The last step of decoding, and of quantizing: between codes and values, with a scale, a zero and
// an offset for each group of neighbours.

#ifndef TFMT_COMPUTE_KERNELS_AFFINE_H_
#define TFMT_COMPUTE_KERNELS_AFFINE_H_

#include <cstdint>

#include "compute/kernels/prefetch.h"
#include "core/encoding/encoding.h"
#include "tfmt/dtype.h"

namespace tfmt {

// Every count is a multiple of this.
inline constexpr int64_t kAffineStep = 32;
inline constexpr size_t kStreamAlignment = 16;

// Whether the kernels take groups of this size.
inline bool IsAffineGroup(int64_t size) {
  return size == 1 || size == 16 || size % kAffineStep == 0;
}

// Group i has values[i * step]. The step is 1, or in groups of more than one value it may be 0.
struct PerGroup {
  const float* values;
  int64_t step;
};

struct AffineGroups {
  int64_t size;
  PerGroup scale;
  PerGroup zero;
  PerGroup offset;
  const float* levels = nullptr;  // For TableDecodeKernel: what each of 16 codes stands for.
};

// out = scale * (code - zero) + offset, each operation rounded to f32. `out` needs no alignment,
// unless `stream` is true. Then it needs kStreamAlignment. The kernel reports the number of values
// to the prefetcher.
using DecodeKernel = void (*)(const void* codes, const AffineGroups& groups, uint8_t* out,
                              int64_t count, bool stream, Prefetcher& prefetcher);

// code = round((value - offset) * scale) + zero, within 0 and `highest`. So this scale is the
// inverse of the one above.
using EncodeKernel = void (*)(const float* values, const AffineGroups& groups, float highest,
                              uint8_t* codes, int64_t count, Prefetcher& prefetcher);

// These give the kernels of the current SIMD target.

// `codes` is u8 or f32, and `out` is f32, f16 or bf16. The offsets are read only if `offsets` is
// true. From u8 codes to bf16, no term may be NaN.
DecodeKernel AffineDecodeKernel(DType codes, DType out, int64_t group_size, bool offsets);
// A quicker one for u8 codes below 16, in groups that are multiples of kAffineStep. Null if the
// target has none for `out`.
DecodeKernel TableDecodeKernel(DType out);
EncodeKernel AffineEncodeKernel(Encoding::Rounding rounding, int64_t group_size);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_KERNELS_AFFINE_H_
