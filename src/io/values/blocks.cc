#include "io/values/blocks.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "cpu/run/threads.h"
#include "ops/reorder.h"
#include "program/promotion.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

constexpr int64_t kBlockElements = 64 << 10;

}  // namespace

Blocks::Blocks(DimSpan shape) : shape_(shape.begin(), shape.end()) {
  if (std::count(shape.begin(), shape.end(), 0) > 0) {
    count_ = 0;
    return;
  }
  for (axis_ = static_cast<int>(shape.size()) - 1;
       axis_ >= 0 && inner_ * shape[axis_] <= kBlockElements; --axis_) {
    inner_ *= shape[axis_];
  }
  if (axis_ < 0) return;
  // A power of two keeps the cuts on the borders of groups and tiles.
  step_ = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(kBlockElements / inner_)));
  count_ = per_row_ = CeilDiv(shape[axis_], step_);
  for (int axis = 0; axis < axis_; ++axis) count_ *= shape[axis];
}

int64_t Blocks::Start(int64_t block) const {
  return axis_ < 0 ? 0 : (block / per_row_ * shape_[axis_] + block % per_row_ * step_) * inner_;
}

absl::StatusOr<Tensor> Blocks::ReadAs(DType dtype, const Tensor& tensor, int64_t block,
                                      Storage& scratch) const {
  Tensor part = tensor;
  for (int axis = axis_; axis >= 0; --axis) {
    const int64_t places = axis == axis_ ? per_row_ : shape_[axis];
    const int64_t length = axis == axis_ ? step_ : 1;
    const int64_t start = block % places * length;
    TFMT_ASSIGN_OR_RETURN(part, Slice(part, axis, start, start + length));
    block /= places;
  }
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(dtype, part.shape()));
  if (part.quantization() == nullptr && CanShare(part.layout(), plain) &&
      part.storage().device == nullptr &&
      reinterpret_cast<uintptr_t>(part.data()) % (BitWidth(dtype) / 8) == 0) {
    return part;
  }
  if (scratch.size_bytes < plain.size_bytes()) {
    TFMT_ASSIGN_OR_RETURN(scratch, Storage::Allocate(plain.size_bytes()));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor values, Tensor::Wrap(plain, scratch));
  TFMT_RETURN_IF_ERROR(Reorder(AtItsFirstByte(part), values));
  return values;
}

absl::Status Blocks::ForEach(absl::FunctionRef<absl::Status(int64_t, Storage*)> work) const {
  std::vector<absl::Status> results(count_);
  ParallelRanges(count_, count_ * kBlockElements * 8, [&](int64_t begin, int64_t end) {
    Storage scratch[2];
    for (int64_t block = begin; block < end; ++block) results[block] = work(block, scratch);
  });
  absl::Status first;
  for (const absl::Status& status : results) first.Update(status);
  return first;
}

Tensor AtItsFirstByte(const Tensor& view) {
  const Layout& layout = view.layout();
  const int64_t first = layout.byte_range().first;
  if (first == 0 || !layout.is_plain() || view.quantization() != nullptr ||
      view.storage().device != nullptr)
    return view;
  IndexMap map = layout.map();
  map.offset -= first * 8 / BitWidth(layout.dtype());
  Storage storage = view.storage();
  storage.data += first;
  storage.size_bytes -= first;
  const absl::StatusOr<Layout> moved = Layout::FromMap(layout.dtype(), map, {}, false);
  return moved.ok() ? Tensor::Wrap(*moved, std::move(storage)).value_or(view) : view;
}

bool FitsFloat(const Tensor& tensor) {
  return tensor.quantization() != nullptr || HoldsAll(DType::kF32, tensor.dtype());
}

bool FitsDouble(const Tensor& tensor) {
  return FitsFloat(tensor) || HoldsAll(DType::kF64, tensor.dtype());
}

}  // namespace tfmt
