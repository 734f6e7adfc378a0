#include "graph/run/arena.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "graph/ops/layouts.h"
#include "graph/ops/ops.h"

namespace tfmt::graph {
namespace {

class FreeList {
 public:
  int64_t end() const { return end_; }

  // From the smallest gap that is large enough, or else from the end.
  int64_t Take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end() && !gaps_.empty() &&
        gaps_.rbegin()->first + gaps_.rbegin()->second == end_)
      --best;
    const auto [start, size] =
        best == gaps_.end() ? std::pair(end_, int64_t{0}) : std::pair(best->first, best->second);
    gaps_.erase(start);
    if (size > bytes) gaps_[start + bytes] = size - bytes;
    end_ = std::max(end_, start + bytes);
    return start;
  }

  void Give(int64_t start, int64_t bytes) {
    if (const auto after = gaps_.extract(start + bytes)) bytes += after.mapped();
    auto before = gaps_.lower_bound(start);
    if (before != gaps_.begin() && (--before)->first + before->second == start) {
      before->second += bytes;
    } else {
      gaps_[start] = bytes;
    }
  }

 private:
  std::map<int64_t, int64_t> gaps_;  // Their sizes, by start.
  int64_t end_ = 0;
};

// A line to spare, since oneDNN's kernels may read a little past a tensor.
int64_t RoomFor(const Value& value) { return RoundUp(value.layout->size_bytes(), 64) + 64; }

}  // namespace

const Value* KnownSource(const Graph& graph, const Node& node) {
  const Value& source = graph.value(node.inputs[0]);
  return source.data && Is(graph, node, OpInfo::Kind::kReorder) ? &source : nullptr;
}

ArenaPlan PlanArena(const Graph& graph, absl::Span<const ValueId> addends) {
  const size_t count = graph.values().size();
  const int steps = static_cast<int>(graph.nodes().size());
  ArenaPlan plan = {std::vector(count, kNoValue), std::vector<int64_t>(count)};
  std::vector<ValueId> owner(count);  // The first value of each chain of views.
  std::iota(owner.begin(), owner.end(), 0);
  std::vector<int> last_use(count, 0);
  for (int step = 0; step < steps; ++step) {
    const Node& node = graph.nodes()[step];
    const ValueId result = node.outputs[0];
    if (!graph.value(result).data && IsFreeView(graph, node))
      owner[result] = owner[plan.alias[result] = node.inputs[0]];
    for (const ValueId input : node.inputs) last_use[owner[input]] = step;
    last_use[owner[result]] = step;
  }
  for (const auto& [name, id] : graph.outputs()) last_use[owner[id]] = steps;

  FreeList free;
  std::vector<std::vector<ValueId>> ending(steps + 1);
  const auto place = [&](ValueId id, std::optional<int64_t> offset) {
    plan.offsets[id] = offset ? *offset : free.Take(RoomFor(graph.value(id)));
    ending[last_use[id]].push_back(id);
  };
  for (const ValueId input : graph.inputs()) place(input, {});
  for (int step = 0; step < steps; ++step) {
    const Node& node = graph.nodes()[step];
    const ValueId result = node.outputs[0];
    const ValueId addend = addends[step];
    const auto in_addend = [&](ValueId id) { return owner[id] == owner[addend]; };
    if (addend != kNoValue && SameBytes(*graph.value(addend).layout, *graph.value(result).layout) &&
        std::count_if(node.inputs.begin(), node.inputs.end(), in_addend) == 1 &&
        std::erase(ending[step], owner[addend]) > 0) {
      plan.alias[result] = addend;
      place(result, plan.offsets[owner[addend]]);
    } else if (owner[result] == result && !graph.value(result).data &&
               KnownSource(graph, node) == nullptr) {
      place(result, {});
    }
    for (const ValueId id : ending[step]) free.Give(plan.offsets[id], RoomFor(graph.value(id)));
  }
  plan.size_bytes = free.end();
  return plan;
}

}  // namespace tfmt::graph
