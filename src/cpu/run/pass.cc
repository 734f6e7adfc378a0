#include "cpu/run/pass.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "cpu/run/threads.h"

namespace tfmt {

Pass::Pass(absl::Span<const Operand> operands, DimSpan padded, const Program& program,
           const std::optional<Fold>& fold, bool on_line)
    : plan_(operands, padded, program, fold, on_line) {
  if (plan_.policy.stream && !plan_.policy.has_seams)
    off_line_ = std::make_shared<Pass>(operands, padded, program, fold, false);
  const Routine& routine = plan_.routine;
  PerOperand buffer_bytes(operands.size());
  int64_t transfer_bytes = 0;
  for (const PanelPlan& panel : plan_.panels) {
    capacity_ = std::max(capacity_, panel.capacity);
    transfer_bytes = std::max(transfer_bytes, panel.scratch_bytes());
    for (size_t i = routine.empty() ? 1 : 0; i < panel.operands.size(); ++i) {
      const int64_t bytes = i == 0 ? routine.result_bytes : BufferBytes(operands[i].bits);
      if (panel.operands[i].buffered)
        buffer_bytes[i] = std::max(buffer_bytes[i], panel.capacity * bytes);
    }
  }
  size_t most_ranges = 0;
  for (const TilePlan& tile : plan_.tiles) {
    size_t ranges = 2;
    for (const Stretches& own : tile.reads) ranges += own.size();
    most_ranges = std::max(most_ranges, ranges);
  }
  const auto reserve = [&](int64_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + RoundUp(bytes, kLineBytes));
  };
  for (const int64_t bytes : buffer_bytes) buffer_at_.push_back(reserve(bytes));
  slots_at_ = reserve(routine.scratch_slots() * routine.scratch_width * capacity_);
  transfer_at_ = reserve(transfer_bytes);
  ranges_at_ = reserve(static_cast<int64_t>(most_ranges * sizeof(AddressRange)));
}

void Pass::Run(absl::Span<const Buffer> buffers, AddressRange upcoming) const {
  if (off_line_ && reinterpret_cast<uintptr_t>(buffers[0].data) % kLineBytes != 0)
    return off_line_->Run(buffers, upcoming);
  ParallelRanges(plan_.tiling.tile_count(), plan_.traffic,
                 [&](int64_t begin, int64_t end) { RunTiles(buffers, begin, end, upcoming); });
}

}  // namespace tfmt
