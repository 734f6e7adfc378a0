#include "graph/ops/work.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "tfmt/reorder.h"

namespace tfmt::graph {
namespace {

template <typename Number>
absl::StatusOr<Tensor> CopyOfNumbers(absl::Span<const Number> numbers, DType given, DimSpan shape,
                                     DType dtype) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(given, shape));
  TFMT_ASSIGN_OR_RETURN(const Tensor tensor, Tensor::Empty(layout));
  std::copy(numbers.begin(), numbers.end(), static_cast<Number*>(tensor.data()));
  return To(tensor, Format(), dtype);
}

}  // namespace

absl::StatusOr<Storage> Scratch::Take(int64_t bytes) {
  // A line to spare, since oneDNN's kernels may read a little past a tensor.
  const int64_t room = RoundUp(bytes, 64) + 64;
  if (used_ + room > block_.size_bytes) {
    TFMT_ASSIGN_OR_RETURN(block_, Storage::Allocate(std::max(room, 2 * block_.size_bytes)));
    used_ = 0;
  }
  Storage part = block_;
  part.data += std::exchange(used_, used_ + room);
  part.size_bytes = bytes;
  return part;
}

absl::Status Work::Append(absl::FunctionRef<absl::StatusOr<Plan>()> create, const Expr& value,
                          const Tensor& out) {
  const bool known = shared_ != nullptr && next_++ < shared_->size();
  TFMT_ASSIGN_OR_RETURN(Plan plan, known ? (*shared_)[next_ - 1] : create());
  if (shared_ != nullptr && !known) shared_->push_back(plan);
  return Do(
      [plan = std::move(plan), inputs = value.tensors(), out] { return plan.Run(inputs, out); });
}

absl::Status Work::Write(const Expr& value, const Tensor& out) {
  if (actions_ == nullptr) return Evaluate(value, out);
  return Append([&] { return Plan::Create(value, out); }, value, out);
}

absl::Status Work::Reduce(Reducer reducer, const Expr& value, const Tensor& out) {
  return Append([&] { return Plan::Create(reducer, value, out); }, value, out);
}

absl::Status Work::Do(Action action) {
  if (actions_ == nullptr) return action();
  actions_->push_back(std::move(action));
  return absl::OkStatus();
}

absl::Status Work::ClearPadding(const Tensor& out) {
  const Layout& layout = out.layout();
  const bool dense = layout.size_bytes() * 8 == layout.element_count() * BitWidth(out.dtype());
  return dense ? absl::OkStatus() : Write(false, out);
}

absl::StatusOr<Tensor> Work::Temporary(DType dtype, DimSpan shape, Format format) {
  absl::StatusOr<Layout> layout = Layout::Create(dtype, shape, format);
  if (!layout.ok()) layout = Layout::Create(dtype, shape);
  TFMT_RETURN_IF_ERROR(layout.status());
  if (scratch_ == nullptr) return Tensor::Empty(*layout);
  TFMT_ASSIGN_OR_RETURN(Storage room, scratch_->Take(layout->size_bytes()));
  return Tensor::Wrap(*layout, std::move(room));
}

absl::StatusOr<Tensor> Work::RowMajor(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype && tensor.format() == Format() && tensor.layout().is_contiguous() &&
      tensor.layout().offset() == 0 && tensor.quantization() == nullptr) {
    return tensor;
  }
  TFMT_ASSIGN_OR_RETURN(Tensor copy, Temporary(dtype, tensor.shape()));
  TFMT_RETURN_IF_ERROR(Write(tensor, copy));
  return copy;
}

absl::StatusOr<Tensor> TensorOf(DimSpan numbers, DimSpan shape, DType dtype) {
  return CopyOfNumbers(numbers, DType::kS64, shape, dtype);
}

absl::StatusOr<Tensor> TensorOf(absl::Span<const double> numbers, DimSpan shape, DType dtype) {
  return CopyOfNumbers(numbers, DType::kF64, shape, dtype);
}

absl::StatusOr<Tensor> Counting(DimSpan shape) {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kS64, shape));
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(layout));
  auto* first = static_cast<int64_t*>(tensor.data());
  std::iota(first, first + layout.element_count(), 0);
  return tensor;
}

}  // namespace tfmt::graph
