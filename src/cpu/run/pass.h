// One pass of a program over operands in any layouts: the engine behind every operation.
//
// The plan says what to do with one tile of each kind, and a pass does that for all tiles. With 12
// tiles and 2 threads, each thread takes 6 in a row. It goes through a tile panel by panel, in
// scratch memory of its own, and meanwhile prefetches its next tile. Tiles write separate bytes, so
// threads need no locks.

#ifndef TFMT_CPU_RUN_PASS_H_
#define TFMT_CPU_RUN_PASS_H_

#include <memory>

#include "cpu/plan/pass_plan.h"

namespace tfmt {

// An operand's buffer. `end` is the end of the bytes that its layout touches.
struct Buffer {
  uint8_t* data;
  const uint8_t* end;
  const FieldPort* port = nullptr;  // If the operand has fields.
};

class Pass {
 public:
  // The arguments are those of PassPlan.
  Pass(absl::Span<const Operand> operands, DimSpan padded, const Program& program,
       const std::optional<Fold>& fold = {}, bool on_line = true);

  // An input may overlap the destination only element for element.
  // A pass that is too small to prefetch for itself prefetches `upcoming`.
  void Run(absl::Span<const Buffer> buffers, AddressRange upcoming = {}) const;
  // Runs some of the tiles on this thread.
  void RunTiles(absl::Span<const Buffer> buffers, int64_t begin, int64_t end,
                AddressRange upcoming = {}) const;

  const PassPlan& plan() const { return plan_; }

 private:
  class Worker;

  PassPlan plan_;
  // For a destination that starts inside a cache line, if that needs another plan.
  std::shared_ptr<const Pass> off_line_;
  int64_t capacity_ = 0;  // The most elements that a panel's buffers hold.

  // Where things lie in a thread's scratch memory.
  PerOperand buffer_at_;
  int64_t slots_at_ = 0;
  int64_t transfer_at_ = 0;
  int64_t ranges_at_ = 0;

  int64_t scratch_bytes_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_PASS_H_
