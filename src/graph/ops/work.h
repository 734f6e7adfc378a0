// The passes over memory that compute a node.

#ifndef TFMT_GRAPH_OPS_WORK_H_
#define TFMT_GRAPH_OPS_WORK_H_

#include <functional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "tfmt/expr.h"
#include "tfmt/plan.h"

namespace tfmt::graph {

// Memory that is handed out again after each Reset. When its block is too small it starts one that
// is at least twice as large, and the old one lives as long as something uses it.
class Scratch {
 public:
  absl::StatusOr<Storage> Take(int64_t bytes);
  void Reset() { used_ = 0; }

 private:
  Storage block_;
  int64_t used_ = 0;
};

using Action = std::function<absl::Status()>;

// An operation says here what to do, in order. It must not read elements itself, other than those
// of its parameters, because the work may be done later and many times.
class Work {
 public:
  // Does each thing at once.
  Work() = default;
  // Plans each thing, and appends it to `actions`.
  Work(Scratch& scratch, std::vector<Action>& actions) : scratch_(&scratch), actions_(&actions) {}

  // Models repeat their layers. After this call, plans are taken from `plans` in order, and those
  // that it lacks are added to it. Nodes may share a list if they would make the same plans. With
  // null, each plan is made anew.
  void SharePlans(std::vector<Plan>* plans) {
    shared_ = plans;
    next_ = 0;
  }

  absl::Status Write(const Expr& value, const Tensor& out);
  // Reduces along the axes on which `out` has extent 1.
  absl::Status Reduce(Reducer reducer, const Expr& value, const Tensor& out);
  absl::Status Do(Action action);

  // Zeroes `out` if it has padding, which writes to its views would leave as it was.
  absl::Status ClearPadding(const Tensor& out);

  // Memory that lasts until the node is done. It is row-major if `format` cannot hold it.
  absl::StatusOr<Tensor> Temporary(DType dtype, DimSpan shape, Format format = {});
  // `tensor` as `dtype` and row-major: itself if it is that already, and otherwise a temporary
  // copy.
  absl::StatusOr<Tensor> RowMajor(const Tensor& tensor, DType dtype);

 private:
  absl::Status Append(absl::FunctionRef<absl::StatusOr<Plan>()> create, const Expr& value,
                      const Tensor& out);

  Scratch* scratch_ = nullptr;
  std::vector<Action>* actions_ = nullptr;
  std::vector<Plan>* shared_ = nullptr;
  size_t next_ = 0;
};

// A new row-major tensor that holds `numbers`, cast to `dtype`.
absl::StatusOr<Tensor> TensorOf(DimSpan numbers, DimSpan shape, DType dtype = DType::kS64);
absl::StatusOr<Tensor> TensorOf(absl::Span<const double> numbers, DimSpan shape, DType dtype);

// A new s64 tensor that counts from 0 in row-major order.
absl::StatusOr<Tensor> Counting(DimSpan shape);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_WORK_H_
