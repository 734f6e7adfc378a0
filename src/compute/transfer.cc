#include "compute/transfer.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "core/text.h"

namespace tfmt {
namespace {

// A nest in bytes, whose contiguous run has become its element.
struct ByteNest {
  Offsets start;
  Loops loops;
  int64_t bytes;
};

ByteNest InBytes(const Nest& nest, int64_t bytes) {
  const int64_t run = RunLength(nest);
  ByteNest result = {{nest.start.from * bytes, nest.start.to * bytes}, {}, run * bytes};
  for (size_t i = run > 1 ? 1 : 0; i < nest.loops.size(); ++i) {
    const Loop& loop = nest.loops[i];
    result.loops.push_back({loop.size, loop.from * bytes, loop.to * bytes, loop.padding});
  }
  return result;
}

// Removes and returns the loop whose stride on `side` is `stride`.
std::optional<Loop> TakeLoop(Loops& loops, int64_t Loop::*side, int64_t stride) {
  auto* found = std::find_if(loops.begin(), loops.end(),
                             [&](const Loop& loop) { return loop.*side == stride; });
  if (found == loops.end()) return std::nullopt;
  const Loop loop = *found;
  loops.erase(found);
  return loop;
}

Move RunsMove(MoveKernel kernel, const char* name, ByteNest nest) {
  Move move;
  move.kernel = kernel;
  move.name = name;
  move.length = nest.bytes;
  Loops& loops = nest.loops;
  loops.resize(std::max<size_t>(loops.size(), 2));
  // A short innermost loop costs more in branches than its order gains.
  constexpr int64_t kShortLoop = 8;
  if (loops[0].size < kShortLoop && nest.bytes < kLineBytes) {
    auto* longest = std::max_element(loops.begin(), loops.end(),
                                     [](const Loop& a, const Loop& b) { return a.size < b.size; });
    std::rotate(loops.begin(), longest, longest + 1);
  }
  move.inner = loops[0];
  move.outer = loops[1];
  move.starts = Unroll(nest.start, absl::MakeConstSpan(loops).subspan(2));
  return move;
}

std::optional<Move> SplatMove(ByteNest nest, int64_t bytes) {
  if (nest.bytes != bytes) return std::nullopt;
  const std::optional<Loop> along = TakeLoop(nest.loops, &Loop::to, bytes);
  if (!along || along->from != 0 || along->size * bytes < kBlockBytes) return std::nullopt;
  nest.bytes *= along->size;
  return RunsMove(SplatRunsKernel(bytes), "splat", std::move(nest));
}

// A nest seen as matrices: `across` is contiguous in the source and `down` in the destination.
struct Matrices {
  int64_t bytes;
  Loops across;
  Loops down;
  int64_t columns = 1;
  int64_t rows = 1;
  Offsets start;
  Loops rest;
};

Matrices AsMatrices(const ByteNest& nest) {
  Matrices m = {
      .bytes = nest.bytes, .across = {}, .down = {}, .start = nest.start, .rest = nest.loops};
  const auto extend = [&](Loops& chain, int64_t& count, int64_t Loop::*side) {
    const std::optional<Loop> loop = TakeLoop(m.rest, side, count * m.bytes);
    if (!loop) return false;
    chain.push_back(*loop);
    count *= loop->size;
    return true;
  };
  const auto widen = [&] { return extend(m.across, m.columns, &Loop::from); };
  const auto deepen = [&] { return extend(m.down, m.rows, &Loop::to); };
  // A loop that would serve both goes to the shorter side.
  while (m.columns < m.rows ? widen() || deepen() : deepen() || widen()) {
  }
  return m;
}

std::vector<int64_t> SideOf(absl::Span<const Loop> loops, int64_t Offsets::*side) {
  const std::vector<Offsets> all = Unroll({}, loops);
  std::vector<int64_t> offsets(all.size());
  for (size_t i = 0; i < all.size(); ++i) offsets[i] = all[i].*side;
  return offsets;
}

std::vector<uint8_t> WeaveShuffles(bool apart, int64_t bytes, int64_t ways) {
  constexpr uint8_t kZero = 0x80;
  std::vector<uint8_t> shuffles(ways * ways * kBlockBytes, kZero);
  for (int64_t woven = 0; woven < ways * kBlockBytes; ++woven) {
    const int64_t element = woven / bytes;
    const int64_t plain = element % ways * kBlockBytes + element / ways * bytes + woven % bytes;
    const auto [in, out] = apart ? std::pair(woven, plain) : std::pair(plain, woven);
    shuffles[(out / kBlockBytes * ways + in / kBlockBytes) * kBlockBytes + out % kBlockBytes] =
        in % kBlockBytes;
  }
  return shuffles;
}

// For a side too narrow to fill a block, if one long loop continues it in memory.
std::optional<Move> WeaveMove(const Matrices& m, bool apart) {
  const Loops& wide = apart ? m.down : m.across;
  if (wide.empty() || wide[0].size * m.bytes < kBlockBytes) return std::nullopt;
  const int64_t stride = apart ? wide[0].from : wide[0].to;
  const int64_t ways = stride / m.bytes;
  const int64_t used = apart ? m.columns : m.rows;
  // Unused ways are only loaded, but would be stored as zeros.
  const int64_t spare = apart ? ways : m.down.size() == 1 ? m.down[0].padding : 0;
  if (stride % m.bytes != 0 || stride >= kBlockBytes || ways < 2 || ways > 8 || ways < used ||
      ways > used + spare) {
    return std::nullopt;
  }
  Move move;
  move.length = wide[0].size;
  move.kernel = (apart ? UnweaveKernel : WeaveKernel)(m.bytes, ways, move.length);
  if (move.kernel == nullptr) return std::nullopt;
  move.name = apart ? "unweave" : "weave";
  move.inner = wide[0];
  if (apart) {
    move.columns = SideOf(m.across, &Offsets::to);
  } else {
    move.rows = SideOf(m.down, &Offsets::from);
  }
  if (!std::has_single_bit(static_cast<uint64_t>(ways))) {
    move.shuffles = WeaveShuffles(apart, m.bytes, ways);
  }
  Loops rest(wide.begin() + 1, wide.end());
  rest.insert(rest.end(), m.rest.begin(), m.rest.end());
  move.starts = Unroll(m.start, rest);
  return move;
}

std::optional<Move> TransposeMove(const Matrices& m) {
  const int64_t side = kBlockBytes / m.bytes;
  // A square that is mostly empty is slower than its elements one by one.
  if (std::min(m.rows, side) * std::min(m.columns, side) < 2 * side || m.rows < 2 ||
      m.columns < 2) {
    return std::nullopt;
  }
  Move move;
  move.kernel = TransposeKernel(m.bytes, m.rows, m.columns);
  if (move.kernel == nullptr) return std::nullopt;
  move.name = "transpose";
  move.rows = SideOf(m.down, &Offsets::from);
  move.columns = SideOf(m.across, &Offsets::to);
  move.length = (m.rows + (m.down.size() == 1 ? m.down[0].padding : 0)) * m.bytes;
  move.reach = *std::max_element(move.rows.begin(), move.rows.end()) + kBlockBytes;
  move.starts = Unroll(m.start, m.rest);
  return move;
}

std::optional<Move> ShuffledMove(const ByteNest& nest) {
  if (nest.bytes >= kBlockBytes || !std::has_single_bit(static_cast<uint64_t>(nest.bytes))) {
    return std::nullopt;
  }
  const Matrices m = AsMatrices(nest);
  if (std::optional<Move> move = WeaveMove(m, false)) return move;
  if (std::optional<Move> move = WeaveMove(m, true)) return move;
  return TransposeMove(m);
}

}  // namespace

int64_t RunLength(const Nest& nest) {
  const bool contiguous = !nest.loops.empty() && nest.loops[0].from == 1 && nest.loops[0].to == 1;
  return contiguous ? nest.loops[0].size : 1;
}

void Transfer::Add(const Nest& nest, int64_t bytes, Mode mode) {
  ByteNest flat = InBytes(nest, bytes);
  if (mode == Mode::kPack) {
    moves_.push_back(RunsMove(PackRunsKernel(), "pack", std::move(flat)));
  } else if (mode == Mode::kUnpack) {
    // Nibbles unpack quickly only in their own order.
    Nest by_source = nest;
    std::sort(by_source.loops.begin(), by_source.loops.end(),
              [](const Loop& a, const Loop& b) { return std::abs(a.from) < std::abs(b.from); });
    if (flat.bytes >= std::min(nest.Count(), kLineBytes) || by_source.loops[0].from != 1) {
      moves_.push_back(RunsMove(UnpackRunsKernel(), "unpack", std::move(flat)));
    } else {
      AddThroughScratch(by_source, 1, mode);
    }
  } else if (mode == Mode::kStream && flat.bytes >= kLineBytes) {
    moves_.push_back(RunsMove(StreamRunsKernel(), "stream", std::move(flat)));
  } else if (std::optional<Move> splat = SplatMove(flat, bytes)) {
    moves_.push_back(*std::move(splat));
  } else if (std::optional<Move> shuffled = ShuffledMove(flat)) {
    moves_.push_back(*std::move(shuffled));
  } else {
    const MoveKernel kernel = CopyRunsKernel(flat.bytes);
    moves_.push_back(RunsMove(kernel, "runs", std::move(flat)));
  }
}

void Transfer::AddThroughScratch(const Nest& nest, int64_t bytes, Mode first_mode) {
  Nest in = {{nest.start.from, 0}, {}};
  Nest out = {{0, nest.start.to}, {}};
  int64_t stride = 1;
  for (const Loop& loop : nest.loops) {
    in.loops.push_back({loop.size, loop.from, stride});
    out.loops.push_back({loop.size, stride, loop.to, loop.padding});
    stride *= loop.size;
  }
  Simplify(in);
  Simplify(out);
  scratch_bytes_ = std::max(scratch_bytes_, stride * bytes + kBlockBytes);
  if (first_mode == Mode::kUnpack) {
    moves_.push_back(RunsMove(UnpackRunsKernel(), "unpack", InBytes(in, bytes)));
  } else {
    Add(in, bytes, first_mode);
  }
  moves_.back().to_scratch = true;
  Add(out, bytes, Mode::kCopy);
  moves_.back().from_scratch = true;
}

std::string Transfer::ToString() const {
  std::string text;
  for (const Move& move : moves_) {
    text += Cat(text.empty() ? "" : move.from_scratch ? " then " : ", ", move.name, " ");
    if (move.rows.empty() && move.columns.empty()) {
      text += Cat(move.length, " x ", move.inner.size, " x ", move.outer.size);
    } else {
      text += Cat(move.rows.empty() ? move.length : std::ssize(move.rows), " by ",
                  move.columns.empty() ? move.length : std::ssize(move.columns));
    }
    if (move.starts.size() > 1) text += Cat(" x ", move.starts.size());
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace tfmt
