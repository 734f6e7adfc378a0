#include "cpu/plan/nest.h"

#include <algorithm>
#include <cstdlib>

namespace tfmt {

int64_t Nest::Count() const {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

void Simplify(Nest& nest) {
  Loops& loops = nest.loops;
  std::sort(loops.begin(), loops.end(), [](const Loop& a, const Loop& b) {
    return std::pair(std::abs(a.to), std::abs(a.from)) <
           std::pair(std::abs(b.to), std::abs(b.from));
  });
  size_t kept = 0;
  for (Loop loop : loops) {
    // Padding is of use only where it lengthens the innermost store.
    if (loop.to != 1) loop.padding = 0;
    if (loop.size == 1 && loop.padding == 0) continue;
    if (loop.size == 1) loop.from = 0;
    Loop* inner = kept == 0 ? nullptr : &loops[kept - 1];
    if (inner != nullptr && inner->padding == 0 && loop.from == inner->from * inner->size &&
        loop.to == inner->to * inner->size) {
      inner->size *= loop.size;
    } else {
      loops[kept++] = loop;
    }
  }
  loops.resize(kept);
}

int64_t RunLength(const Nest& nest) {
  const bool contiguous = !nest.loops.empty() && nest.loops[0].from == 1 && nest.loops[0].to == 1;
  return contiguous ? nest.loops[0].size : 1;
}

Nest Reversed(Nest nest) {
  std::swap(nest.start.from, nest.start.to);
  for (Loop& loop : nest.loops) loop = {loop.size, loop.to, loop.from};
  Simplify(nest);
  return nest;
}

std::pair<Nest, Nest> SplitAtBuffer(const Nest& nest) {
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
  return {in, out};
}

Nest InSourceOrder(Nest nest) {
  std::sort(nest.loops.begin(), nest.loops.end(), [](const Loop& a, const Loop& b) {
    return std::pair(std::abs(a.from), std::abs(a.to)) <
           std::pair(std::abs(b.from), std::abs(b.to));
  });
  return nest;
}

std::optional<Loop> TakeLoop(Loops& loops, int64_t Loop::*side, int64_t stride) {
  auto* found = std::find_if(loops.begin(), loops.end(),
                             [&](const Loop& loop) { return loop.*side == stride; });
  if (found == loops.end()) return std::nullopt;
  const Loop loop = *found;
  loops.erase(found);
  return loop;
}

std::vector<Offsets> Unroll(Offsets start, absl::Span<const Loop> loops) {
  size_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  std::vector<Offsets> all(count, start);
  size_t done = 1;
  for (const Loop& loop : loops) {
    for (size_t i = done; i < done * loop.size; ++i) {
      all[i] = {all[i - done].from + loop.from, all[i - done].to + loop.to};
    }
    done *= loop.size;
  }
  return all;
}

}  // namespace tfmt
