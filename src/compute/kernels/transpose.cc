// Moves whose two sides are contiguous along different loops.
//
// All shuffles stay inside 16-byte blocks, where they are cheapest. A vector of two blocks does two
// of them at once, and one side then loads or stores its blocks apart.

#include <bit>
#include <cstring>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

MoveKernel PickTranspose(int64_t /*bytes*/, int64_t /*rows*/, int64_t /*columns*/) {
  return nullptr;
}
MoveKernel PickWeave(bool /*apart*/, int64_t /*bytes*/, int64_t /*ways*/, int64_t /*length*/) {
  return nullptr;
}

#else

namespace hn = hwy::HWY_NAMESPACE;

#define TFMT_UNROLL _Pragma("GCC unroll 16")

constexpr int kMostBlocks = HWY_MAX_BYTES >= 2 * kBlockBytes ? 2 : 1;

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

template <size_t kBytes>
HWY_INLINE void CopyEnds(const uint8_t* from, uint8_t* to, int64_t length) {
  std::memcpy(to, from, kBytes);
  std::memcpy(to + length - kBytes, from + length - kBytes, kBytes);
}

// Stores the first `length` bytes, 2 or more, of a block.
HWY_INLINE void StoreFirst(Vector<1> block, uint8_t* to, int64_t length) {
  if (length >= kBlockBytes) return hn::StoreU(block, Bytes<1>(), to);
  alignas(kBlockBytes) uint8_t bytes[kBlockBytes];
  hn::Store(block, Bytes<1>(), bytes);
  if (length >= 8) return CopyEnds<8>(bytes, to, length);
  if (length >= 4) return CopyEnds<4>(bytes, to, length);
  CopyEnds<2>(bytes, to, length);
}

// A perfect shuffle of the elements in kCount blocks, done until it has interleaved them kWays
// ways. With kWays == kCount this weaves the blocks; with kWays the elements of a block, it takes a
// weave of kCount apart. A transpose is both.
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

// Any rearrangement of the bytes in kCount blocks.
template <int kBlocks, int kCount>
HWY_INLINE void Shuffle(Vector<kBlocks> (&v)[kCount], const uint8_t* HWY_RESTRICT shuffles) {
  const Bytes<kBlocks> d;
  Vector<kBlocks> result[kCount];
  TFMT_UNROLL for (int out = 0; out < kCount; ++out) {
    result[out] = hn::Zero(d);
    TFMT_UNROLL for (int in = 0; in < kCount; ++in) {
      const auto indices = hn::LoadDup128(d, shuffles + (out * kCount + in) * kBlockBytes);
      result[out] = hn::Or(result[out], hn::TableLookupBytesOr0(v[in], indices));
    }
  }
  TFMT_UNROLL for (int i = 0; i < kCount; ++i) v[i] = result[i];
}

// Rows [first, last) of a transpose, where vectors would load past the end of the source.
HWY_NOINLINE void TransposeSingly(const Move& move, const uint8_t* from, uint8_t* to, int64_t bytes,
                                  int64_t first, int64_t last) {
  for (int64_t r = first; r < last; ++r) {
    for (int64_t c = 0; c < std::ssize(move.columns); ++c) {
      std::memcpy(to + move.columns[c] + r * bytes, from + move.rows[r] + c * bytes, bytes);
    }
  }
}

