#include "cpu/plan/fold.h"

#include <algorithm>

#include "base/text.h"

namespace tfmt {
namespace {

// Removes and returns the loop of contiguous values that go to one accumulator or to contiguous
// ones. The other loops are left in the order of the values.
Loop TakeRun(Nest& nest) {
  Simplify(nest);
  nest = InSourceOrder(nest);
  const auto* run = std::find_if(nest.loops.begin(), nest.loops.end(),
                                 [](const Loop& loop) { return loop.from == 1; });
  return run == nest.loops.end() || (run->to != 0 && run->to != 1)
             ? Loop{}
             : *TakeLoop(nest.loops, &Loop::from, 1);
}

}  // namespace

int64_t FoldRunLength(Nest nest) { return TakeRun(nest).size; }

PanelFold::PanelFold(const Fold& fold, Nest nest) {
  const int64_t value_bytes = BitWidth(fold.values) / 8;
  const int64_t total_bytes = BitWidth(fold.accumulators) / 8;
  const int64_t count = nest.Count();
  const Loop run = TakeRun(nest);
  across_ = run.to == 1;
  kernel_ = FoldKernelOf(fold.op, fold.values, across_);
  work_ = count * value_bytes;
  Loops& loops = nest.loops;
  for (Loop& loop : loops) loop = {loop.size, loop.from * value_bytes, loop.to * total_bytes};
  loops_.length = run.size;
  loops_.zero_stride = TakeLoop(loops, &Loop::to, 0).value_or(Loop{});
  if (loops.empty()) loops.emplace_back();
  loops_.kept = loops[0];
  loops_.starts = Unroll({nest.start.from * value_bytes, nest.start.to * total_bytes},
                         absl::MakeConstSpan(loops).subspan(1));
}

std::string PanelFold::ToString() const {
  return Cat(across_ ? "fold across " : "fold along ", loops_.length, " x ",
             loops_.zero_stride.size, " x ", loops_.kept.size * std::ssize(loops_.starts));
}

}  // namespace tfmt
