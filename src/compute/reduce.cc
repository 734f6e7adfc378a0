#include "tfmt/reduce.h"

#include <algorithm>
#include <cmath>

#include "compute/compile.h"
#include "compute/pass.h"
#include "compute/promotion.h"
#include "compute/threads.h"
#include "core/host.h"
#include "core/map_checks.h"
#include "core/map_edit.h"
#include "core/status.h"
#include "tfmt/element.h"

namespace tfmt {
namespace {

// With fewer groups of tiles than this, each of this many slabs gets accumulators of its own. It is
// a constant so that the order of additions is the same on any number of threads.
constexpr int64_t kSlabs = 64;

struct Reduced {
  Dims kept_shape;  // With 1 for the reduced axes.
  Dims result_shape;
  int64_t count = 1;  // Values per result.
};

absl::StatusOr<Reduced> ResolveAxes(const ExprNode& root, const ReduceOptions& options) {
  TFMT_RETURN_IF_ERROR(root.status);
  const int rank = static_cast<int>(root.shape.size());
  std::vector<bool> reduce(rank, !options.axes);
  for (const int given : options.axes.value_or(std::vector<int>())) {
    TFMT_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, rank));
    if (reduce[axis]) return Invalid("axis ", axis, " is given twice");
    reduce[axis] = true;
  }
  Reduced reduced;
  for (int axis = 0; axis < rank; ++axis) {
    reduced.kept_shape.push_back(reduce[axis] ? 1 : root.shape[axis]);
    if (reduce[axis]) reduced.count *= root.shape[axis];
    if (!reduce[axis] || options.keepdims)
      reduced.result_shape.push_back(reduced.kept_shape.back());
  }
  return reduced;
}

DType AccumulatorType(FoldOp op, DType values) {
  if (op != FoldOp::kSum) return values;
  return IsFloat(values) ? DType::kF64 : IsSigned(values) ? DType::kS64 : DType::kU64;
}

double Identity(FoldOp op) {
  return op == FoldOp::kSum ? 0 : op == FoldOp::kMin ? INFINITY : -INFINITY;
}

Fold MakeFold(FoldOp op, DType values) {
  const DType wide = AccumulatorType(op, values);
  Fold fold = {FoldKernelOf(op, values), FoldKernelOf(op, wide), BitWidth(values) / 8,
               BitWidth(wide) / 8, 0};
  const double identity = Identity(op);
  CastElement(&identity, DType::kF64, &fold.identity, wide);
  return fold;
}

absl::StatusOr<Tensor> NewRowMajor(DType dtype, DimSpan shape) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(dtype, shape));
  return Tensor::Empty(layout);
}

// `buffers[0]` holds the accumulators, and is followed by room for those of `slabs - 1` more.
void RunSlabs(const Pass& pass, const Fold& fold, int64_t slabs,
              const std::vector<Buffer>& buffers) {
  const int64_t bytes = buffers[0].end - buffers[0].data;
  ParallelRanges(slabs, pass.traffic(), [&](int64_t begin, int64_t end) {
    std::vector<Buffer> own = buffers;
    for (int64_t slab = begin; slab < end; ++slab) {
      own[0] = {buffers[0].data + slab * bytes, buffers[0].end + slab * bytes};
      pass.RunTiles(own, pass.tile_count() * slab / slabs, pass.tile_count() * (slab + 1) / slabs);
    }
  });
  const int64_t width = bytes / fold.accumulator_bytes;
  fold.accumulators(buffers[0].end, (slabs - 1) * width, buffers[0].data, width);
}

// The accumulators, in the result's shape, after `x` has been folded into them as `values`.
absl::StatusOr<Tensor> Accumulate(const Expr& x, DType values, FoldOp op, const Reduced& reduced) {
  const ExprNode& root = ExprNode::Of(x);
  const DType wide = AccumulatorType(op, values);
  TFMT_ASSIGN_OR_RETURN(const Layout kept, Layout::Create(wide, reduced.kept_shape));
  TFMT_ASSIGN_OR_RETURN(const Layout result, Layout::Create(wide, reduced.result_shape));
  if (reduced.count == 0 || kept.element_count() == 0) return Tensor::Zeros(result);

  const std::vector<const ExprNode*> tensors = TensorNodes(x);
  std::vector<Layout> inputs;
  std::vector<Buffer> buffers(1);
  for (const ExprNode* node : tensors) {
    TFMT_RETURN_IF_ERROR(AppendOperands(*node->tensor, 0, root.shape, inputs));
    for (const Tensor* part : PartsOf(*node->tensor)) {
      TFMT_RETURN_IF_ERROR(CheckHost(part->storage()));
      auto* data = reinterpret_cast<uint8_t*>(part->storage().data);
      buffers.push_back({data, data + part->layout().byte_range().second});
    }
  }
  const IndexMap spread = *BroadcastMap(kept.map(), root.shape);
  std::vector<Operand> operands = {{&spread, BitWidth(wide)}};
  for (const Layout& input : inputs) operands.push_back({&input.map(), BitWidth(input.dtype())});
  TFMT_ASSIGN_OR_RETURN(const Tensor like_values, NewRowMajor(values, {}));
  const Fold fold = MakeFold(op, values);
  const Pass pass(operands, root.shape, Compile(x, tensors, like_values), fold);

  const int64_t group = pass.TilesPerGroup();
  const int64_t groups = pass.tile_count() / group;
  // Slabs are worth their accumulators only if each folds many values into them.
  const int64_t slabs =
      groups >= kSlabs ? 1
                       : std::clamp<int64_t>(std::min(group, reduced.count / kSlabs), 1, kSlabs);
  TFMT_ASSIGN_OR_RETURN(const Tensor all, NewRowMajor(wide, {slabs, kept.element_count()}));
  TFMT_RETURN_IF_ERROR(Fill(all, Identity(op)));
  auto* accumulators = static_cast<uint8_t*>(all.data());
  buffers[0] = {accumulators, accumulators + kept.size_bytes()};
  if (slabs > 1) {
    RunSlabs(pass, fold, slabs, buffers);
  } else {
    ParallelRanges(groups, pass.traffic(), [&](int64_t begin, int64_t end) {
      pass.RunTiles(buffers, begin * group, end * group);
    });
  }
  return Tensor::Wrap(result, all.storage());
}

