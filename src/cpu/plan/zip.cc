// A nest is seen as matrices, which steps of one ZipShape cover. Each shape's cost is estimated
// from the matrix's size alone, and only the cheapest gets its tables.

#include "cpu/plan/zip.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.h"
#include "cpu/plan/shuffle.h"

namespace tfmt {
namespace {

constexpr int64_t kPageBytes = 4096;

// One side of a matrix: loops that are contiguous in the source, or in the destination.
struct MatrixSide {
  Loops loops = {};
  int64_t count = 1;
};

struct Matrices {
  MatrixSide across;  // Contiguous in the source.
  MatrixSide down;    // Contiguous in the destination.
  Loops rest;
};

Matrices AsMatrices(const Nest& nest, int64_t bytes) {
  Matrices m = {.across = {}, .down = {}, .rest = nest.loops};
  const auto extend = [&](MatrixSide& side, int64_t Loop::*stride) {
    const std::optional<Loop> loop = TakeLoop(m.rest, stride, side.count * bytes);
    if (!loop) return false;
    side.loops.push_back(*loop);
    side.count *= loop->size;
    return true;
  };
  const auto widen = [&] { return extend(m.across, &Loop::from); };
  const auto deepen = [&] { return extend(m.down, &Loop::to); };
  // A loop that would serve both goes to the shorter side.
  while (m.across.count < m.down.count ? widen() || deepen() : deepen() || widen()) {
  }
  return m;
}

// The matrices as streams of elements, and the steps that go over them.
struct Zipping {
  int64_t lanes() const { return shape.width / shape.bytes; }

  ZipShape shape;
  const MatrixSide* streams;  // Contiguous on the mixed side.
  const MatrixSide* along;    // Contiguous within a stream.
  int64_t length = 0;         // Of the streams, which may be only the first loop of `along`.
  int64_t pitch = 0;          // On the mixed side, from one element of a stream to its next.
  int64_t room = 0;           // The ways that may be touched there, some of which have no stream.
  double cycles = 0;
};

bool HasTable(const ZipShape& shape) { return !IsPowerOfTwo(shape.ways); }

double CyclesOfStep(const Zipping& z) {
  constexpr double kPerStep = 1.5;
  constexpr double kPerEvenLoad = 0.4;
  constexpr double kPerLoad = 0.7;
  constexpr double kPerMiss = 2;
  constexpr double kPerShuffle = 0.6;
  constexpr double kPerSpill = 1;
  constexpr double kPerStore = 1;
  constexpr double kPerBlockStore = 2;
  constexpr double kPerPartialStore = 3;
  const ZipShape& shape = z.shape;
  const auto log2 = [](int64_t n) { return std::countr_zero(static_cast<uint64_t>(n)); };
  const int64_t rounds = HasTable(shape)
                             ? shape.ways
                             : log2(std::min(shape.ways, kBlockBytes / shape.bytes)) +
                                   log2(std::min(shape.ways, shape.piece() / kBlockBytes));
  const int64_t registers = shape.width == kLineBytes ? 32 : 16;
  const bool spills = shape.ways * (shape.TakesPairs() ? 2 : 1) >= registers;
  const double cycles = kPerStep + shape.ways * (rounds * kPerShuffle + (spills ? kPerSpill : 0));
  const int64_t used = std::min(z.streams->count, shape.ways);
  // Lines that are a large power of two apart share a set of the cache, so each load fetches its
  // own.
  constexpr int64_t kLinesInASet = 8;
  const int64_t loads = shape.apart ? shape.pieces() : used;
  const int64_t stride = shape.apart ? z.pitch : z.streams->loops[0].from;
  const bool misses = loads * std::gcd(stride, kPageBytes) > kLinesInASet * kPageBytes;
  const double per_load = misses ? kPerMiss : shape.even ? kPerEvenLoad : kPerLoad;
  if (shape.apart) return cycles + loads * per_load + used * kPerStore;
  double per_store = shape.by_blocks && !HasTable(shape) ? kPerBlockStore : kPerStore;
  if (z.room < shape.ways && (z.pitch != used * shape.bytes || z.along->loops.size() > 1))
    per_store = kPerPartialStore;
  return cycles + loads * per_load + shape.pieces() * per_store;
}

// The ways of an interleave: a piece of the mixed side has several elements of each stream. Returns
// nothing if the elements do not lie that way, or no such kernel could exist.
std::optional<int64_t> InterleavedWays(const Zipping& z) {
  constexpr int64_t kMostWaysOfATable = 7;
  const int64_t ways = z.pitch / z.shape.bytes;
  const int64_t in_piece = z.shape.piece() / z.shape.bytes;
  if (z.pitch % z.shape.bytes != 0 || ways < std::max<int64_t>(z.streams->count, 2) ||
      ways >= in_piece || ways > z.room) {
    return std::nullopt;
  }
  const int64_t contiguous = z.along->loops[0].size;
  const bool suits =
      z.shape.by_blocks
          ? !IsPowerOfTwo(ways) && ways <= kMostWaysOfATable && contiguous >= z.lanes()
          : IsPowerOfTwo(ways) && (contiguous >= z.lanes() || contiguous % (in_piece / ways) == 0);
  return suits ? std::optional(ways) : std::nullopt;
}

// Chooses the ways for a shape that has all else, if any suit the matrices.
std::optional<Zipping> ZippingOf(const Matrices& m, ZipShape shape) {
  Zipping z = {shape, shape.apart ? &m.across : &m.down, shape.apart ? &m.down : &m.across};
  if (z.along->loops.empty()) return std::nullopt;
  const Loop& first = z.along->loops[0];
  z.length = z.along->count;
  z.pitch = shape.apart ? first.from : first.to;
  // Ways without a stream may be loaded from anywhere, but stored only into padding.
  z.room = shape.apart ? kLineBytes
                       : m.down.count + (m.down.loops.size() == 1 ? m.down.loops[0].padding : 0);
  const int64_t in_piece = shape.piece() / shape.bytes;
  const std::optional<int64_t> interleaved = InterleavedWays(z);
  if (!interleaved && (in_piece < 2 || z.streams->count < 2)) return std::nullopt;
  z.shape.ways = interleaved.value_or(in_piece);
  // Elements that must be contiguous on the mixed side cannot come from two loops.
  if (first.size % (HasTable(z.shape) ? z.lanes() : in_piece / z.shape.ways) != 0)
    z.length = first.size;
  const auto is_even = [](const MatrixSide& side, int64_t step) {
    return side.count >= step && (side.loops.size() == 1 || side.loops[0].size % 4 == 0);
  };
  z.shape.even = shape.apart && shape.by_blocks && !interleaved &&
                 is_even(*z.streams, z.shape.ways) && is_even(*z.along, z.lanes());
  // Only a transpose that stores by blocks can leave some out, or store parts of them.
  const bool stores_partly = shape.by_blocks && !shape.apart && !interleaved;
  if (!stores_partly && (z.length < z.lanes() || z.room < z.shape.ways)) return std::nullopt;
  const int64_t steps = CeilDiv(z.streams->count, z.shape.ways) * CeilDiv(z.length, z.lanes());
  const int64_t runs = z.along->count / z.length;
  z.cycles = static_cast<double>(steps * runs) * CyclesOfStep(z);
  return z;
}

// A loop that advances `step` at a time. A last step that would not fit overlaps the one before.
struct Slide {
  int64_t count() const { return CeilDiv(loop.size, step); }
  int64_t At(int64_t i) const { return std::max<int64_t>(std::min(i * step, loop.size - step), 0); }

