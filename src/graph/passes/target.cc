#include "tfmt/target.h"

#include "tfmt/plan.h"

namespace tfmt::graph {

double Target::ReorderCost(const Layout& from, const Layout& to) const {
  const absl::StatusOr<Plan> plan = Plan::Create(from, to);
  return plan.ok() ? plan->EstimatedCycles()
                   : static_cast<double>(from.size_bytes() + to.size_bytes());
}

}  // namespace tfmt::graph
