// Shuffles for the transposes and interleaves. They stay inside 16-byte blocks, where they are
// cheapest. A vector of two blocks does two at once, and one side then loads or stores its blocks
// apart.

// Included once per target.
#if defined(TFMT_CPU_KERNELS_BLOCKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_BLOCKS_INL_H_
#undef TFMT_CPU_KERNELS_BLOCKS_INL_H_
#else
#define TFMT_CPU_KERNELS_BLOCKS_INL_H_
#endif

#include <hwy/highway.h>

#include "cpu/kernels/move.h"
#include "cpu/kernels/vectors-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

inline constexpr int kMostBlocks = HWY_MAX_BYTES >= 2 * kBlockBytes ? 2 : 1;

template <int kBlocks>
using Bytes = hn::FixedTag<uint8_t, kBlocks * kBlockBytes>;
template <int kBlocks>
using Vector = hn::Vec<Bytes<kBlocks> >;

template <int kBlocks>
HWY_INLINE Vector<kBlocks> LoadBlocks(const uint8_t* first, const uint8_t* second) {
  const Bytes<1> d;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, first);
  } else {
    return hn::Combine(Bytes<kBlocks>(), hn::LoadU(d, second), hn::LoadU(d, first));
  }
}

template <int kBlocks>
HWY_INLINE Vector<1> BlockOf(Vector<kBlocks> vector, int block) {
  if constexpr (kBlocks == 1) {
    return vector;
  } else {
    return block == 0 ? hn::LowerHalf(Bytes<1>(), vector) : hn::UpperHalf(Bytes<1>(), vector);
  }
}

// A perfect shuffle of the elements in kCount blocks, done until it has interleaved them kWays
// ways. With kWays == kCount this interleaves the blocks; with kWays the elements of a block, it
// separates kCount interleaved streams. A transpose is both.
template <int kBytes, int kWays, int kBlocks, int kCount>
HWY_INLINE void Zip(Vector<kBlocks> (&v)[kCount]) {
  if constexpr (kWays > 1) {
    const Bytes<kBlocks> bytes;
    const hn::Repartition<hwy::UnsignedFromSize<kBytes>, Bytes<kBlocks> > d;
    Vector<kBlocks> zipped[kCount];
    TFMT_UNROLL for (int i = 0; i < kCount / 2; ++i) {
      const auto a = hn::BitCast(d, v[i]);
      const auto b = hn::BitCast(d, v[i + kCount / 2]);
      zipped[2 * i] = hn::BitCast(bytes, hn::InterleaveLower(d, a, b));
      zipped[2 * i + 1] = hn::BitCast(bytes, hn::InterleaveUpper(d, a, b));
    }
    TFMT_UNROLL for (int i = 0; i < kCount; ++i) v[i] = zipped[i];
    Zip<kBytes, kWays / 2, kBlocks>(v);
  }
}

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif  // TFMT_CPU_KERNELS_BLOCKS_INL_H_
