// The operations that pick elements by indices, and those that make indices.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "graph/ops/ops.h"
#include "layout/axis_map.h"
#include "tfmt/view.h"

namespace tfmt::graph {
namespace {

absl::Status CheckIntegers(const Tensor& indices) {
  if (!IsFloat(indices.dtype())) return absl::OkStatus();
  return Invalid("its indices must be integers, not ", indices.dtype());
}

absl::Span<int64_t> NumbersOf(const Tensor& row_major) {
  return absl::MakeSpan(static_cast<int64_t*>(row_major.data()),
                        row_major.layout().element_count());
}

// `tensor` with the axes from `axis` on fixed at `at`.
Tensor SelectAll(Tensor tensor, int axis, DimSpan at) {
  for (const int64_t i : at) tensor = *Select(tensor, axis, i);
  return tensor;
}

// Whether its slices differ only by a whole number of bytes, so that one plan copies them all.
bool SlicesAreShifts(const Tensor& tensor) {
  return tensor.quantization() == nullptr && !tensor.layout().is_encoded() &&
         tensor.layout().map().swizzle == nullptr && BitWidth(tensor.dtype()) % 8 == 0;
}

// The bytes from the first element to the one that has the index `at` from `axis` on.
int64_t ShiftOf(const Tensor& tensor, int axis, DimSpan at) {
  Dims index(tensor.rank());
  std::copy(at.begin(), at.end(), index.begin() + axis);
  const Layout& layout = tensor.layout();
  return (layout.map().OffsetOf(index) - layout.offset()) * (BitWidth(tensor.dtype()) / 8);
}

absl::StatusOr<Layout> InferGather(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  TFMT_ASSIGN_OR_RETURN(const int axis, call.Axis("axis", 0, x.rank()));
  TFMT_RETURN_IF_ERROR(CheckIntegers(indices));
  for (const int64_t index : IsOutline(indices) ? Dims() : call.Parameter(1).value_or(Dims()))
    TFMT_RETURN_IF_ERROR(ResolveIndex(index, axis, x.shape()).status());
  Dims shape = x.layout().map().shape;
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return Layout::Create(x.dtype(), shape);
}

absl::Status WriteGather(const OpCall& call, const Tensor& out, Work& work) {
  const int axis = *call.Axis("axis", 0, call.inputs[0].rank());
  return WriteTaken(call.inputs[0], axis, call.inputs[1], out, work);
}

// Fills `flat` with one row-major index into the first `axes` axes of the data for each of its
// elements. `place` turns an element's index and its entries of the given indices into that index.
using Placer = std::function<void(DimSpan at, const int64_t* given, Dims& index)>;

absl::Status WritePicked(const OpCall& call, int axes, DimSpan picks, const Placer& place,
                         const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor data, work.RowMajor(call.inputs[0], out.dtype()));
  TFMT_ASSIGN_OR_RETURN(const Tensor given, work.RowMajor(call.inputs[1], DType::kS64));
  TFMT_ASSIGN_OR_RETURN(const Tensor flat, work.Temporary(DType::kS64, picks));
  TFMT_RETURN_IF_ERROR(work.Do([=]() -> absl::Status {
    const int64_t each = given.layout().element_count() / flat.layout().element_count();
    const int64_t* next = NumbersOf(given).data();
    Dims at(flat.rank());
    Dims index(axes);
    for (int64_t& number : NumbersOf(flat)) {
      place(at, std::exchange(next, next + each), index);
      number = 0;
      for (int axis = 0; axis < axes; ++axis) {
        TFMT_ASSIGN_OR_RETURN(const int64_t own, ResolveIndex(index[axis], axis, data.shape()));
        number = number * data.shape()[axis] + own;
      }
      NextIndex(at, flat.shape());
    }
    return absl::OkStatus();
  }));
  Dims shape(data.shape().begin() + axes, data.shape().end());
  shape.insert(shape.begin(), ProductOf(data.shape().first(axes)));
  TFMT_ASSIGN_OR_RETURN(const Tensor rows, Reshape(data, shape, Copying::kNever));
  return WriteTaken(rows, 0, flat, out, work);
}

absl::StatusOr<Layout> InferGatherElements(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  TFMT_RETURN_IF_ERROR(call.Axis("axis", 0, x.rank()).status());
  TFMT_RETURN_IF_ERROR(CheckIntegers(indices));
  if (indices.rank() != x.rank())
    return Invalid("indices of shape ", indices.shape(), " do not fit ", x.shape());
  return Layout::Create(x.dtype(), indices.shape());
}

absl::Status WriteGatherElements(const OpCall& call, const Tensor& out, Work& work) {
  const auto place = [axis = *call.Axis("axis", 0, out.rank())](DimSpan at, const int64_t* given,
                                                                Dims& index) {
    std::copy(at.begin(), at.end(), index.begin());
    index[axis] = *given;
  };
  return WritePicked(call, out.rank(), out.shape(), place, out, work);
}

absl::StatusOr<Layout> InferGatherND(const OpCall& call) {
  const DimSpan data = call.inputs[0].shape();
  const DimSpan indices = call.inputs[1].shape();
  const int64_t batch = call.Int("batch_dims", 0);
  TFMT_RETURN_IF_ERROR(CheckIntegers(call.inputs[1]));
  if (batch < 0 || batch >= std::ssize(indices) || batch + indices.back() > std::ssize(data) ||
      data.first(batch) != indices.first(batch)) {
    return Invalid("indices of shape ", indices, " do not fit ", data);
  }
  Dims shape(indices.begin(), indices.end() - 1);
  shape.insert(shape.end(), data.begin() + batch + indices.back(), data.end());
  return Layout::Create(call.inputs[0].dtype(), shape);
}

absl::Status WriteGatherND(const OpCall& call, const Tensor& out, Work& work) {
  const DimSpan indices = call.inputs[1].shape();
  const int64_t batch = call.Int("batch_dims", 0);
  const auto place = [batch](DimSpan at, const int64_t* given, Dims& index) {
    std::copy_n(given, index.size() - batch, std::copy_n(at.begin(), batch, index.begin()));
  };
  return WritePicked(call, static_cast<int>(batch + indices.back()),
                     indices.first(indices.size() - 1), place, out, work);
}

absl::StatusOr<Layout> InferRange(const OpCall& call) {
  const DType dtype = call.inputs[0].dtype();
  long double numbers[3];  // The start, the limit and the step. This type holds any s64.
  for (size_t i = 0; i < 3; ++i) {
    if (call.inputs[i].dtype() != dtype || call.inputs[i].layout().element_count() != 1)
      return Invalid("each of its inputs must be a single number of dtype ", dtype);
    numbers[i] = IsFloat(dtype) ? static_cast<long double>(call.RealParameter(i)->front())
                                : static_cast<long double>(call.Parameter(i)->front());
  }
  const long double steps = (numbers[1] - numbers[0]) / numbers[2];
  const long double count = std::ceil(IsFloat(dtype) ? static_cast<double>(steps) : steps);
  if (!(count <= kMaxElements) || numbers[2] == 0)
    return Invalid("its step is 0 or too small, so it would never reach its limit");
  return Layout::Create(dtype, {static_cast<int64_t>(std::max(count, 0.0L))});
}

absl::Status WriteRange(const OpCall& call, const Tensor& out, Work& work) {
  TFMT_ASSIGN_OR_RETURN(const Tensor steps, Counting(out.shape()));
  return work.Write(steps * Expr(*Squeeze(call.inputs[2])) + *Squeeze(call.inputs[0]), out);
}

constexpr OpInfo::Kind kPicks = OpInfo::Kind::kMovement;

constexpr OpInfo kIndexOps[] = {
    {"Gather", kPicks, 2, 2, "axis:n", InferGather, WriteGather},
    {"GatherElements", kPicks, 2, 2, "axis:n", InferGatherElements, WriteGatherElements},
    {"GatherND", kPicks, 2, 2, "batch_dims:n", InferGatherND, WriteGatherND},
    {"Range", kPicks, 3, 3, "", InferRange, WriteRange, nullptr, 0},
};

}  // namespace

