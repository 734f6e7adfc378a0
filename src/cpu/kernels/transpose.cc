// Moves whose two sides are contiguous along different loops: transposes and interleaves.
//
// Each step zips a few vectors, or does the reverse (see ZipShape). Shuffles are cheapest within
// blocks, so zipping has two stages. Take two vectors, each of two blocks of two elements:
//
//   the streams           a0 a1 | a2 a3     b0 b1 | b2 b3
//   zipped within blocks  a0 b0 | a2 b2     a1 b1 | a3 b3
//   the mixed side        a0 b0 | a1 b1     a2 b2 | a3 b3
//
// Between the stages, block b of vector k is block `b * ways + k` of the mixed side. A kernel that
// goes by blocks loads or stores each of them there, and so needs no second stage.

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/kernels/dispatch.h"
#include "cpu/kernels/move.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

ZipKernel PickZip(const ZipShape& /*shape*/) { return nullptr; }

#else

// Rearranges the bytes of kCount blocks as the table says.
template <int kBlocks, int kCount>
HWY_INLINE void Shuffle(Vector<kBlocks> (&v)[kCount], const uint8_t* shuffles) {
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

// Separates kCount interleaved streams within blocks.
template <int kBytes, int kBlocks, int kCount>
HWY_INLINE void Unzip(Vector<kBlocks> (&v)[kCount]) {
  constexpr int kSide = kBlockBytes / kBytes;
  if constexpr (kSide <= 2 * kCount) {
    Zip<kBytes, kSide, kBlocks>(v);
  } else {
    // It takes fewer shuffles to sort each block by stream, and then to transpose those shares.
    constexpr int kShare = kBlockBytes / kCount;
    alignas(kBlockBytes) static constexpr auto kOrder = [] {
      std::array<uint8_t, kBlockBytes> order{};
      for (int i = 0; i < kBlockBytes; ++i)
        order[i] = (i % kShare / kBytes * kCount + i / kShare) * kBytes + i % kBytes;
      return order;
    }();
    const auto order = hn::LoadDup128(Bytes<kBlocks>(), kOrder.data());
    TFMT_UNROLL for (int i = 0; i < kCount; ++i) v[i] = hn::TableLookupBytes(v[i], order);
    Zip<kShare, kCount, kBlocks>(v);
  }
}

// Interleaves the blocks of kCount vectors, or with kApart separates them.
template <bool kApart, int kBlocks, int kCount>
HWY_INLINE void ZipBlocks([[maybe_unused]] Vector<kBlocks> (&v)[kCount]) {
  if constexpr (kBlocks == 2) {
    const Vector<kBlocks> lower = hn::ConcatLowerLower(Bytes<kBlocks>(), v[1], v[0]);
    v[1] = hn::ConcatUpperUpper(Bytes<kBlocks>(), v[1], v[0]);
    v[0] = lower;
  }
#if HWY_TARGET == HWY_AVX3
  if constexpr (kBlocks == 4 && kCount == 2 && !kApart) {
    const __m512i a = v[0].raw, b = v[1].raw;
    v[0].raw = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), b);
    v[1].raw = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), b);
  } else if constexpr (kBlocks == 4) {
    // Taking the even blocks apart from the odd ones, twice, transposes four by four of them.
    TFMT_UNROLL for (int round = 0; round < kCount / 2; ++round) {
      Vector<kBlocks> parted[kCount];
      TFMT_UNROLL for (int i = 0; i < kCount / 2; ++i) {
        parted[i].raw = _mm512_shuffle_i32x4(v[2 * i].raw, v[2 * i + 1].raw, 0x88);
        parted[i + kCount / 2].raw = _mm512_shuffle_i32x4(v[2 * i].raw, v[2 * i + 1].raw, 0xDD);
      }
      TFMT_UNROLL for (int i = 0; i < kCount; ++i) v[i] = parted[i];
    }
  }
#endif
}