  Loop loop;
  int64_t step = 1;
};
using Slides = absl::InlinedVector<Slide, 8>;

// Whether `steps` at a time cover `count` with little overlap.
bool Fills(int64_t count, int64_t steps) {
  constexpr int64_t kEnoughToHideAnOverlap = 8;
  return count % steps == 0 || count >= kEnoughToHideAnOverlap * steps;
}

// Returns the offsets of the elements of a side that the table of steps covers, and adds the loops
// over that table to `slides`. It takes few elements, and a multiple of `grain` if it can.
// The side has `most` elements to offer, and a step takes `step` of them.
std::vector<Offsets> TableSide(const MatrixSide& side, int64_t most, int64_t grain, int64_t step,
                               Slides& slides) {
  Loops taken;
  int64_t count = 1;
  for (Loop loop : side.loops) {
    const int64_t missing = count >= most ? 1 : grain / std::gcd(grain, count);
    // Where a step is a whole grain, the overlap is the same whichever way the loop is covered.
    if (Fills(loop.size, missing) || (step == grain && loop.size == most && most > grain)) {
      if (loop.size > missing) slides.push_back({loop, missing});
      loop.size = missing;
    }
    count *= taken.emplace_back(loop).size;
  }
  return Unroll({}, taken);
}

// Steps go in the destination's order, since stores that jump about cost more than loads do. But
// streaming stores have no lines to wait for, so within a small panel the loads get their order.
void SortSlides(Slides& slides, bool in_source_order) {
  const auto distance = [&](const Slide& slide) {
    return std::abs((in_source_order ? slide.loop.from : slide.loop.to) * slide.step);
  };
  std::sort(slides.begin(), slides.end(),
            [&](const Slide& a, const Slide& b) { return distance(a) < distance(b); });
}

// Repeats a short table along the first slides, which then take longer steps.
void LengthenTable(ZipWork& work, Slides& slides) {
  const ZipShape& shape = work.shape;
  const int64_t in_step = shape.offsets();
  for (Slide& slide : slides) {
    const int64_t size = std::ssize(work.offsets);
    const int64_t missing = kLongStepBytes / (size / in_step * shape.ways * shape.width);
    if (missing < 2) return;
    const int64_t times = Fills(slide.count(), missing) ? missing : slide.count();
    work.offsets.reserve(size * times);
    for (int64_t i = 1; i < times; ++i) {
      for (int64_t k = 0; k < size; ++k) {
        const int64_t stride = k % in_step < shape.loads() ? slide.loop.from : slide.loop.to;
        work.offsets.push_back(work.offsets[k] + slide.At(i) * stride);
      }
    }
    work.reach += std::max<int64_t>(slide.At(times - 1) * slide.loop.from, 0);
    slide.step *= times;
  }
}

// Whether a move's stores make up whole lines, if the destination starts at one.
bool StoresWholeLines(const ZipWork& work, const std::vector<Offsets>& starts) {
  const ZipShape& shape = work.shape;
  const int64_t in_step = shape.offsets();
  const int64_t steps = std::ssize(work.offsets) / in_step;
  if (shape.TakesPairs() && steps % 2 != 0) return false;
  int64_t line_bits = 0;
  for (const Offsets& start : starts) line_bits |= start.to;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t* stores = &work.offsets[(step + 1) * in_step - shape.ways];
    for (int64_t i = 0; i < shape.ways; ++i) {
      if (shape.width == kLineBytes || (shape.apart ? step : i) % 2 == 0) {
        line_bits |= stores[i];
      } else if (stores[i] != stores[i - (shape.apart ? in_step : 1)] + shape.width) {
        return false;
      }
    }
  }
  return line_bits % kLineBytes == 0;
}

// Streaming halves of lines is up to three times slower on some processors if two of a step's
// streams have the same offset in their pages.
bool StoresAlias(const ZipWork& work) {
  const int64_t* stores = &work.offsets[work.shape.loads()];
  return work.shape.TakesPairs() &&
         std::any_of(stores + 1, stores + work.streams,
                     [&](int64_t store) { return (store - *stores) % kPageBytes == 0; });
}

std::vector<Offsets> StartsOf(Offsets start, const Slides& slides) {
  size_t count = 1;
  for (const Slide& slide : slides) count *= slide.count();
  std::vector<Offsets> starts(count, start);
  size_t done = 1;
  for (const Slide& slide : slides) {
    const size_t inner = done;
    for (int64_t i = 1; i < slide.count(); ++i) {
      const Offsets shift = {slide.At(i) * slide.loop.from, slide.At(i) * slide.loop.to};
      for (size_t k = 0; k < inner; ++k)
        starts[done++] = {starts[k].from + shift.from, starts[k].to + shift.to};
    }
  }
  return starts;
}

// Adds the offsets of the step that starts at `streams[0]` and `along[0]`. Where either is too
// short, its last offset fills the table.
void AddStep(absl::Span<const Offsets> streams, absl::Span<const Offsets> along, ZipWork& work) {
  const ZipShape& shape = work.shape;
  const auto offset = [&](size_t stream, size_t element, int64_t Offsets::*side) {
    return streams[std::min(stream, streams.size() - 1)].*side +
           along[std::min(element, along.size() - 1)].*side;
  };
  const size_t first = work.offsets.size();
  work.offsets.resize(first + shape.offsets());
  int64_t* loads = &work.offsets[first];
  int64_t* of_streams = shape.apart ? loads + shape.loads() : loads;
  int64_t* of_pieces = shape.apart ? loads : loads + shape.loads();
  for (int64_t way = 0; way < shape.ways; ++way)
    of_streams[way] = offset(way, 0, shape.apart ? &Offsets::to : &Offsets::from);
  const int64_t group_bytes = shape.ways * shape.bytes;  // One element of each stream.
  for (int64_t i = 0, element = 0, inside = 0; i < shape.pieces(); ++i) {
    of_pieces[i] = offset(0, element, shape.apart ? &Offsets::from : &Offsets::to) + inside;
    for (inside += shape.piece(); inside >= group_bytes; inside -= group_bytes) ++element;
  }
  const int64_t furthest = *std::max_element(loads, loads + shape.loads());
  work.reach = std::max(work.reach, furthest + (shape.apart ? shape.piece() : shape.width));
}

// Lists the steps that cover `streams` by `along`. Those that share a line of the destination
// follow each other.
void ListSteps(const Zipping& z, absl::Span<const Offsets> streams, absl::Span<const Offsets> along,
               ZipWork& work) {
  const Slide over_streams = {{std::ssize(streams)}, z.shape.ways};
  const Slide over_length = {{std::ssize(along)}, z.lanes()};
  const int64_t inner = (z.shape.apart ? over_length : over_streams).count();
  const int64_t steps = over_length.count() * over_streams.count();
  work.offsets.reserve(steps * z.shape.offsets());
  for (int64_t step = 0; step < steps; ++step) {
    const auto [i, j] = z.shape.apart ? std::pair(step / inner, step % inner)
                                      : std::pair(step % inner, step / inner);
    AddStep(streams.subspan(over_streams.At(i)), along.subspan(over_length.At(j)), work);
  }
}

std::vector<uint8_t> InterleaveShuffles(const ZipShape& shape) {
  const auto& [bytes, ways, width, apart, by_blocks, stream, even] = shape;
  std::vector<uint8_t> shuffles(ways * ways * kBlockBytes, kZeroByte);
  for (int64_t mixed = 0; mixed < ways * kBlockBytes; ++mixed) {
    const int64_t element = mixed / bytes;
    const int64_t plain = element % ways * kBlockBytes + element / ways * bytes + mixed % bytes;
    const auto [in, out] = apart ? std::pair(mixed, plain) : std::pair(plain, mixed);
    shuffles[(out / kBlockBytes * ways + in / kBlockBytes) * kBlockBytes + out % kBlockBytes] =
        in % kBlockBytes;
  }
  return shuffles;
}

// Says what a step may store by blocks, in a table that covers `length` elements of each stream.
void LimitStores(const Zipping& z, int64_t length, ZipWork& work) {
  work.blocks = std::min(z.length, z.lanes());
  work.block_bytes = std::min(z.room * z.shape.bytes, kBlockBytes);
  if (work.block_bytes == kBlockBytes) {
    work.whole_blocks = work.blocks;
  } else if (z.pitch == work.block_bytes && z.along->loops[0].size >= length) {
    // What a whole block stores beyond its own bytes, the next blocks overwrite.
    work.whole_blocks = std::max<int64_t>(work.blocks - (kBlockBytes - 1) / z.pitch, 0);
  }
}

Move MoveOf(const Zipping& z, const Matrices& m, const Nest& nest) {
  const auto& [bytes, ways, width, apart, by_blocks, stream, even] = z.shape;
  Slides slides;
  for (const Loop& loop : m.rest) slides.push_back({loop});
  // The table covers whole lines of both sides, so that each line is finished soon.
  const int64_t line = kLineBytes / bytes;
  const std::vector<Offsets> streams = TableSide(*z.streams, z.streams->count, line, ways, slides);
  const std::vector<Offsets> along = TableSide(*z.along, z.length, line, z.lanes(), slides);
  ZipWork work = {.kernel = ZipKernelOf(z.shape),
                  .shape = z.shape,
                  .rows = m.down.count,
                  .columns = m.across.count,
                  .streams = std::min(ways, z.streams->count)};
  constexpr int64_t kFewWays = 8;  // With more, it is described as a transpose.
  const bool interleaves = ways <= kFewWays && ways * bytes < z.shape.piece();
  if (apart && interleaves) std::swap(work.rows, work.columns);
  ListSteps(z, streams, along, work);
  constexpr int64_t kSmallPanelBytes = 16 << 10;
  SortSlides(slides, stream && nest.Count() * bytes <= kSmallPanelBytes);
  LengthenTable(work, slides);
  std::vector<Offsets> starts = StartsOf(nest.start, slides);
  for (const Offsets& each : starts) work.furthest_start = std::max(work.furthest_start, each.from);
  if (HasTable(z.shape)) work.shuffles = InterleaveShuffles(z.shape);
  if (by_blocks && !apart) LimitStores(z, std::ssize(along), work);
  const char* name = apart ? "deinterleave" : "interleave";
  return {.kernel = RunZip,
          .name = interleaves ? name : "transpose",
          .work = std::move(work),
          .starts = std::move(starts),
          .cycles = z.cycles * Nest{{}, m.rest}.Count()};
}

}  // namespace

std::optional<Move> ZippingMove(const Nest& nest, int64_t bytes, bool stream, double most_cycles) {
  const Matrices m = AsMatrices(nest, bytes);
  double least = most_cycles / Nest{{}, m.rest}.Count();
  std::optional<Zipping> best;
  for (int64_t width = kLineBytes; width >= kBlockBytes; width /= 2) {
    for (const bool by_blocks : {false, true}) {
      for (const bool apart : {true, false}) {
        const std::optional<Zipping> other =
            ZippingOf(m, {bytes, 0, width, apart, by_blocks, stream});
        if (!other || other->cycles >= least || ZipKernelOf(other->shape) == nullptr) continue;
        best = other;
        least = best->cycles;
      }
    }
  }
  if (!best) return std::nullopt;
  Move move = MoveOf(*best, m, nest);
  const auto& work = std::get<ZipWork>(move.work);
  if (stream && (!StoresWholeLines(work, move.starts) || StoresAlias(work))) return std::nullopt;
  return move;
}

}  // namespace tfmt
