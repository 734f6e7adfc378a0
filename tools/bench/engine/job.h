// A case with its memory, ready to run.

#ifndef TFMT_TOOLS_BENCH_ENGINE_JOB_H_
#define TFMT_TOOLS_BENCH_ENGINE_JOB_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "bench/engine/case.h"
#include "reference/reference.h"
#include "tfmt/expr.h"
#include "tfmt/plan.h"
#include "tfmt/reduce.h"

namespace tfmt::bench {

// What a case's `op` means, to tfmt and to the check.
struct Meaning {
  std::string_view op;
  size_t input_count;
  // An elementwise operation has these two,
  Expr (*build)(const std::vector<Tensor>& inputs) = nullptr;
  double (*exact)(const float* inputs) = nullptr;
  // and a reduction has these.
  absl::StatusOr<Tensor> (*reduce)(const Expr&, const ReduceOptions&) = nullptr;
  double (*combine)(double so_far, double value) = nullptr;
  bool squares = false;  // It reduces the squares of the values.
};

class Job {
 public:
  // Allocates the operands `offset` bytes after cache lines, and fills the inputs with random
  // values.
  static absl::StatusOr<Job> Create(const Case& test, int offset);

  // Makes the plan, where the library's API has one for this work.
  absl::Status Prepare();
  absl::Status Run();

  // The operands lie one after another in this, so that all contenders use the same memory.
  const Storage& block() const { return block_; }
  const Case& test() const { return *test_; }
  const Meaning& meaning() const { return *meaning_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const Tensor& output() const { return *output_; }
  // Whether it is a reorder or an addition of whole tensors with no scales.
  bool is_plain() const;
  std::string PlanText() const { return plan_ ? plan_->ToString() : ""; }

 private:
  const Case* test_ = nullptr;
  const Meaning* meaning_ = nullptr;
  Storage block_;
  std::vector<Tensor> inputs_;
  std::optional<Tensor> output_;
  std::optional<Plan> plan_;
  // For an append, `output_` is one step of this, and each run writes the next.
  std::optional<Tensor> cache_;
  int64_t step_ = 0;
  bool on_pointers_ = false;  // A plain reorder needs no tensors to run.
};

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_JOB_H_
