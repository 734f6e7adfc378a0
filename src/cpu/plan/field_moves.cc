// The transfers that read or write an operand with fields. A port takes only runs of neighbours, in
// rising order. Any other order is made by an ordinary move, on the other side of scratch memory.
#include <algorithm>

#include "cpu/plan/field_port.h"
#include "cpu/plan/transfer.h"

namespace tfmt {
namespace {

void RunPort(const Move& move, const MoveArgs& args) {
  const auto& [length, rows, stream] = *std::get_if<PortWork>(&move.work);
  for (const auto [from, to] : move.starts)
    args.port->Move({{args.indices.from + from, args.indices.to + to}, length, rows, stream}, args);
}

// `outer` has the loops around a run, and the first of them gives the rows.
Move PortMove(int64_t length, Nest outer, bool stream, const char* name) {
  constexpr double kValuesPerCycle = 4;
  if (outer.loops.empty()) outer.loops.emplace_back();
  return {.kernel = RunPort,
          .name = name,
          .work = PortWork{length, outer.loops[0], stream},
          .starts = Unroll(outer.start, absl::MakeConstSpan(outer.loops).subspan(1)),
          .cycles = static_cast<double>(length * outer.Count()) / kValuesPerCycle};
}

// The same pairs of offsets, with loops that rise on the `from` side and are in its order.
Nest Rising(Nest nest) {
  for (Loop& loop : nest.loops) {
    if (loop.from >= 0) continue;
    nest.start.from += (loop.size - 1) * loop.from;
    nest.start.to += (loop.size - 1) * loop.to;
    loop = {loop.size, -loop.from, -loop.to};
  }
  return InSourceOrder(nest);
}

Nest Swapped(Nest nest) {
  std::swap(nest.start.from, nest.start.to);
  for (Loop& loop : nest.loops) loop = {loop.size, loop.to, loop.from};
  return nest;
}

// A nest whose `from` side has fields, as the loops within a run and those around it.
struct SplitNest {
  // Whether the run lies in the same order on both sides.
  bool is_direct() const {
    Nest run = {{}, inner};
    Simplify(run);
    return RunLength(run) == length && run.Count() == length;
  }

  int64_t length = 1;
  Loops inner;
  Nest outer;
};

// A run may pass over up to `skip` - 1 values at a time.
SplitNest SplitAtRuns(const Nest& rising, int64_t row_length, int64_t skip) {
  SplitNest split = {.inner = {}, .outer = {rising.start, {}}};
  for (const Loop& loop : rising.loops) {
    const bool continues = loop.from < split.length + skip && loop.from % row_length != 0;
    if (loop.from == 0 || (continues && split.outer.loops.empty())) {
      split.inner.push_back({loop.size, loop.from, loop.to});
      split.length += (loop.size - 1) * loop.from;
    } else {
      split.outer.loops.push_back({loop.size, loop.from, loop.to});
    }
  }
  return split;
}

// Makes `split` put its runs one after another into a buffer. Returns the nest that goes on from
// there.
Nest RedirectToBuffer(SplitNest& split) {
  Nest rest = {{0, std::exchange(split.outer.start.to, 0)}, split.inner};
  int64_t stride = split.length;
  for (Loop& loop : split.outer.loops) {
    rest.loops.push_back({loop.size, stride, std::exchange(loop.to, stride)});
    stride *= loop.size;
  }
  Simplify(split.outer);
  Simplify(rest);
  return rest;
}

}  // namespace

void Transfer::AddDecoding(const Nest& nest, const Terminal& from, const Terminal& to) {
  SplitNest split = SplitAtRuns(Rising(nest), from.row_length, kLongestSkip);
  if (split.is_direct())
    return Append(PortMove(split.length, split.outer, to.stream, "decode"), 0, from, to);
  const Nest rest = RedirectToBuffer(split);
  const Terminal scratch = NewScratch(split.length * split.outer.Count(), to.bits / 8);
  Append(PortMove(split.length, split.outer, false, "decode"), 0, from, scratch);
  AddBytes(rest, scratch, to);
}

void Transfer::AddEncoding(const Nest& nest, const Terminal& from, const Terminal& to) {
  const Nest rising = Rising(Swapped(nest));
  if (from.row_length > 0) {
    Nest outer = Swapped(rising);
    const int64_t length = RunLength(outer);
    if (length > 1) outer.loops.erase(outer.loops.begin());
    return Append(PortMove(length, outer, false, "convert"), 0, from, to);
  }
  const int64_t bytes = nest.Count() * int64_t{sizeof(float)};
  SplitNest split = SplitAtRuns(rising, to.row_length, 1);
  // The rows of a block must reach the port together, which a buffer ensures.
  if (split.is_direct() && split.outer.loops.size() <= 1)
    return Append(PortMove(split.length, Swapped(split.outer), false, "quantize"), bytes, from, to);
  const Nest rest = RedirectToBuffer(split);
  const Terminal scratch = NewScratch(nest.Count(), from.bits / 8);
  AddBytes(Reversed(rest), from, scratch);
  Append(PortMove(split.length, Swapped(split.outer), false, "quantize"), bytes, scratch, to);
}

}  // namespace tfmt