// Copies from 2 to 15 bytes.
HWY_INLINE void CopyShort(const uint8_t* from, uint8_t* to, int64_t length) {
  const auto copy_ends = [&](size_t bytes) TFMT_INLINE_LAMBDA {
    std::memcpy(to, from, bytes);
    std::memcpy(to + length - bytes, from + length - bytes, bytes);
  };
  length >= 8 ? copy_ends(8) : length >= 4 ? copy_ends(4) : copy_ends(2);
}

// From every fourth of some evenly spaced addresses to address i, which an address mode reaches.
HWY_INLINE int64_t Spaced(int i, int64_t spacing, int64_t triple) {
  return i % 4 == 3 ? triple : i % 4 * spacing;
}

// The addresses of a step's loads.
template <bool kEven>
struct Loads {
  HWY_INLINE const uint8_t* operator[](int i) const {
    return kEven ? Opaque(start + offsets[i & ~3]) + Spaced(i, spacing, triple)
                 : start + offsets[i];
  }

  const uint8_t* start;
  const int64_t* offsets;
  int64_t spacing;
  int64_t triple;
};

// One step of a zip. kBytes is 0 if the work has a table of shuffles, which serves every size of
// element. Then the mixed side of a step is contiguous.
template <int kBytes, int kWays, int kBlocks, bool kByBlocks>
struct Step {
  using V = Vector<kBlocks>;
  static constexpr int kWidth = kBlocks * kBlockBytes;
  static constexpr int kPieces = kByBlocks ? kWays * kBlocks : kWays;  // Of the mixed side.
  static constexpr int kOffsets = kWays + kPieces;
  // The vectors that go through the first stage together, and through the second.
  static constexpr int kFirst =
      kBytes == 0 ? kWays : std::min<int>(kWays, kBlockBytes / std::max(kBytes, 1));
  static constexpr int kSecond = std::min(kWays, kBlocks);

  // Both of these call `store(i, vector)` for each result, and `report(bytes)` now and then.

  static HWY_INLINE void Together(auto loads, int64_t streams, const uint8_t* shuffles, auto report,
                                  auto store) {
    const Bytes<kBlocks> d;
    V v[kWays];
    TFMT_UNROLL for (int group = 0; group < kWays / kFirst; ++group) {
      report(kFirst * kWidth);
      V some[kFirst];
      TFMT_UNROLL for (int i = 0; i < kFirst; ++i) {
        const int way = group * kFirst + i;
        const bool has_stream = way == 0 || HWY_LIKELY(way < streams);
        some[i] = has_stream ? hn::LoadU(d, loads[way]) : hn::Zero(d);
      }
      if constexpr (kBytes == 0) {
        Shuffle<kBlocks>(some, shuffles);
      } else {
        Zip<kBytes, kFirst, kBlocks>(some);
      }
      TFMT_UNROLL for (int i = 0; i < kFirst; ++i) v[i * (kWays / kFirst) + group] = some[i];
    }
    if constexpr (kByBlocks) {
      TFMT_UNROLL for (int i = 0; i < kWays; ++i) store(i, v[i]);
    } else {
      TFMT_UNROLL for (int group = 0; group < kWays / kSecond; ++group) {
        V some[kSecond];
        TFMT_UNROLL for (int i = 0; i < kSecond; ++i) some[i] = v[group * kSecond + i];
        ZipBlocks<false, kBlocks>(some);
        TFMT_UNROLL for (int i = 0; i < kSecond; ++i) store(i * (kWays / kSecond) + group, some[i]);
      }
    }
  }

