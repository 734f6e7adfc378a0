// How the operands of a panel reach a routine that goes over it in one order.

#ifndef TFMT_CPU_PLAN_STAGING_H_
#define TFMT_CPU_PLAN_STAGING_H_

#include <vector>

#include "cpu/plan/panel_buffer.h"
#include "cpu/plan/panel_plan.h"

namespace tfmt {

class Staging {
 public:
  Staging(const PanelContext& context, const Box& box, PanelBuffer buffer, bool masked);

  // A rough cost, to choose among orders.
  double cycles() const { return cycles_; }

  // A plan with the operands and the routine.
  PanelPlan Finish() &&;

  const PanelBuffer& buffer() const { return buffer_; }

 private:
  bool TakeInPlace(int operand, const Nest& nest);
  bool CanStream(const Nest& nest) const;
  int64_t Vectors() const;
  OperandAccess AccessOf(int operand) const;

  const PanelContext* context_;
  PanelBuffer buffer_;
  int64_t lanes_;
  // The panel is rows of this many elements, within which each operand that stays in place is
  // contiguous or constant. A row's last vector overlaps the one before it if it has to.
  int64_t row_;
  bool overlaps_ = false;
  bool has_nibbles_ = false;  // In place. Their vectors must start on a byte.
  std::vector<PanelPlan::Operand> operands_;
  std::vector<Nest> nests_;  // From each operand that stays in place to the buffer.
  double cycles_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_STAGING_H_
