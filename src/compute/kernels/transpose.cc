// Moves whose two sides are contiguous along different loops.

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstring>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

MoveKernel PickTranspose(int64_t /*bytes*/, MatrixShape& /*shape*/) { return nullptr; }

#else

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

// The rows or the columns of a matrix, from some one on. Even ones are a stride apart, and the
// others are listed in a table.
template <bool kEven, typename Byte>
class MatrixSide {
 public:
  MatrixSide(Byte* first, int64_t stride, const int64_t* table)
      : at_(first), stride_(stride), triple_(Opaque(3 * stride)), table_(table) {}

  // Returns line i, for i = 0, 1, 2 ... in turn.
  HWY_INLINE Byte* Take(int i) {
    if constexpr (!kEven) return at_ + table_[i];
    // Four lines are within reach of an address mode.
    if (i % 4 == 0) at_ = Opaque(at_ + (i > 0 ? 4 * stride_ : 0));
    return at_ + (i % 4 == 3 ? triple_ : i % 4 * stride_);
  }

  HWY_INLINE MatrixSide Skipped(int64_t lines) const {
    MatrixSide later = *this;
    if constexpr (kEven) {
      later.at_ += lines * stride_;
    } else {
      later.table_ += lines;
    }
    return later;
  }

  HWY_INLINE MatrixSide Shifted(int64_t bytes) const {
    MatrixSide shifted = *this;
    shifted.at_ += bytes;
    return shifted;
  }

 private:
  Byte* at_;
  int64_t stride_;
  int64_t triple_;
  const int64_t* table_;
};

int64_t RowOffset(const TransposeWork& work, int64_t r) {
  return work.row_offsets.empty() ? r * work.row_stride : work.row_offsets[r];
}

// Moves rows [first, last) one element at a time if vectors would load past `end`. Returns whether
// it did.
HWY_NOINLINE bool TransposeNearEnd(const TransposeWork& work, const uint8_t* from, uint8_t* to,
                                   const uint8_t* end, int64_t bytes, int64_t first, int64_t last) {
  bool near = false;
  for (int64_t r = first; r < last; ++r)
    near = near || RowOffset(work, r) + kBlockBytes > end - from;
  for (int64_t r = first; near && r < last; ++r) {
    const int64_t row = RowOffset(work, r);
    for (int64_t c = 0; c < work.columns; ++c) {
      const int64_t column =
          work.column_offsets.empty() ? c * work.column_stride : work.column_offsets[c];
      std::memcpy(to + column + r * bytes, from + row + c * bytes, bytes);
    }
  }
  return near;
}

// A transpose works in steps of kRowBlocks by kColumnBlocks squares, one of the two being 1. If
// there may be fewer columns than one step has, then kFewColumns is the most there are; with
// kFewRows there may be fewer rows.
struct Steps {
  int row_blocks;
  int column_blocks;
  int few_columns = 0;
  bool few_rows = false;
  int stacked = 1;  // Steps done one below the other, to write a whole line of each column at once.
};

template <int kBytes, Steps kSteps, class Rows, class Columns>
HWY_INLINE void TransposeStep(Rows rows, Columns columns, int64_t row_count, int64_t column_count,
                              int64_t length) {
  constexpr int kSide = kBlockBytes / kBytes;
  constexpr int kBlocks = kSteps.row_blocks * kSteps.column_blocks;
  const Bytes<kBlocks> d;
  Vector<kBlocks> v[kSide];
  Rows lower = rows.Skipped(kSide);
  TFMT_UNROLL for (int i = 0; i < kSide; ++i) {
    if constexpr (kSteps.row_blocks == 2) {
      v[i] = LoadBlocks<kBlocks>(rows.Take(i), lower.Take(i));
    } else {
      v[i] = !kSteps.few_rows || i < row_count ? hn::LoadU(d, rows.Take(i)) : hn::Zero(d);
    }
  }
  Zip<kBytes, kSide, kBlocks>(v);
  constexpr int kColumns =
      kSteps.few_columns > 0 ? kSteps.few_columns : kSide * kSteps.column_blocks;
  TFMT_UNROLL for (int i = 0; i < kColumns; ++i) {
    if (kSteps.few_columns > 0 && i >= column_count) break;
    if constexpr (kSteps.row_blocks == 2) {
      hn::StoreU(v[i], d, columns.Take(i));
    } else {
      StoreFirst(BlockOf<kBlocks>(v[i % kSide], i / kSide), columns.Take(i),
                 kSteps.few_rows ? length : kBlockBytes);
    }
  }
}