// Works in steps of kRowBlocks by kColumnBlocks squares, one of the two being 1. A last step that
// would not fit overlaps the one before it. If there may be fewer columns than one step has, then
// kFewColumns is the most there are; with kFewRows there may be fewer rows.
template <int kBytes, int kRowBlocks, int kColumnBlocks, int kFewColumns, bool kFewRows>
void Transpose(const Move& move, const MoveArgs& args) {
  constexpr int kSide = kBlockBytes / kBytes;
  constexpr int kBlocks = kRowBlocks * kColumnBlocks;
  constexpr int64_t kRowStep = int64_t{kSide} * kRowBlocks;
  constexpr int64_t kColumnStep = int64_t{kSide} * kColumnBlocks;
  const Bytes<kBlocks> d;
  const int64_t* HWY_RESTRICT rows = move.rows.data();
  const int64_t* HWY_RESTRICT columns = move.columns.data();
  const int64_t row_count = std::ssize(move.rows);
  const int64_t column_count = std::ssize(move.columns);
  const int64_t last_row = std::max<int64_t>(row_count - kRowStep, 0);
  const int64_t last_column = std::max<int64_t>(column_count - kColumnStep, 0);
  const int64_t length = move.length;
  for (const Offsets start : move.starts) {
    const uint8_t* source = args.from + start.from;
    uint8_t* destination = args.to + start.to;
    const int64_t readable = args.from_end - source;
    for (int64_t next_row = 0; next_row < row_count; next_row += kRowStep) {
      const int64_t r = std::min(next_row, last_row);
      if (kFewColumns > 0 && move.reach > readable) {
        const int64_t end = std::min(r + kRowStep, row_count);
        if (*std::max_element(rows + r, rows + end) + kBlockBytes > readable) {
          TransposeSingly(move, source, destination, kBytes, r, end);
          continue;
        }
      }
      int64_t row[kRowStep];
      TFMT_UNROLL for (int i = 0; i < kRowStep; ++i) {
        row[i] = !kFewRows || i < row_count ? rows[r + i] : 0;
      }
      uint8_t* to = destination + r * kBytes;
      for (int64_t next_column = 0; next_column < column_count; next_column += kColumnStep) {
        const int64_t c = std::min(next_column, last_column);
        const uint8_t* from = source + c * kBytes;
        Vector<kBlocks> v[kSide];
        TFMT_UNROLL for (int i = 0; i < kSide; ++i) {
          if constexpr (kRowBlocks == 2) {
            v[i] = LoadBlocks<kBlocks>(from + row[i], from + row[i + kSide]);
          } else {
            v[i] = !kFewRows || i < row_count ? hn::LoadU(d, from + row[i]) : hn::Zero(d);
          }
        }
        Zip<kBytes, kSide, kBlocks>(v);
        TFMT_UNROLL for (int i = 0; i < (kFewColumns > 0 ? kFewColumns : kSide); ++i) {
          if (kFewColumns > 0 && i >= column_count) break;
          if constexpr (kRowBlocks == 2) {
            hn::StoreU(v[i], d, to + columns[c + i]);
          } else {
            TFMT_UNROLL for (int block = 0; block < kBlocks; ++block) {
              StoreFirst(BlockOf<kBlocks>(v[i], block), to + columns[c + block * kSide + i],
                         kFewRows ? length : kBlockBytes);
            }
          }
        }
      }
    }
  }
}

// kBytes is 0 for a weave by table, which serves every size of element.
template <int kBytes, int kWays, int kBlocks>
void Weave(const Move& move, const MoveArgs& args) {
  const Bytes<kBlocks> d;
  const int64_t row_count = std::ssize(move.rows);
  const int64_t length = move.length * move.inner.from;
  const uint8_t* HWY_RESTRICT shuffles = move.shuffles.data();
  int64_t row[kWays];
  for (int i = 0; i < kWays; ++i) row[i] = i < row_count ? move.rows[i] : 0;
  for (const Offsets start : move.starts) {
    const uint8_t* from = args.from + start.from;
    uint8_t* destination = args.to + start.to;
    for (int64_t next = 0; next < length; next += kBlocks * kBlockBytes) {
      const int64_t at = std::min(next, length - kBlocks * kBlockBytes);
      Vector<kBlocks> v[kWays];
      TFMT_UNROLL for (int i = 0; i < kWays; ++i) {
        v[i] = i < row_count ? hn::LoadU(d, from + row[i] + at) : hn::Zero(d);
      }
      if constexpr (kBytes == 0) {
        Shuffle<kBlocks>(v, shuffles);
      } else {
        Zip<kBytes, kWays, kBlocks>(v);
      }
      uint8_t* to = destination + at * kWays;
      TFMT_UNROLL for (int i = 0; i < kBlocks * kWays; ++i) {
        hn::StoreU(BlockOf<kBlocks>(v[i % kWays], i / kWays), Bytes<1>(), to + i * kBlockBytes);
      }
    }
  }
}

