// A program whose results are folded into accumulators.

#ifndef TFMT_CPU_RUN_REDUCTION_H_
#define TFMT_CPU_RUN_REDUCTION_H_

#include "cpu/run/inputs.h"
#include "program/expr_node.h"
#include "tfmt/tensor.h"

namespace tfmt {

// The dtype in which `values` are folded.
DType AccumulatorType(FoldOp op, DType values);

// At least `bytes` of `kept`, which is replaced if it is too small.
absl::StatusOr<std::byte*> RoomIn(Storage& kept, int64_t bytes);

class Reduction {
 public:
  // `spread` gives the accumulator of each element of `x`, out of `count` dense ones. `x` has
  // elements, and is cast to `values`, for which there must be a FoldKernelOf. `tensors` are those
  // of Compile.
  static absl::StatusOr<Reduction> Create(const Expr& x, absl::Span<const ExprNode* const> tensors,
                                          DType values, FoldOp op, const IndexMap& spread,
                                          int64_t count);

  // Sets the accumulators. The result is the same on any number of threads. The expression's only
  // tensor may be replaced by a like one that lies `shift` bytes further on.
  absl::Status Run(void* accumulators, int64_t shift = 0) const;

  // The same on `inputs`, which are like the parts of the expression's tensors.
  absl::Status Run(void* accumulators, absl::Span<const Binding> inputs) const;

  const PassPlan& plan() const { return pass_.plan(); }

 private:
  Reduction(Pass pass, FieldInputs inputs, std::vector<Buffer> buffers, int64_t count,
            int64_t values_each);
  void Reset(uint8_t* accumulators) const;
  // `buffers` are those of the accumulators and then the inputs.
  absl::Status RunInShares(absl::Span<const Buffer> buffers) const;

  Pass pass_;
  FieldInputs inputs_;
  std::vector<Buffer> buffers_;
  int64_t count_;
  int64_t shares_;
  std::optional<PanelFold> merge_;  // Folds the shares into one, if there are several.
};

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_REDUCTION_H_
