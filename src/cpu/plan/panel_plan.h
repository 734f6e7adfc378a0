// The plan for one kind of panel: how its operands are loaded, computed and stored.

#ifndef TFMT_CPU_PLAN_PANEL_PLAN_H_
#define TFMT_CPU_PLAN_PANEL_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "cpu/plan/bound_routine.h"
#include "cpu/plan/fold.h"
#include "cpu/plan/tiling.h"
#include "cpu/plan/transfer.h"

namespace tfmt {

struct PassPolicy {
  bool stream = false;     // Write past the cache.
  bool has_seams = false;  // The destination's runs start inside cache lines.
  bool prefetch = false;   // Fetch the next tile's lines.
  bool may_alias = false;  // An input lies as the destination does, so it might be the destination.
  bool any_order = false;  // Try computing in each input's order too.
  std::optional<Fold> fold = {};  // Combine results with the destination, not replace it.
};

// What the plans of a pass's panels depend on, apart from their boxes.
struct PanelContext {
  Terminal TerminalOf(int operand) const;

  const Space& space;
  const Routine& routine;
  const PassPolicy& policy;
  PerOperand alignments;  // Powers of two that divide the offsets of a panel's first elements.
};

// The routine goes over the panel in one order. An operand that has whole vectors in that order is
// read or written where it lies, and any other is moved through a buffer. With nothing to compute,
// the destination may be made straight from the source.
struct PanelPlan {
  struct Operand {
    bool buffered = true;
    Access access = Access::kDense;
    Transfer transfer = {};  // Into the buffer, or for the destination out of it.
  };

  int64_t scratch_bytes() const;  // For its transfers.
  int64_t work() const;           // The bytes that it reports to a prefetcher.
  double Cycles() const;
  std::string ToString() const;

  bool straight = false;  // The destination's transfer, or the folds, read the input itself.
  bool has_padding = false;
  int64_t capacity = 0;  // The elements that buffers need room for.
  std::vector<Operand> operands;
  BoundRoutine routine;
  std::vector<uint8_t> mask;     // Clears the padding of a result, if the routine would dirty it.
  std::vector<PanelFold> folds;  // In place of the destination's transfer.
};

// A plan without buffers, if there is a good one.
std::optional<PanelPlan> PlanStraight(const PanelContext& context, const Box& box);

PanelPlan PlanPanel(const PanelContext& context, const Box& box);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_PANEL_PLAN_H_
