// Running a pass's tiles on one thread.

#include <algorithm>
#include <cstring>

#include "cpu/run/pass.h"
#include "cpu/run/threads.h"

namespace tfmt {

class Pass::Worker {
 public:
  Worker(const Pass& pass, absl::Span<const Buffer> buffers)
      : pass_(pass),
        plan_(pass.plan_),
        scratch_(reinterpret_cast<uint8_t*>(ThreadScratch(pass.scratch_bytes_))),
        ranges_(reinterpret_cast<AddressRange*>(scratch_ + pass.ranges_at_)),
        operands_(buffers.size()),
        slots_(buffers.size() + plan_.routine.scratch_slots()) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      operands_[i] = {buffers[i], scratch_ + pass.buffer_at_[i], plan_.space.bits[i],
                      plan_.space.swizzles[i] != nullptr ? -1
                      : plan_.space.bits[i] < 8          ? 1
                                                         : 0};
      if (buffers[i].port != nullptr) operands_[i].bits = 0;  // Its offsets lead to no byte.
    }
    plan_.routine.PlaceScratchSlots(slots_.data(), scratch_ + pass.slots_at_, pass.capacity_);
  }

  void Run(int64_t begin, int64_t end, AddressRange upcoming) {
    Tiling::Cursor cursor(plan_.tiling, begin);
    const size_t count = operands_.size();
    for (int64_t index = begin; index < end; ++index) {
      const TilePlan& tile = plan_.tiles[cursor.kind()];
      for (size_t i = 0; i < count; ++i)
        operands_[i].tile = plan_.space.first[i] + cursor.offsets()[i];
      prefetcher_ = {};
      if (index + 1 < end) cursor.Next();
      if (plan_.policy.prefetch && index + 1 < end) {
        QueueTile(cursor, tile.work);
      } else if (upcoming.first < upcoming.end) {
        const uintptr_t share = (upcoming.end - upcoming.first) / plan_.tiling.tile_count();
        ranges_[0] = {upcoming.first + share * index, upcoming.first + share * (index + 1)};
        StartPrefetching(ranges_ + 1, share, tile.work);
      }
      const int64_t* last = tile.panels.data() + tile.panels.size();
      for (const int64_t* panel = tile.panels.data(); panel != last; panel += 1 + count) {
        RunPanel(plan_.panels[*panel], panel + 1);
      }
    }
    if (plan_.policy.stream) FinishStreaming();
  }

 private:
  // Offsets count elements from the start of `memory`.
  struct Whereabouts {
    uint8_t* ByteOf(int64_t offset) const { return memory.data + (offset * bits >> 3); }

    Buffer memory;
    uint8_t* buffer;
    int64_t bits;
    int64_t skew_mask;  // Takes an offset to the skew that moves need.
    int64_t tile = 0;
    // What the buffer holds.
    int64_t held = 0;
    const PanelPlan* held_kind = nullptr;
  };

  void QueueTile(const Tiling::Cursor& cursor, int64_t work) {
    const TilePlan& next = plan_.tiles[cursor.kind()];
    AddressRange* last = ranges_;
    uintptr_t bytes = 0;
    for (size_t i = operands_.size(); i-- > 0;) {
      const int64_t offset = plan_.space.first[i] + cursor.offsets()[i];
      if (offset == operands_[i].tile) continue;
      const auto base = reinterpret_cast<uintptr_t>(operands_[i].ByteOf(offset));
      for (const auto& [from, to] : next.reads[i]) {
        *last = {(base + from) & -kLineBytes, ((base + to) & -kLineBytes) + kLineBytes};
        bytes += last->end - last->first;
        ++last;
      }
    }
    StartPrefetching(last, bytes, work);
  }

  // The ranges up to `last` have `bytes`.
  void StartPrefetching(AddressRange* last, uintptr_t bytes, int64_t work) {
    *last = {0, 0};
    if (const auto lines = static_cast<int64_t>(bytes / kLineBytes); lines > 0)
      prefetcher_ = {ranges_, std::max<int64_t>(work / lines, 1)};
  }

  void RunPanel(const PanelPlan& panel, const int64_t* offsets) {
    Whereabouts* operands = operands_.data();
    uint8_t** slots = slots_.data();
    const int64_t out = operands[0].tile + offsets[0];
    MoveArgs result = {nullptr, operands[0].ByteOf(out), scratch_ + pass_.scratch_bytes_,
                       &prefetcher_, out & operands[0].skew_mask};
    result.port = operands[0].memory.port;
    if (result.port != nullptr) result.indices.to = out;
    if (panel.straight) {
      const int64_t in = operands[1].tile + offsets[1];
      result.from = operands[1].ByteOf(in);
      result.from_end = operands[1].memory.end;
      result.skew += in & operands[1].skew_mask;
      if (operands[1].memory.port != nullptr) result.indices.from = in;
      if (result.port == nullptr) result.port = operands[1].memory.port;
    } else {
      for (size_t i = 0; i < panel.operands.size(); ++i) {
        const int64_t offset = operands[i].tile + offsets[i];
        const bool buffered = panel.operands[i].buffered;
        slots[i] = buffered ? operands[i].buffer : operands[i].ByteOf(offset);
        if (buffered && i > 0) Gather(panel, panel.operands[i].transfer, offset, operands[i]);
      }
      panel.routine.Run(slots, prefetcher_);
      if (!panel.mask.empty())
        MaskKernel()(slots[0], panel.mask.data(), nullptr, slots[0], std::ssize(panel.mask));
      result.from = slots[plan_.routine.empty() ? 1 : 0];
    }
    for (const PanelFold& fold : panel.folds) fold.Run(result.from, result.to, prefetcher_);
    panel.operands[0].transfer.Run(result, scratch_ + pass_.transfer_at_);
  }

  void Gather(const PanelPlan& panel, const Transfer& transfer, int64_t offset,
              Whereabouts& input) {
    // A broadcast input often has the same elements as in the last panel.
    if (input.held_kind == &panel && input.held == offset)
      return prefetcher_.Advance(transfer.work());
    // Moves write only values and zeros, so padding stays clean from one panel of a kind to the
    // next.
    if (input.held_kind != &panel && panel.has_padding)
      std::memset(input.buffer, 0,
                  panel.capacity * BufferBytes(plan_.space.bits[&input - operands_.data()]));
    input.held = offset;
    input.held_kind = &panel;
    transfer.Run({input.ByteOf(offset),
                  input.buffer,
                  input.memory.end,
                  &prefetcher_,
                  offset & input.skew_mask,
                  input.memory.port,
                  {offset, 0}},
                 scratch_ + pass_.transfer_at_);
  }

  const Pass& pass_;
  const PassPlan& plan_;
  uint8_t* scratch_;
  AddressRange* ranges_;  // To prefetch.
  absl::InlinedVector<Whereabouts, 4> operands_;
  absl::InlinedVector<uint8_t*, 16> slots_;
  Prefetcher prefetcher_;
};

void Pass::RunTiles(absl::Span<const Buffer> buffers, int64_t begin, int64_t end,
                    AddressRange upcoming) const {
  Worker(*this, buffers).Run(begin, end, upcoming);
}

}  // namespace tfmt