absl::Span<const OpInfo> IndexOps() { return kIndexOps; }

absl::Status WriteTaken(const Tensor& source, int axis, const Tensor& indices, const Tensor& out,
                        Work& work) {
  if (out.layout().element_count() == 0) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Tensor numbers, work.RowMajor(indices, DType::kS64));
  TFMT_RETURN_IF_ERROR(work.ClearPadding(out));
  std::optional<Plan> plan;
  if (SlicesAreShifts(source) && SlicesAreShifts(out) && source.shape()[axis] > 0) {
    TFMT_ASSIGN_OR_RETURN(plan, Plan::Create(Select(source, axis, 0)->layout(),
                                             SelectAll(out, axis, Dims(indices.rank())).layout()));
  }
  return work.Do([=]() -> absl::Status {
    Dims at(numbers.rank());
    for (const int64_t given : NumbersOf(numbers)) {
      TFMT_ASSIGN_OR_RETURN(const int64_t index, ResolveIndex(given, axis, source.shape()));
      TFMT_RETURN_IF_ERROR(plan ? plan->Run(source.storage().data + ShiftOf(source, axis, {index}),
                                            out.storage().data + ShiftOf(out, axis, at))
                                : Evaluate(*Select(source, axis, index), SelectAll(out, axis, at)));
      NextIndex(at, numbers.shape());
    }
    return absl::OkStatus();
  });
}

}  // namespace tfmt::graph
