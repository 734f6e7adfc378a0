// Running a pass's tiles on one thread.

#include <algorithm>
#include <cstring>

#include "compute/pass.h"
#include "compute/threads.h"

namespace tfmt {

class Pass::Worker {
 public:
  Worker(const Pass& pass, absl::Span<const Buffer> buffers)
      : pass_(pass),
        buffers_(buffers),
        scratch_(reinterpret_cast<uint8_t*>(ThreadScratch(pass.scratch_bytes_))),
        places_(buffers.size()),
        bases_(buffers.size()),
        slots_(pass.program_.slot_count()) {
    pass.program_.BindSlots(slots_.data(), scratch_ + pass.temporaries_at_);
  }

  void Run(int64_t begin, int64_t end) {
    Tiling::Cursor cursor(pass_.tiling_, begin);
    for (int64_t index = begin; index < end; ++index) {
      const TilePlan& tile = pass_.tiles_[cursor.kind()];
      for (size_t i = 0; i < places_.size(); ++i) places_[i].now = Locate(cursor, i);
      prefetcher_ = {};
      if (index + 1 < end) {
        cursor.Next();
        if (pass_.policy_.prefetch) QueuePrefetch(cursor, tile);
      }
      RunTile(tile);
    }
    if (pass_.policy_.stream) FinishStreaming();
  }

 private:
  struct Address {
    uint8_t* byte = nullptr;
    int64_t skew = 0;
    bool operator==(const Address&) const = default;
  };
  struct Whereabouts {
    Address now;
    // What the operand's buffer holds.
    Address held;
    const TilePlan* held_kind = nullptr;
  };

  Address Locate(const Tiling::Cursor& cursor, size_t operand) const {
    if (pass_.space_.swizzles[operand] != nullptr)
      return {buffers_[operand].data, cursor.offsets()[operand]};
    const int64_t bit = cursor.offsets()[operand] * pass_.space_.bits[operand];
    return {buffers_[operand].data + (bit >> 3), bit >> 2 & 1};
  }

  uint8_t* BufferOf(size_t operand) const { return scratch_ + pass_.buffer_at_[operand]; }
  int64_t BytesOf(size_t operand) const { return pass_.element_bytes_[operand]; }

  void QueuePrefetch(const Tiling::Cursor& cursor, const TilePlan& now) {
    const TilePlan& next = pass_.tiles_[cursor.kind()];
    auto* first = reinterpret_cast<uintptr_t*>(scratch_ + pass_.lines_at_);
    uintptr_t* last = first;
    int64_t work = now.work;
    for (size_t i = 1; i < places_.size(); ++i) {
      if (Holds(now, i)) work -= now.operands[i].transfer.work();
      const Address address = Locate(cursor, i);
      if (address == places_[i].now) continue;
      const auto base = reinterpret_cast<uintptr_t>(address.byte);
      const int64_t* lines = next.operands[i].lines.data();
      const int64_t count = std::ssize(next.operands[i].lines);
#pragma omp simd
      for (int64_t k = 0; k < count; ++k) last[k] = base + lines[k];
      last += count;
    }
    const auto base = reinterpret_cast<uintptr_t>(Locate(cursor, 0).byte);
    for (const int64_t edge : next.edges) {
      if ((base + edge) % kLineBytes != 0) *last++ = base + edge;
    }
    prefetcher_ = {first, last, std::max<int64_t>(work, 1)};
  }

  void RunTile(const TilePlan& tile) {
    const Address out = places_[0].now;
    const Transfer& output = tile.operands[0].transfer;
    uint8_t* spare = scratch_ + pass_.transfer_at_;
    if (tile.straight) {
      return output.Run({places_[1].now.byte, out.byte, buffers_[1].end, &prefetcher_}, spare);
    }
    for (size_t i = 1; i < places_.size(); ++i) {
      if (tile.operands[i].buffered && !Holds(tile, i)) Gather(tile, i);
    }
    const bool computes = !pass_.program_.steps.empty();
    if (computes) Compute(tile);
    const uint8_t* result = BufferOf(computes ? 0 : 1);
    if (tile.fold) return tile.fold->Run(result, out.byte, spare);
    output.Run({result, out.byte, scratch_ + pass_.scratch_bytes_, &prefetcher_, out.skew}, spare);
  }

  // A broadcast input often has the same elements as in the last tile.
  bool Holds(const TilePlan& tile, size_t operand) const {
    return places_[operand].held_kind == &tile && places_[operand].held == places_[operand].now;
  }

  void Gather(const TilePlan& tile, size_t operand) {
    Whereabouts& place = places_[operand];
    // Moves write only values and zeros, so padding stays clean from one tile of a kind to the
    // next.
    if (place.held_kind != &tile && tile.has_padding) {
      std::memset(BufferOf(operand), 0, tile.elements * BytesOf(operand));
    }
    place.held = place.now;
    place.held_kind = &tile;
    tile.operands[operand].transfer.Run(
        {place.now.byte, BufferOf(operand), buffers_[operand].end, &prefetcher_, place.now.skew},
        scratch_ + pass_.transfer_at_);
  }

  void Compute(const TilePlan& tile) {
    const Program& program = pass_.program_;
    const size_t operands = places_.size();
    uint8_t** bases = bases_.data();
    for (size_t i = 0; i < operands; ++i) {
      bases[i] = tile.operands[i].buffered ? BufferOf(i) : places_[i].now.byte;
    }
    const int64_t widest = program.widest_bytes();
    Prefetcher::Meter meter(prefetcher_);
    const int64_t* call = tile.calls.data();
    const int64_t* end = call + tile.calls.size();
    if (program.steps.size() == 1 && program.constants.empty() && tile.mask.empty()) {
      // Short rows are common, and for one step the table of slots would cost as much as the work.
      const auto [kernel, name, in, out] = program.steps[0];
      for (; call != end; call += 1 + operands) {
        const auto at = [&](int slot) { return bases[slot] + call[1 + slot]; };
        if (!prefetcher_.idle()) meter.Advance(call[0] * widest);
        kernel(at(in[0]), at(in[1]), at(in[2]), at(0), call[0]);
      }
      return;
    }
    uint8_t** slots = slots_.data();
    const StepKernel mask = tile.mask.empty() ? nullptr : MaskKernel();
    const uint8_t* masks = tile.mask.data();  // With padding, calls go through a buffer in order.
    for (; call != end; call += 1 + operands) {
      for (size_t i = 0; i < operands; ++i) slots[i] = bases[i] + call[1 + i];
      if (!prefetcher_.idle()) meter.Advance(call[0] * widest);
      program.Run(slots, call[0]);
      if (mask == nullptr) continue;
      mask(slots[0], masks, nullptr, slots[0], call[0] * BytesOf(0));
      masks += call[0] * BytesOf(0);
    }
  }

  const Pass& pass_;
  absl::Span<const Buffer> buffers_;
  uint8_t* scratch_;
  absl::InlinedVector<Whereabouts, 4> places_;
  absl::InlinedVector<uint8_t*, 8> bases_;
  absl::InlinedVector<uint8_t*, 16> slots_;
  Prefetcher prefetcher_;
};

void Pass::RunTiles(absl::Span<const Buffer> buffers, int64_t begin, int64_t end) const {
  Worker(*this, buffers).Run(begin, end);
}

}  // namespace tfmt