// A last step that would not fit overlaps the one before it.
template <int kBytes, Steps kSteps, bool kEvenRows, bool kEvenColumns>
void Transpose(const Move& move, const MoveArgs& args) {
  constexpr int64_t kStepRows = kBlockBytes / kBytes * kSteps.row_blocks;
  constexpr int64_t kRowStep = kStepRows * kSteps.stacked;
  constexpr int64_t kColumnStep = kBlockBytes / kBytes * kSteps.column_blocks;
  const auto& work = std::get<TransposeWork>(move.work);
  const int64_t row_count = work.rows;
  const int64_t column_count = work.columns;
  const int64_t length = work.column_bytes;
  Prefetcher prefetcher = *args.prefetcher;
  for (const Offsets start : move.starts) {
    const uint8_t* from = args.from + start.from;
    uint8_t* to = args.to + start.to;
    const bool at_end = kSteps.few_columns > 0 && work.reach > args.from_end - from;
    MatrixSide<kEvenRows, const uint8_t> rows(from, work.row_stride, work.row_offsets.data());
    MatrixSide<kEvenColumns, uint8_t> first_column(to, work.column_stride,
                                                   work.column_offsets.data());
    for (int64_t rows_left = row_count - kRowStep;;) {
      auto source = rows;
      auto columns = first_column;
      const int64_t band_end = row_count - std::max<int64_t>(rows_left, 0);
      const bool done = HWY_UNLIKELY(at_end) &&
                        TransposeNearEnd(work, from, to, args.from_end, kBytes,
                                         std::max<int64_t>(band_end - kRowStep, 0), band_end);
      // NOLINTNEXTLINE(bugprone-infinite-loop): it ends with a break.
      for (int64_t left = column_count - kColumnStep; !done; left -= kColumnStep) {
        prefetcher.Advance(kRowStep * kColumnStep * kBytes);
        TFMT_UNROLL for (int k = 0; k < kSteps.stacked; ++k) {
          TransposeStep<kBytes, kSteps>(source.Skipped(k * kStepRows),
                                        columns.Shifted(k * kStepRows * kBytes), row_count,
                                        column_count, length);
        }
        if (kSteps.few_columns > 0) break;
        source = source.Shifted(kColumnStep * kBytes);
        columns = columns.Skipped(kColumnStep);
        if (HWY_LIKELY(left >= kColumnStep)) continue;
        if (left == 0) break;
        source = source.Shifted((left - kColumnStep) * kBytes);
        columns = columns.Skipped(left - kColumnStep);
        left = kColumnStep;
      }
      if (rows_left <= 0) break;
      const int64_t down = std::min(rows_left, kRowStep);
      rows_left -= down;
      rows = rows.Skipped(down);
      first_column = first_column.Shifted(down * kBytes);
    }
  }
  *args.prefetcher = prefetcher;
}

// The rarer steps have one kernel, which reads both sides from tables.
template <int kBytes, Steps kSteps>
MoveKernel WithTables(MatrixShape& shape) {
  shape.even_rows = shape.even_columns = false;
  return Transpose<kBytes, kSteps, false, false>;
}

template <int kBytes, Steps kSteps>
MoveKernel WithColumnTable(MatrixShape& shape) {
  shape.even_columns = false;
  return shape.even_rows ? Transpose<kBytes, kSteps, true, false>
                         : Transpose<kBytes, kSteps, false, false>;
}

template <int kBytes, Steps kSteps>
MoveKernel WithStrides(MatrixShape& shape) {
  if (!shape.even_columns) return WithColumnTable<kBytes, kSteps>(shape);
  return shape.even_rows ? Transpose<kBytes, kSteps, true, true>
                         : Transpose<kBytes, kSteps, false, true>;
}

template <int kBytes>
MoveKernel TransposeOf(MatrixShape& shape) {
  constexpr int kSide = kBlockBytes / kBytes;
  constexpr int kWide = kSide * kMostBlocks;
  if constexpr (kBytes >= 4) {
    const bool whole_lines = shape.rows % (2 * kWide) == 0 && shape.even_rows && shape.even_columns;
    if (whole_lines && shape.columns >= 16 * kSide)
      return Transpose<kBytes, Steps{kMostBlocks, 1, 0, false, 2}, true, true>;
  }
  if (shape.rows >= kWide) {
    if (shape.columns >= kSide) return WithStrides<kBytes, Steps{kMostBlocks, 1}>(shape);
    if (shape.columns > kSide / 2)
      return WithColumnTable<kBytes, Steps{kMostBlocks, 1, kSide - 1}>(shape);
    return WithColumnTable<kBytes, Steps{kMostBlocks, 1, kSide / 2}>(shape);
  }
  if (shape.columns >= kWide) {
    return shape.rows >= kSide ? WithStrides<kBytes, Steps{1, kMostBlocks}>(shape)
                               : WithTables<kBytes, Steps{1, kMostBlocks, 0, true}>(shape);
  }
  return shape.rows >= kSide && shape.columns >= kSide ? WithTables<kBytes, Steps{1, 1}>(shape)
         : shape.columns >= kSide ? WithTables<kBytes, Steps{1, 1, 0, true}>(shape)
                                  : WithTables<kBytes, Steps{1, 1, kSide - 1, true}>(shape);
}

MoveKernel PickTranspose(int64_t bytes, MatrixShape& shape) {
  constexpr decltype(&TransposeOf<1>) kBySize[] = {TransposeOf<1>, TransposeOf<2>, TransposeOf<4>,
                                                   TransposeOf<8>};
  return kBySize[std::countr_zero(static_cast<uint64_t>(bytes))](shape);
}

#endif

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

MoveKernel TransposeKernel(int64_t bytes, MatrixShape& shape) {
  assert(bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8);
  return TFMT_DISPATCH(PickTranspose)(bytes, shape);
}

}  // namespace tfmt
#endif
