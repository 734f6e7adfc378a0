// An operation worked out once, to run many times.

#ifndef TFMT_PLAN_H_
#define TFMT_PLAN_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

class Expr;

// How a planned reduction combines values. The functions of tfmt/reduce.h have the rules.
enum class Reducer { kSum, kMean, kMin, kMax };

// A plan is immutable, cheap to copy, and safe to run from many threads. It holds layouts, never
// memory. After a thread's first run, running allocates nothing unless an input overlaps the
// destination, or a tensor is encoded.
class Plan {
 public:
  // A reorder, with a cast if the dtypes differ.
  static absl::StatusOr<Plan> Create(const Layout& source, const Layout& destination);

  // What Evaluate(expression, out) does. Run then takes tensors with the layouts of
  // expression.tensors().
  static absl::StatusOr<Plan> Create(const Expr& expression, const Tensor& out);

  // A reduction of `expression` along each axis on which `out` has extent 1. `out` has the
  // expression's rank, and any format and dtype.
  static absl::StatusOr<Plan> Create(Reducer reducer, const Expr& expression, const Tensor& out);

  // Runs on tensors whose layouts and kind of quantization are those planned for. They may start
  // elsewhere, so a plan for one slice of a cache runs on the others.
  absl::Status Run(absl::Span<const Tensor> inputs, const Tensor& out) const;

  // Runs a plan of one input, without quantization, on two buffers. The caller vouches that they
  // hold their layouts' byte ranges.
  absl::Status Run(const void* source, void* destination) const;

  // The planner's estimate of a run on one thread, in CPU cycles. It serves to compare plans, and
  // may change between versions.
  double EstimatedCycles() const;

  // The tiles and the kernels chosen, for people to read.
  std::string ToString() const;

 private:
  struct [[gnu::visibility("hidden")]] Impl;
  explicit Plan(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_PLAN_H_
