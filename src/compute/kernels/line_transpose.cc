// Transposes that write a whole cache line of each column at once, so that they can write past the
// cache straight from registers.

#include <algorithm>
#include <bit>
#include <numeric>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/line_transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

constexpr int kBlocks = HWY_MAX_BYTES / kBlockBytes;
constexpr int kLineVectors = kLineBytes / HWY_MAX_BYTES;

// With wide elements, the 32 registers of AVX-512 hold a whole line of each row too.
template <int kBytes>
constexpr int kColumnBlocks = kBlocks == 4 && kBytes >= 4 ? 4 : 1;

// Makes v[c] from block c of each of kBlocks rows, which are `stride` apart.
template <int kCount>
HWY_INLINE void LoadRows(const uint8_t* at, int64_t stride, Vector<kBlocks> (&v)[kCount]) {
#if HWY_TARGET == HWY_AVX2
  v[0] = LoadBlocks<2>(at, at + stride);
#else
  const Bytes<4> d;
  if constexpr (kCount == 1) {
    v[0] = hn::Combine(d, LoadBlocks<2>(at + 2 * stride, at + 3 * stride),
                       LoadBlocks<2>(at, at + stride));
  } else {
    TFMT_UNROLL for (int i = 0; i < 4; ++i) v[i] = hn::LoadU(d, at + i * stride);
    // Taking the even blocks apart from the odd ones, twice, transposes four by four of them.
    TFMT_UNROLL for (int round = 0; round < 2; ++round) {
      const __m512i a = v[0].raw, b = v[1].raw, c = v[2].raw, e = v[3].raw;
      v[0].raw = _mm512_shuffle_i32x4(a, b, 0x88);
      v[1].raw = _mm512_shuffle_i32x4(c, e, 0x88);
      v[2].raw = _mm512_shuffle_i32x4(a, b, 0xDD);
      v[3].raw = _mm512_shuffle_i32x4(c, e, 0xDD);
    }
  }
#endif
}

template <int kBytes, bool kStream>
HWY_INLINE void TransposeStep(const uint8_t* from, int64_t row_stride, uint8_t* to,
                              int64_t column_stride) {
  constexpr int kSide = kBlockBytes / kBytes;
  constexpr int kCount = kColumnBlocks<kBytes>;
  const Bytes<kBlocks> d;
  const int64_t square_stride = kSide * row_stride;
  Vector<kBlocks> v[kCount][kLineVectors][kSide];
  TFMT_UNROLL for (int part = 0; part < kLineVectors; ++part) {
    const uint8_t* row = from + part * kBlocks * square_stride;
    TFMT_UNROLL for (int i = 0; i < kSide; ++i, row = Opaque(row + row_stride)) {
      Vector<kBlocks> loaded[kCount];
      LoadRows(row, square_stride, loaded);
      TFMT_UNROLL for (int c = 0; c < kCount; ++c) v[c][part][i] = loaded[c];
    }
    TFMT_UNROLL for (int c = 0; c < kCount; ++c) Zip<kBytes, kSide, kBlocks>(v[c][part]);
  }
  TFMT_UNROLL for (int i = 0; i < kCount * kSide; ++i, to = Opaque(to + column_stride)) {
    TFMT_UNROLL for (int part = 0; part < kLineVectors; ++part) {
      if constexpr (kStream) {
        hn::Stream(v[i / kSide][part][i % kSide], d, to + part * HWY_MAX_BYTES);
      } else {
        hn::StoreU(v[i / kSide][part][i % kSide], d, to + part * HWY_MAX_BYTES);
      }
    }
  }
}

// The rows that are done together. More of them make longer runs in the destination. But a step
// that reads part of a line needs that line to stay in the first-level cache, which has 8 ways of
// 4 kB or more, and a stride with a large power of two in it reaches few of the cache's sets.
template <int kBytes>
int64_t BandRows(int64_t row_stride) {
  if (kColumnBlocks<kBytes> == 4) return 2 * kLineBytes / kBytes;
  return 8 * (4096 / std::max(std::gcd(row_stride, 4096), kLineBytes));
}

// A last step that would not fit overlaps the one before it.
template <int kBytes, bool kStream>
void TransposeLines(const Move& move, const MoveArgs& args) {
  constexpr int64_t kRowStep = kLineBytes / kBytes;
  constexpr int64_t kColumnStep = kColumnBlocks<kBytes> * kBlockBytes / kBytes;
  const auto& work = std::get<TransposeWork>(move.work);
  const Loop rows = {.size = work.rows, .from = work.row_stride};
  const Loop columns = {.size = work.columns, .to = work.column_stride};
  const int64_t band_rows = BandRows<kBytes>(rows.from);
  Prefetcher prefetcher = *args.prefetcher;
  for (const Offsets start : move.starts) {
    const uint8_t* from = args.from + start.from;
    uint8_t* to = args.to + start.to;
    for (int64_t band = 0; band < rows.size; band += band_rows) {
      const int64_t band_end = std::min(band + band_rows, rows.size);
      for (int64_t column = 0; column < columns.size; column += kColumnStep) {
        const int64_t c = std::min(column, columns.size - kColumnStep);
        for (int64_t row = band; row < band_end; row += kRowStep) {
          const int64_t r = std::min(row, rows.size - kRowStep);
          // Streaming does the work of two moves, and reports that of both.
          prefetcher.Advance(kColumnStep * kLineBytes * (kStream ? 2 : 1));
          TransposeStep<kBytes, kStream>(from + r * rows.from + c * kBytes, rows.from,
                                         to + c * columns.to + r * kBytes, columns.to);
        }
      }
    }
  }
  *args.prefetcher = prefetcher;
}

// Whether steps of `step` cover `count` with little overlap.
bool Fills(int64_t count, int64_t step) { return count % step == 0 || count >= 4 * step; }

template <int kBytes>
MoveKernel LineTransposeOf(const MatrixShape& shape, bool stream) {
  if (!Fills(shape.rows, kLineBytes / kBytes) ||
      !Fills(shape.columns, kColumnBlocks<kBytes> * kBlockBytes / kBytes)) {
    return nullptr;
  }
  if (BandRows<kBytes>(shape.row_stride) < kLineBytes / kBytes) return nullptr;
  // Streaming half lines is up to three times slower if two of a step's columns have the same
  // offset in their pages.
  if (kLineVectors > 1 && std::gcd(shape.column_stride, 4096) * (kBlockBytes / kBytes) > 4096)
    return nullptr;
  if (stream) return TransposeLines<kBytes, true>;
  if constexpr (kColumnBlocks<kBytes> == 4) return TransposeLines<kBytes, false>;
  return nullptr;
}

MoveKernel PickLineTranspose(int64_t bytes, const MatrixShape& shape, bool stream) {
  constexpr decltype(&LineTransposeOf<1>) kBySize[] = {LineTransposeOf<1>, LineTransposeOf<2>,
                                                       LineTransposeOf<4>, LineTransposeOf<8>};
  if (!shape.even_rows || !shape.even_columns) return nullptr;
  return kBySize[std::countr_zero(static_cast<uint64_t>(bytes))](shape, stream);
}

#else

MoveKernel PickLineTranspose(int64_t /*bytes*/, const MatrixShape& /*shape*/, bool /*stream*/) {
  return nullptr;
}

#endif

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

MoveKernel LineTransposeKernel(int64_t bytes, const MatrixShape& shape, bool stream) {
  return TFMT_DISPATCH(PickLineTranspose)(bytes, shape, stream);
}

}  // namespace tfmt
#endif
