#include "cpu/kernels/bit_moves.h"

#include <algorithm>

#include "cpu/kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/bit_moves.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

void MoveBits(absl::Span<const BitChunk> chunks, const BitTerm* terms, const Records* sources,
              const Records* targets, int64_t count, Prefetcher& /*prefetcher*/) {
  for (int64_t record = 0; record < count; ++record) {
    const BitTerm* term = terms;
    for (const BitChunk& chunk : chunks) {
      ChunkBytes bytes = chunk.flip;
      for (const BitTerm* end = term + chunk.terms; term != end; ++term) {
        const Records& source = sources[term->source];
        const uint8_t* from = source.first + record * source.step + term->offset;
        for (int i = 0; i < kChunkBytes; ++i) {
          const int byte = from[term->shuffle[i]];
          const int moved =
              term->tests ? -int{(byte & term->tested[i]) != 0} : byte << 8 >> (8 + term->shift);
          bytes[i] ^= moved & term->mask[i];
        }
      }
      const Records& target = targets[chunk.target];
      std::copy(bytes.begin(), bytes.end(), target.first + record * target.step + chunk.offset);
    }
  }
}

#else

template <int kBlocks>
HWY_INLINE Vector<kBlocks> InEachBlock(const ChunkBytes& bytes) {
  return hn::LoadDup128(Bytes<kBlocks>(), bytes.data());
}

// Works on kVectors * kBlocks records at once, so that reading a term costs little for each.
template <int kVectors, int kBlocks>
HWY_INLINE void MoveBatch(absl::Span<const BitChunk> chunks, const BitTerm* term,
                          const Records* sources, const Records* targets, int64_t record,
                          Prefetcher& prefetcher) {
  const Bytes<kBlocks> d;
  const hn::Repartition<uint16_t, Bytes<kBlocks> > shorts;
  for (const BitChunk& chunk : chunks) {
    prefetcher.Advance(kVectors * kBlocks);
    Vector<kBlocks> sums[kVectors];
    TFMT_UNROLL for (auto& sum : sums) sum = InEachBlock<kBlocks>(chunk.flip);
    for (const BitTerm* end = term + chunk.terms; term != end; ++term) {
      const auto [first, step] = sources[term->source];
      const uint8_t* from = first + record * step + term->offset;
      const auto shuffle = InEachBlock<kBlocks>(term->shuffle);
      const auto mask = InEachBlock<kBlocks>(term->mask);
      const auto add = [&, step = step](auto moved) TFMT_INLINE_LAMBDA {
        TFMT_UNROLL for (auto& sum : sums) {
          const auto bytes = hn::TableLookupBytes(LoadBlocks<kBlocks>(from, from + step), shuffle);
          sum = hn::Xor(sum, hn::And(hn::BitCast(d, moved(bytes)), mask));
          from = Opaque(from + kBlocks * step);
        }
      };
      const int shift = term->shift;
      if (term->tests) {
        const auto tested = InEachBlock<kBlocks>(term->tested);
        add([&](auto v) TFMT_INLINE_LAMBDA {
          return hn::VecFromMask(d, hn::Eq(hn::And(v, tested), tested));
        });
      } else if (shift == 0) {
        add([](auto v) TFMT_INLINE_LAMBDA { return v; });
      } else if (shift > 0) {
        add([&](auto v)
                TFMT_INLINE_LAMBDA { return hn::ShiftRightSame(hn::BitCast(shorts, v), shift); });
      } else {
        add([&](auto v)
                TFMT_INLINE_LAMBDA { return hn::ShiftLeftSame(hn::BitCast(shorts, v), -shift); });
      }
    }
    const auto [first, step] = targets[chunk.target];
    uint8_t* to = first + record * step + chunk.offset;
    TFMT_UNROLL for (int i = 0; i < kVectors * kBlocks; ++i) {
      hn::StoreU(BlockOf<kBlocks>(sums[i / kBlocks], i % kBlocks), Bytes<1>(), to);
      to = Opaque(to + step);
    }
  }
}

// A last batch goes over some records again.
template <int kVectors, int kBlocks>
void MoveBatches(absl::Span<const BitChunk> chunks, const BitTerm* terms, const Records* sources,
                 const Records* targets, int64_t count, Prefetcher& prefetcher) {
  constexpr int64_t kBatch = kVectors * kBlocks;
  for (int64_t record = 0; record < count; record += kBatch) {
    MoveBatch<kVectors, kBlocks>(chunks, terms, sources, targets, std::min(record, count - kBatch),
                                 prefetcher);
  }
}

void MoveBits(absl::Span<const BitChunk> chunks, const BitTerm* terms, const Records* sources,
              const Records* targets, int64_t count, Prefetcher& prefetcher) {
  const auto move = count >= 8 * kMostBlocks   ? MoveBatches<8, kMostBlocks>
                    : count >= 4 * kMostBlocks ? MoveBatches<4, kMostBlocks>
                    : count >= 2 * kMostBlocks ? MoveBatches<2, kMostBlocks>
                                               : MoveBatches<1, 1>;
  move(chunks, terms, sources, targets, count, prefetcher);
}

#endif

void StreamCopy(const uint8_t* from, uint8_t* to, int64_t bytes) {
  const hn::CappedTag<uint8_t, kLineBytes> d;
  const int64_t whole = hn::MaxLanes(d) < kChunkBytes ? 0 : bytes & -kLineBytes;
  for (int64_t i = 0; i < whole; i += hn::MaxLanes(d))
    hn::Stream(hn::LoadU(d, from + i), d, to + i);
  std::copy(from + whole, from + bytes, to + whole);
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

BitKernel MoveBitsKernel() { return TFMT_DISPATCH(MoveBits); }

void CopyPastCache(const uint8_t* from, uint8_t* to, int64_t bytes) {
  TFMT_DISPATCH(StreamCopy)(from, to, bytes);
  FinishStreaming();
}

}  // namespace tfmt
#endif
