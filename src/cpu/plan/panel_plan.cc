#include "cpu/plan/panel_plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cpu/plan/staging.h"
#include "cpu/plan/swizzled_move.h"

namespace tfmt {
namespace {

bool HasPadding(const Box& box) {
  return std::any_of(box.begin(), box.end(),
                     [](const Range& range) { return range.valid < range.count; });
}

// All ones where the buffer has a value, and zeros where it has padding.
std::vector<uint8_t> ValueMask(const Space& space, const Box& box, const PanelBuffer& buffer) {
  const int64_t bytes = BufferBytes(space.bits[0]);
  Transfer transfer;
  for (Nest& nest : GatherNests(space, box, 0, &buffer)) {
    nest.start.from = 0;
    for (Loop& loop : nest.loops) loop = {loop.size, 0, loop.to};
    Simplify(nest);
    transfer.Add(nest, {8 * bytes}, {8 * bytes});
  }
  std::vector<uint8_t> mask(RoundUp(buffer.elements, kSweepGrain) * bytes);
  std::array<uint8_t, sizeof(uint64_t)> ones = {};
  ones.fill(0xFF);
  Prefetcher idle;
  transfer.Run({ones.data(), mask.data(), ones.data() + bytes, &idle}, nullptr);
  return mask;
}

// The order of a buffer in which a fold has long runs. It must not depend on the SIMD target, since
// it decides the order of additions.
PanelBuffer FoldingOrder(const Space& space, const Box& box) {
  int source = std::min(1, space.operands() - 1);
  while (source + 1 < space.operands() && space.IsSmall(source)) ++source;
  std::optional<PanelBuffer> best;
  int64_t longest = 0;
  for (const auto& [pivot, zero_stride_first] : {std::pair(source, false), {0, false}, {0, true}}) {
    std::optional<PanelBuffer> buffer = ArrangeBuffer(space, box, pivot, zero_stride_first);
    const int64_t run = buffer ? FoldRunLength(buffer->to_destination) : 0;
    if (run <= longest) continue;
    best = std::move(buffer);
    longest = run;
    if (run >= kFoldLanes) break;
  }
  return *std::move(best);
}

Staging CheapestStaging(const PanelContext& context, const Box& box, bool masked) {
  const auto& [space, routine, policy, alignments] = context;
  if (policy.fold) return {context, box, FoldingOrder(space, box), masked};
  Staging best(context, box, *ArrangeBuffer(space, box, 0), masked);
  if (!policy.any_order || routine.empty() || HasPadding(box)) return best;
  // Each try takes time for every operand, so only the first few orders are tried.
  constexpr int kMostOrders = 8;
  for (int pivot = 1; pivot < std::min(space.operands(), kMostOrders); ++pivot) {
    std::optional<PanelBuffer> buffer =
        space.IsSmall(pivot) ? std::nullopt : ArrangeBuffer(space, box, pivot);
    if (!buffer) continue;
    Staging other(context, box, *std::move(buffer), masked);
    if (other.cycles() < best.cycles()) best = std::move(other);
  }
  return best;
}

}  // namespace

Terminal PanelContext::TerminalOf(int operand) const {
  return {space.bits[operand],     alignments[operand],       operand == 0 && policy.stream,
          space.swizzles[operand], PatternOf(space, operand), std::nullopt,
          space.RowLength(operand)};
}

std::optional<PanelPlan> PlanStraight(const PanelContext& context, const Box& box) {
  const auto& [space, routine, policy, alignments] = context;
  if (!routine.empty() || HasPadding(box)) return std::nullopt;
  const std::vector<Nest> nests = GatherNests(space, box, 1, nullptr);
  const Terminal from = context.TerminalOf(1);
  const Terminal to = context.TerminalOf(0);
  if (policy.stream && nests.size() > 1) return std::nullopt;
  // A block is quantized from floats in memory, and as a whole.
  const bool quantizes = to.row_length > 0 && !space.grids[0].takes_fields;
  if (quantizes && (from.row_length > 0 || nests.size() > 1)) return std::nullopt;
  PanelPlan plan;
  plan.straight = true;
  plan.operands.resize(1);
  for (const Nest& nest : nests) {
    if (policy.fold) {
      if (from.swizzle != nullptr || from.row_length > 0 || FoldRunLength(nest) < kFoldLanes)
        return std::nullopt;
      plan.folds.emplace_back(*policy.fold, nest);
    } else {
      if (!CanTransfer(nest, from, to)) return std::nullopt;
      plan.operands[0].transfer.Add(nest, from, to);
    }
  }
  return plan;
}

PanelPlan PlanPanel(const PanelContext& context, const Box& box) {
  if (std::optional<PanelPlan> straight = PlanStraight(context, box)) return *std::move(straight);
  const auto& [space, routine, policy, alignments] = context;
  const bool masked = HasPadding(box) && !routine.empty() && !KeepsZero(routine);
  Staging staging = CheapestStaging(context, box, masked);
  const Nest out = staging.buffer().to_destination;
  std::vector<uint8_t> mask;
  if (masked) mask = ValueMask(space, box, staging.buffer());
  PanelPlan plan = std::move(staging).Finish();
  plan.mask = std::move(mask);
  if (policy.fold) plan.folds.emplace_back(*policy.fold, out);
  return plan;
}

int64_t PanelPlan::scratch_bytes() const {
  int64_t bytes = 0;
  for (const Operand& operand : operands) bytes = std::max(bytes, operand.transfer.scratch_bytes());
  return bytes;
}

int64_t PanelPlan::work() const {
  int64_t bytes = routine.work();
  for (const Operand& operand : operands) bytes += operand.transfer.work();
  for (const PanelFold& fold : folds) bytes += fold.work();
  return bytes;
}

double PanelPlan::Cycles() const {
  double cycles = routine.Cycles();
  for (const Operand& operand : operands) cycles += operand.transfer.Cycles();
  return cycles;
}

std::string PanelPlan::ToString() const {
  const auto route = [](const Operand& operand) -> std::string {
    if (operand.buffered) return operand.transfer.ToString();
    return operand.access == Access::kSplat    ? "in place, splat"
           : operand.access == Access::kStream ? "in place, streamed"
                                               : "in place";
  };
  std::string out = folds.empty() ? route(operands[0]) : "";
  for (const PanelFold& fold : folds) out += Cat(out.empty() ? "" : ", ", fold.ToString());
  if (straight) return out;
  std::string text;
  for (size_t i = 1; i < operands.size(); ++i) text += Cat("in: ", route(operands[i]), "; ");
  return Cat(text, "out: ", out);
}

}  // namespace tfmt
