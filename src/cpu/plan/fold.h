// The last step of a reduction's panel: combining its values with the accumulators.

#ifndef TFMT_CPU_PLAN_FOLD_H_
#define TFMT_CPU_PLAN_FOLD_H_

#include <string>

#include "cpu/kernels/fold.h"
#include "cpu/plan/nest.h"

namespace tfmt {

struct Fold {
  FoldOp op;
  DType values;
  DType accumulators;
};

class PanelFold {
 public:
  // `nest` pairs the values with the accumulators.
  PanelFold(const Fold& fold, Nest nest);

  void Run(const uint8_t* values, uint8_t* accumulators, Prefetcher& prefetcher) const {
    kernel_(loops_, values, accumulators, prefetcher);
  }

  // The bytes that a run reports to its prefetcher.
  int64_t work() const { return work_; }
  std::string ToString() const;

 private:
  FoldKernel kernel_;
  FoldLoops loops_;
  bool across_;
  int64_t work_;
};

// The contiguous values that a fold of `nest` takes at a time. It is slow with under kFoldLanes.
int64_t FoldRunLength(Nest nest);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_FOLD_H_
