#include "cpu/plan/bound_routine.h"

#include <algorithm>
#include <cassert>

#include "base/arithmetic.h"

namespace tfmt {

BoundRoutine::BoundRoutine(const Routine& routine, std::vector<OperandAccess> operands,
                           int64_t vectors, int64_t elements)
    : operands_(std::move(operands)),
      lanes_(FloatLanes()),
      vectors_(vectors),
      count_(RoundUp(elements, kSweepGrain)) {
  assert(vectors % kStripVectors == 0);
  tasks_.reserve(routine.tasks.size());
  stages_.reserve(4 * routine.tasks.size());
  for (const Routine::Task& task : routine.tasks) {
    if (const auto* sweep = std::get_if<Routine::Sweep>(&task)) {
      tasks_.emplace_back(*sweep);
      continue;
    }
    BoundChain chain = {stages_.size()};
    for (const Routine::Link& link : *std::get_if<Routine::Chain>(&task)) AddStage(link, chain);
    tasks_.emplace_back(chain);
    work_ += vectors * lanes_ * int64_t{sizeof(float)};
  }
}

void BoundRoutine::RunDense(uint8_t* const* slots, int64_t elements) const {
  Prefetcher idle;
  elements = RoundUp(elements, kLongestStrip);
  RunOn(slots, elements / lanes_, elements, idle);
}

void BoundRoutine::AddStage(const Routine::Link& link, BoundChain& chain) {
  const OperandAccess dense;
  const bool is_operand = link.slot >= 0 && link.slot < std::ssize(operands_);
  const auto& [access, packed, table] = is_operand ? operands_[link.slot] : dense;
  StageKernel kernel = nullptr;
  if (link.kind == Routine::Link::Kind::kLoad) {
    chain.load = LoadStage(link.dtype, packed, access);
  } else if (link.kind == Routine::Link::Kind::kStore) {
    kernel = StoreStage(link.dtype, packed, access, link.exact);
  } else {
    kernel = OperationStage(link.op, link.reversed, link.dtype,
                            link.slot == Routine::kNoSlot ? Access::kConstant : access);
  }
  stages_.push_back({kernel, table ? table->data() : nullptr, link.slot, link.constant});
}

double BoundRoutine::Cycles() const {
  constexpr double kCyclesPerStage = 1;
  constexpr double kSweepElementsPerCycle = 8;
  const auto sweeps = std::count_if(tasks_.begin(), tasks_.end(), [](const BoundTask& task) {
    return std::holds_alternative<Routine::Sweep>(task);
  });
  return kCyclesPerStage * static_cast<double>(vectors_ * std::ssize(stages_)) +
         static_cast<double>(sweeps * count_) / kSweepElementsPerCycle;
}

bool KeepsZero(const Routine& routine) {
  constexpr int64_t kSlotBytes = kLongestStrip * sizeof(double);
  std::vector<uint8_t> memory((2 + routine.scratch_slots()) * kSlotBytes);
  std::vector<uint8_t*> slots(routine.operands + routine.scratch_slots(), memory.data());
  uint8_t* result = slots[0] = &memory[kSlotBytes];
  routine.PlaceScratchSlots(slots.data(), result + kSlotBytes, kLongestStrip);
  Prefetcher idle;
  BoundRoutine(routine, {}, kStripVectors, kSweepGrain).Run(slots.data(), idle);
  return std::count(result, result + routine.result_bytes, 0) == routine.result_bytes;
}

}  // namespace tfmt
