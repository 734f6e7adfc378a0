// ScatterND, which copies its data and then writes slices of it at the places that indices give.

#include <cstring>

#include "graph/ops/formulas.h"
#include "graph/ops/ops.h"
#include "graph/ops/sliding.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Layout> InferScatter(const OpCall& call) {
  const Tensor& data = call.inputs[0];
  const DimSpan indices = call.inputs[1].shape();
  const Tensor& updates = call.inputs[2];
  const std::string reduction = call.Text("reduction", "none");
  if (!Lists(" none add mul max min mean ", reduction))
    return Invalid("it has no reduction ", Quoted(reduction));
  if (IsFloat(call.inputs[1].dtype()))
    return Invalid("its indices must be integers, not ", call.inputs[1].dtype());
  if (indices.empty() || indices.back() > data.rank())
    return Invalid("indices of shape ", indices, " do not fit ", data.shape());
  Dims wanted(indices.begin(), indices.end() - 1);
  wanted.insert(wanted.end(), data.shape().begin() + indices.back(), data.shape().end());
  if (updates.shape() != wanted || updates.dtype() != data.dtype()) {
    return Invalid("its updates must be ", data.dtype(), wanted, ", not ", updates.dtype(),
                   updates.shape());
  }
  return Layout::Create(data.dtype(), data.shape());
}

Expr ScatteredValue(const std::string& reduction, const Expr& old, const Expr& update) {
  if (reduction == "add" || reduction == "mean") return old + update;
  if (reduction == "mul") return old * update;
  return reduction == "max" ? Maximum(old, update) : Minimum(old, update);
}

// Writes row `from` of `updates` into row `to` of `rows`. Both are row-major matrices.
absl::Status ScatterRow(const std::string& reduction, const Tensor& updates, int64_t from,
                        const Tensor& rows, int64_t to) {
  if (reduction != "none") {
    const Tensor row = *Select(rows, 0, to);
    return Evaluate(ScatteredValue(reduction, row, *Select(updates, 0, from)), row);
  }
  const int64_t bytes = rows.shape()[1] * (BitWidth(rows.dtype()) / 8);
  std::memcpy(static_cast<std::byte*>(rows.data()) + to * bytes,
              static_cast<const std::byte*>(updates.data()) + from * bytes, bytes);
  return absl::OkStatus();
}

// The mean of `counts` numbers whose sum is `sums`. That of integers is rounded down.
Expr ScatteredMean(const Tensor& sums, const Tensor& counts) {
  if (IsFloat(sums.dtype())) return Expr(sums) / counts;
  const Expr divisor = Cast(counts, sums.dtype());
  const Expr quotient = Quotient(sums, divisor);
  return quotient - Greater(quotient * divisor, sums);
}

absl::Status WriteScatter(const OpCall& call, const Tensor& out, Work& work) {
  const std::string reduction = call.Text("reduction", "none");
  const bool averages = reduction == "mean";
  // Rows of 4-bit elements need not be whole bytes.
  const DType own = BitWidth(out.dtype()) < 8 ? DType::kF32 : out.dtype();
  const DType dtype = averages ? SumType(out.dtype()) : own;
  const DimSpan lists = call.inputs[1].shape();
  const int axes = static_cast<int>(lists.back());
  const int64_t count = ProductOf(lists.first(lists.size() - 1));
  const int64_t width = ProductOf(out.shape().subspan(axes));
  TFMT_ASSIGN_OR_RETURN(const Tensor indices, work.RowMajor(call.inputs[1], DType::kS64));
  TFMT_ASSIGN_OR_RETURN(const Tensor given, work.RowMajor(call.inputs[2], dtype));
  TFMT_ASSIGN_OR_RETURN(const Tensor updates, Reshape(given, {count, width}, Copying::kNever));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, work.Temporary(dtype, out.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor rows, Reshape(result, {-1, width}, Copying::kNever));
  TFMT_RETURN_IF_ERROR(work.Write(call.inputs[0], result));
  Dims per_row(out.shape().begin(), out.shape().begin() + axes);
  per_row.resize(out.rank(), 1);
  TFMT_ASSIGN_OR_RETURN(const Tensor counts, work.Temporary(DType::kS64, per_row));
  TFMT_RETURN_IF_ERROR(work.Write(1, counts));
  TFMT_RETURN_IF_ERROR(work.Do([=]() -> absl::Status {
    const auto* next = static_cast<const int64_t*>(indices.data());
    for (int64_t i = 0; i < count; ++i) {
      int64_t row = 0;
      for (int axis = 0; axis < axes; ++axis) {
        TFMT_ASSIGN_OR_RETURN(const int64_t index, ResolveIndex(*next++, axis, result.shape()));
        row = row * result.shape()[axis] + index;
      }
      TFMT_RETURN_IF_ERROR(ScatterRow(reduction, updates, i, rows, row));
      ++static_cast<int64_t*>(counts.data())[row];
    }
    return absl::OkStatus();
  }));
  return work.Write(averages ? ScatteredMean(result, counts) : result, out);
}

constexpr OpInfo kScatterOps[] = {
    {"ScatterND", OpInfo::Kind::kMovement, 3, 3, "reduction:s", InferScatter, WriteScatter},
};

}  // namespace

absl::Span<const OpInfo> ScatterOps() { return kScatterOps; }

}  // namespace tfmt::graph
