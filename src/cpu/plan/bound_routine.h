// A routine with the kernels for the way that its operands lie in one kind of panel.

#ifndef TFMT_CPU_PLAN_BOUND_ROUTINE_H_
#define TFMT_CPU_PLAN_BOUND_ROUTINE_H_

#include <memory>
#include <vector>

#include "cpu/kernels/chain.h"
#include "cpu/plan/routine.h"

namespace tfmt {

// Where the vectors of one operand lie, from the address in its slot.
struct OperandAccess {
  Access access = Access::kDense;
  bool packed = false;
  // The byte offset of each vector, unless they are dense.
  std::shared_ptr<const std::vector<int32_t>> table = {};
};

class BoundRoutine {
 public:
  BoundRoutine() = default;
  // Chains go over `vectors` vectors, which are whole strips. Sweeps go over `elements`, rounded up
  // to their grain, and need dense operands.
  BoundRoutine(const Routine& routine, std::vector<OperandAccess> operands, int64_t vectors,
               int64_t elements);

  void Run(uint8_t* const* slots, Prefetcher& prefetcher) const {
    RunOn(slots, vectors_, count_, prefetcher);
  }
  // Runs on any number of `elements`, rounded up to whole strips, if all operands are dense.
  void RunDense(uint8_t* const* slots, int64_t elements) const;

  // The bytes that a run reports to its prefetcher.
  int64_t work() const { return work_; }
  double Cycles() const;

 private:
  void RunOn(uint8_t* const* slots, int64_t vectors, int64_t count, Prefetcher& prefetcher) const {
    for (const BoundTask& task : tasks_) {
      if (const auto* chain = std::get_if<BoundChain>(&task)) {
        chain->load(&stages_[chain->first_stage], slots, vectors, prefetcher);
      } else {
        const Routine::Sweep& sweep = *std::get_if<Routine::Sweep>(&task);
        const auto [a, b, c, out] = sweep.slots;
        sweep.kernel(slots[a], slots[b], slots[c], slots[out], count);
      }
    }
  }

  struct BoundChain {
    size_t first_stage;
    ChainKernel load = nullptr;
  };
  using BoundTask = std::variant<BoundChain, Routine::Sweep>;

  void AddStage(const Routine::Link& link, BoundChain& chain);

  std::vector<OperandAccess> operands_;
  std::vector<BoundTask> tasks_;
  std::vector<Stage> stages_;
  int64_t lanes_ = 1;
  int64_t vectors_ = 0;
  int64_t count_ = 0;
  int64_t work_ = 0;
};

// Whether inputs of zero bytes give a result of zero bytes.
bool KeepsZero(const Routine& routine);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_BOUND_ROUTINE_H_