absl::StatusOr<Tensor> Extreme(std::string_view name, FoldOp op, const Expr& x,
                               const ReduceOptions& options) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within(name, ResolveAxes(root, options)));
  if (reduced.count == 0) {
    return Invalid(name, ": shape ", root.shape, " has no values along the reduced axes");
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor found, Accumulate(x, ComputeType(root.dtype), op, reduced));
  return Evaluate(Cast(found, root.dtype));
}

absl::StatusOr<bool> All(const Expr& condition) {
  const ExprNode& root = ExprNode::Of(condition);
  TFMT_RETURN_IF_ERROR(root.status);
  if (std::find(root.shape.begin(), root.shape.end(), 0) != root.shape.end()) return true;
  TFMT_ASSIGN_OR_RETURN(const Tensor least, Min(condition));
  return GetElement<bool>(least, {});
}

Expr OrBothNan(const Expr& condition, const Expr& a, const Expr& b, bool equal_nan) {
  return equal_nan ? Where(NotEqual(a, a), NotEqual(b, b), condition) : condition;
}

}  // namespace

absl::StatusOr<Tensor> Sum(const Expr& x, const ReduceOptions& options) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within("Sum", ResolveAxes(root, options)));
  const DType values = root.dtype == DType::kBool ? DType::kS8 : ComputeType(root.dtype);
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, Accumulate(x, values, FoldOp::kSum, reduced));
  return Evaluate(Cast(sums, IsFloat(root.dtype) ? root.dtype : sums.dtype()));
}

absl::StatusOr<Tensor> Mean(const Expr& x, const ReduceOptions& options) {
  const ExprNode& root = ExprNode::Of(x);
  TFMT_ASSIGN_OR_RETURN(const Reduced reduced, Within("Mean", ResolveAxes(root, options)));
  // Sums of 64-bit integers could wrap around.
  const DType values = BitWidth(root.dtype) == 64 ? DType::kF64 : ComputeType(root.dtype);
  TFMT_ASSIGN_OR_RETURN(const Tensor sums, Accumulate(x, values, FoldOp::kSum, reduced));
  return Evaluate(Cast(sums / reduced.count, IsFloat(root.dtype) ? root.dtype : DType::kF64));
}

absl::StatusOr<Tensor> Min(const Expr& x, const ReduceOptions& options) {
  return Extreme("Min", FoldOp::kMin, x, options);
}

absl::StatusOr<Tensor> Max(const Expr& x, const ReduceOptions& options) {
  return Extreme("Max", FoldOp::kMax, x, options);
}

absl::StatusOr<bool> AllEqual(const Tensor& a, const Tensor& b, bool equal_nan) {
  if (a.shape() != b.shape()) return false;
  const Expr x = a;
  const Expr y = b;
  return All(OrBothNan(Equal(x, y), x, y, equal_nan));
}

absl::StatusOr<bool> AllClose(const Expr& a, const Expr& b, const Tolerance& tolerance) {
  // A number takes the dtype of the floats that it meets.
  const auto widened = [](const Expr& own, const Expr& other) {
    const bool adapts =
        ExprNode::Of(own).kind == ExprNode::Kind::kNumber && IsFloat(ExprNode::Of(other).dtype);
    return Cast(adapts ? Where(true, own, other) : own, DType::kF64);
  };
  const Expr x = widened(a, b);
  const Expr y = widened(b, a);
  const Expr size = Abs(y);
  const Expr close = LessEqual(Abs(x - y), tolerance.absolute + tolerance.relative * size);
  return Within("AllClose", All(OrBothNan(Where(Less(size, double{INFINITY}), close, Equal(x, y)),
                                          x, y, tolerance.equal_nan)));
}

}  // namespace tfmt