  static HWY_INLINE void Apart(auto loads, int64_t streams, const uint8_t* shuffles, auto report,
                               auto store) {
    V v[kWays];
    if constexpr (kByBlocks) {
      TFMT_UNROLL for (int i = 0; i < kWays; ++i) v[i] = Gather<kBlocks>(loads, i);
    } else {
      TFMT_UNROLL for (int group = 0; group < kWays / kSecond; ++group) {
        V some[kSecond];
        TFMT_UNROLL for (int i = 0; i < kSecond; ++i) some[i] =
            hn::LoadU(Bytes<kBlocks>(), loads[i * (kWays / kSecond) + group]);
        ZipBlocks<true, kBlocks>(some);
        TFMT_UNROLL for (int i = 0; i < kSecond; ++i) v[group * kSecond + i] = some[i];
      }
    }
    TFMT_UNROLL for (int group = 0; group < kWays / kFirst; ++group) {
      report(kFirst * kWidth);
      V some[kFirst];
      TFMT_UNROLL for (int i = 0; i < kFirst; ++i) some[i] = v[i * (kWays / kFirst) + group];
      if constexpr (kBytes == 0) {
        Shuffle<kBlocks>(some, shuffles);
      } else {
        Unzip<kBytes, kBlocks>(some);
      }
      TFMT_UNROLL for (int i = 0; i < kFirst; ++i) {
        const int way = group * kFirst + i;
        if (way > 0 && HWY_UNLIKELY(way >= streams)) return;
        store(way, some[i]);
      }
    }
  }

  // A vector of every kWays-th block of the mixed side, from block `first` on.
  template <int kCount>
  static HWY_INLINE Vector<kCount> Gather(auto pieces, int first) {
    if constexpr (kCount == 1) {
      return hn::LoadU(Bytes<1>(), kBytes == 0 ? pieces[0] + first * kBlockBytes : pieces[first]);
    } else {
      return hn::Combine(Bytes<kCount>(), Gather<kCount / 2>(pieces, first + kCount / 2 * kWays),
                         Gather<kCount / 2>(pieces, first));
    }
  }

  // The reverse, for all vectors. A transpose may store only some bytes of the blocks.
  static HWY_INLINE void Scatter(const ZipWork& work, const uint8_t* vectors, uint8_t* to,
                                 const int64_t* pieces) {
    const auto block = [&](size_t i) {
      return vectors + (i % kWays * kBlocks + i / kWays) * kBlockBytes;
    };
    if constexpr (kBytes == 0) {
      to += pieces[0];
      TFMT_UNROLL for (int i = 0; i < kPieces; ++i)
          std::memcpy(to + i * kBlockBytes, block(i), kBlockBytes);
    } else {
      const int64_t whole = work.whole_blocks;
#pragma GCC unroll 64
      for (int i = 0; i < kPieces; ++i) {
        if (i >= whole) break;
        std::memcpy(to + pieces[i], block(i), kBlockBytes);
      }
      for (int64_t i = whole; i < work.blocks; ++i)
        CopyShort(block(i), to + pieces[i], work.block_bytes);
    }
  }
};