template <int kBytes, int kWays, int kBlocks>
void Unweave(const Move& move, const MoveArgs& args) {
  const Bytes<kBlocks> d;
  const int64_t column_count = std::ssize(move.columns);
  const int64_t bytes = move.inner.to;
  const uint8_t* HWY_RESTRICT shuffles = move.shuffles.data();
  int64_t column[kWays];
  for (int i = 0; i < kWays; ++i) column[i] = i < column_count ? move.columns[i] : 0;
  for (const Offsets start : move.starts) {
    const uint8_t* source = args.from + start.from;
    uint8_t* to = args.to + start.to;
    int64_t length = move.length * bytes;
    // Unused ways of the last element may lie past the end of the source.
    if (length * kWays > args.from_end - source) {
      const int64_t vectors = length - bytes >= kBlocks * kBlockBytes ? length - bytes : 0;
      for (; length > vectors; length -= bytes) {
        for (int64_t i = 0; i < column_count; ++i) {
          std::memcpy(to + move.columns[i] + length - bytes,
                      source + (length - bytes) * kWays + i * bytes, bytes);
        }
      }
    }
    for (int64_t next = 0; next < length; next += kBlocks * kBlockBytes) {
      const int64_t at = std::min(next, length - kBlocks * kBlockBytes);
      const uint8_t* from = source + at * kWays;
      Vector<kBlocks> v[kWays];
      TFMT_UNROLL for (int i = 0; i < kWays; ++i) {
        v[i] = LoadBlocks<kBlocks>(from + i * kBlockBytes,
                                   from + (i + (kBlocks - 1) * kWays) * kBlockBytes);
      }
      if constexpr (kBytes == 0) {
        Shuffle<kBlocks>(v, shuffles);
      } else {
        Zip<kBytes, kBlockBytes / kBytes, kBlocks>(v);
      }
      TFMT_UNROLL for (int i = 0; i < kWays; ++i) {
        if (i < column_count) hn::StoreU(v[i], d, to + column[i] + at);
      }
    }
  }
}

template <int kBytes>
MoveKernel TransposeOf(int64_t rows, int64_t columns) {
  constexpr int kSide = kBlockBytes / kBytes;
  constexpr int kWide = kSide * kMostBlocks;
  if (rows >= kWide) {
    if (columns >= kSide) return Transpose<kBytes, kMostBlocks, 1, 0, false>;
    if (columns > kSide / 2) return Transpose<kBytes, kMostBlocks, 1, kSide - 1, false>;
    return Transpose<kBytes, kMostBlocks, 1, kSide / 2, false>;
  }
  if (columns >= kWide) {
    return rows >= kSide ? Transpose<kBytes, 1, kMostBlocks, 0, false>
                         : Transpose<kBytes, 1, kMostBlocks, 0, true>;
  }
  return rows >= kSide && columns >= kSide ? Transpose<kBytes, 1, 1, 0, false>
                                           : Transpose<kBytes, 1, 1, kSide, true>;
}

MoveKernel PickTranspose(int64_t bytes, int64_t rows, int64_t columns) {
  constexpr decltype(&TransposeOf<1>) kBySize[] = {TransposeOf<1>, TransposeOf<2>, TransposeOf<4>,
                                                   TransposeOf<8>};
  return kBySize[std::countr_zero(static_cast<uint64_t>(bytes))](rows, columns);
}

template <int kBytes, int kWays>
MoveKernel WeaveOf(bool apart, bool wide) {
  if (apart) return wide ? Unweave<kBytes, kWays, kMostBlocks> : Unweave<kBytes, kWays, 1>;
  return wide ? Weave<kBytes, kWays, kMostBlocks> : Weave<kBytes, kWays, 1>;
}

MoveKernel PickWeave(bool apart, int64_t bytes, int64_t ways, int64_t length) {
  const bool wide = length * bytes >= kMostBlocks * kBlockBytes;
  switch (ways) {
    case 2:
      return (bytes == 1 ? WeaveOf<1, 2> : bytes == 2 ? WeaveOf<2, 2> : WeaveOf<4, 2>)(apart, wide);
    case 3:
      return WeaveOf<0, 3>(apart, wide);
    case 4:
      return (bytes == 1 ? WeaveOf<1, 4> : WeaveOf<2, 4>)(apart, wide);
    case 5:
      return WeaveOf<0, 5>(apart, wide);
    case 6:
      return WeaveOf<0, 6>(apart, wide);
    case 7:
      return WeaveOf<0, 7>(apart, wide);
    default:
      return WeaveOf<1, 8>(apart, wide);
  }
}

#endif

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

MoveKernel TransposeKernel(int64_t bytes, int64_t rows, int64_t columns) {
  return TFMT_DISPATCH(PickTranspose)(bytes, rows, columns);
}

MoveKernel WeaveKernel(int64_t bytes, int64_t ways, int64_t length) {
  return TFMT_DISPATCH(PickWeave)(false, bytes, ways, length);
}

MoveKernel UnweaveKernel(int64_t bytes, int64_t ways, int64_t length) {
  return TFMT_DISPATCH(PickWeave)(true, bytes, ways, length);
}

}  // namespace tfmt
#endif