template <class S, int kWays, bool kByBlocks, bool kApart, bool kStream, bool kEven = false>
void ZipSteps(const ZipWork& work, const ZipBatch& batch, Prefetcher& shared_prefetcher) {
  using V = typename S::V;
  const hn::DFromV<V> d;
  // Halves of a line are streamed together, so a kernel that unzips halves takes two steps at once.
  constexpr bool kPairs = kStream && kApart && S::kWidth < kLineBytes;
  // Short steps report to the prefetcher only once for each start.
  constexpr bool kShort = kWays * S::kWidth < kLongStepBytes;
  // Streaming does the work of two moves, and reports that of both.
  constexpr int kWorkPerByte = kStream ? 2 : 1;
  const auto [source, destination, starts, offsets] = batch;
  const int64_t streams = kEven ? kWays : work.streams;
  const Offsets spacing = {offsets[1] - offsets[0], offsets[S::kPieces + 1] - offsets[S::kPieces]};
  const Offsets triple = {Opaque(3 * spacing.from), Opaque(3 * spacing.to)};
  const uint8_t* shuffles = work.shuffles.data();
  const int64_t start_bytes = std::ssize(offsets) / S::kOffsets * kWays * S::kWidth;
  Prefetcher prefetcher = shared_prefetcher;
  const auto report = [&](int64_t bytes) TFMT_INLINE_LAMBDA {
    if constexpr (!kShort) prefetcher.Advance(bytes * kWorkPerByte);
  };
  for (const Offsets start : starts) {
    if constexpr (kShort) prefetcher.Advance(start_bytes * kWorkPerByte);
    const uint8_t* from = Opaque(source + start.from);
    uint8_t* to = Opaque(destination + start.to);
    const auto loads = [&](const int64_t* step) TFMT_INLINE_LAMBDA {
      return Loads<kEven>{from, step, spacing.from, triple.from};
    };
    const int64_t* step = offsets.data();
    do {
      const int64_t* stores = step + (kApart ? S::kPieces : kWays);
      [[maybe_unused]] V held[kWays];
      const auto hold = [&](int i, V v) TFMT_INLINE_LAMBDA { held[i] = v; };
      uint8_t* fourth = nullptr;  // Even stores come in order.
      const auto store = [&](int i, V v) TFMT_INLINE_LAMBDA {
        if (!kEven || i % 4 == 0) fourth = to + stores[i];
        uint8_t* at = fourth + (kEven ? Spaced(i, spacing.to, triple.to) : 0);
        if constexpr (kPairs) hn::Stream(held[i], d, at);
        kStream ? hn::Stream(v, d, at + (kPairs ? S::kWidth : 0)) : hn::StoreU(v, d, at);
      };
      if constexpr (kPairs) {
        S::Apart(loads(step), kWays, shuffles, report, hold);
        step += S::kOffsets;
      }
      if constexpr (kApart) {
        S::Apart(loads(step), streams, shuffles, report, store);
      } else if constexpr (kByBlocks) {
        S::Together(loads(step), streams, shuffles, report, hold);
        S::Scatter(work, reinterpret_cast<const uint8_t*>(held), to, stores);
      } else if constexpr (kStream && S::kWidth < kLineBytes) {
        S::Together(loads(step), streams, shuffles, report, hold);
        TFMT_UNROLL for (int i = 0; i < kWays; ++i) store(i, held[i]);
      } else {
        S::Together(loads(step), streams, shuffles, report, store);
      }
      step += S::kOffsets;
    } while (step != offsets.data() + offsets.size());
  }
  shared_prefetcher = prefetcher;
}

template <int kBytes, int kWays, int kBlocks, bool kByBlocks>
ZipKernel IfItFits(const ZipShape& shape) {
  using S = Step<kBytes, kWays, kBlocks, kByBlocks>;
  if ((kBytes != 0 && shape.bytes != kBytes) || shape.ways != kWays || shape.by_blocks != kByBlocks)
    return nullptr;
  if constexpr (kByBlocks && kBytes > 0) {
    if (shape.even && !shape.stream) return ZipSteps<S, kWays, true, true, false, true>;
    if constexpr (kBlocks > 1) {
      if (shape.even) return ZipSteps<S, kWays, true, true, true, true>;
    }
  }
  if (!shape.stream) {
    return shape.apart ? ZipSteps<S, kWays, kByBlocks, true, false>
                       : ZipSteps<S, kWays, kByBlocks, false, false>;
  }
  // Streaming needs whole lines. A square is the same in both directions, so it has one kernel.
  if constexpr (kBlocks > 1 && kBytes > 0) {
    if (shape.apart) return ZipSteps<S, kWays, kByBlocks, true, true>;
    if constexpr (!kByBlocks && kBytes * kWays < S::kWidth)
      return ZipSteps<S, kWays, false, false, true>;
  }
  return nullptr;
}

// Looks among the kernels for elements from kBytes up, and for ways from kWays up.
template <int kBlocks, int kBytes = 1, int kWays = 2>
ZipKernel ZipOfWidth(const ZipShape& shape) {
  if constexpr (kBytes > kBlockBytes) {
    for (const auto pick : {IfItFits<0, 3, kBlocks, true>, IfItFits<0, 5, kBlocks, true>,
                            IfItFits<0, 6, kBlocks, true>, IfItFits<0, 7, kBlocks, true>}) {
      if (const ZipKernel kernel = pick(shape)) return kernel;
    }
    return nullptr;
  } else if constexpr (kBytes * kWays > kBlocks * kBlockBytes) {
    return ZipOfWidth<kBlocks, 2 * kBytes>(shape);
  } else {
    if constexpr (kBytes * kWays == kBlockBytes) {
      if (const ZipKernel kernel = IfItFits<kBytes, kWays, kBlocks, true>(shape)) return kernel;
    }
    if (const ZipKernel kernel = IfItFits<kBytes, kWays, kBlocks, false>(shape)) return kernel;
    return ZipOfWidth<kBlocks, kBytes, 2 * kWays>(shape);
  }
}

// A target has only the kernels for its whole vectors, unless there is no target below it.
template <int kBlocks = HWY_MAX_BYTES / kBlockBytes>
ZipKernel PickWidth(const ZipShape& shape) {
  if (shape.width == kBlocks * kBlockBytes) return ZipOfWidth<kBlocks>(shape);
  if constexpr (kBlocks > 1 && HWY_TARGET == HWY_STATIC_TARGET)
    return PickWidth<kBlocks / 2>(shape);
  return nullptr;
}

ZipKernel PickZip(const ZipShape& shape) { return PickWidth(shape); }

#endif

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {
namespace {

// Does the steps of one start, on copies of what they load before `end`.
void RunOnCopies(const ZipWork& work, const uint8_t* from, const uint8_t* end, uint8_t* to) {
  const ZipShape& shape = work.shape;
  const int64_t loads = shape.loads();
  const int64_t width = shape.ways * shape.width / loads;
  const int64_t in_step = shape.offsets();
  const int64_t steps = shape.TakesPairs() ? 2 : 1;
  uint8_t copies[kLineBytes * kLineBytes];
  int64_t offsets[3 * kLineBytes];
  const Offsets start[1];
  Prefetcher idle;
  for (auto step = work.offsets.begin(); step != work.offsets.end(); step += steps * in_step) {
    std::copy_n(step, steps * in_step, offsets);
    for (int64_t i = 0; i < steps * loads; ++i) {
      const uint8_t* own =
          from + std::exchange(offsets[i / loads * in_step + i % loads], i * width);
      std::memcpy(copies + i * width, own, std::min(width, end - own));
    }
    work.kernel(work, {copies, to, start, {offsets, offsets + steps * in_step}}, idle);
  }
}

}  // namespace

ZipKernel ZipKernelOf(const ZipShape& shape) {
  constexpr ZipKernel (*kPickers[])(const ZipShape&) = {
      HWY_CHOOSE_AVX3(PickZip), HWY_CHOOSE_AVX2(PickZip), HWY_CHOOSE_SSE4(PickZip),
      HWY_CHOOSE_NEON(PickZip), &HWY_STATIC_DISPATCH(PickZip)};
  for (auto target = static_cast<size_t>(CurrentSimd()); target < std::size(kPickers); ++target) {
    if (kPickers[target] == nullptr) continue;
    if (const ZipKernel kernel = kPickers[target](shape)) return kernel;
  }
  return nullptr;
}

void RunZip(const Move& move, const MoveArgs& args) {
  const std::span<const Offsets> starts = move.starts;
  const auto& work = std::get<ZipWork>(move.work);
  const int64_t room = args.from_end - args.from;
  const auto run = [&](std::span<const Offsets> some) {
    work.kernel(work, {args.from, args.to, some, work.offsets}, *args.prefetcher);
  };
  if (work.furthest_start + work.reach <= room) return run(starts);
  // Near the end of the source, steps load from a copy that goes on for longer.
  const auto is_near_end = [&](Offsets start) { return start.from + work.reach > room; };
  for (auto start = starts.begin();; ++start) {
    const auto safe = std::exchange(start, std::find_if(start, starts.end(), is_near_end));
    run({safe, start});
    if (start == starts.end()) return;
    RunOnCopies(work, args.from + start->from, args.from_end, args.to + start->to);
  }
}

}  // namespace tfmt
#endif
