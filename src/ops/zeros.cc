// Tensor::Zeros. It is an operation, since bytes of zero need not mean zero in an encoding.

#include <algorithm>

#include "base/status.h"
#include "encoding/placement.h"
#include "tensor/allocation.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// For a tensor in which each field has one number throughout. Its values then differ only inside
// an entry of a table, so a corner has them all.
absl::StatusOr<bool> HoldsOnlyZeros(Tensor tensor) {
  int64_t width = 1;
  for (const Encoding::Table& table : EncodingOf(tensor.format())->tables)
    width = std::max(width, table.width);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    TFMT_ASSIGN_OR_RETURN(tensor, Slice(tensor, axis, 0, std::min(width, tensor.shape()[axis])));
  }
  return AllClose(tensor, 0, {.relative = 0, .absolute = 0});
}

// Gives an encoded tensor whose bytes are zero the value zero, and its derived fields.
absl::Status EncodeZeros(const Tensor& whole) {
  const Encoding& encoding = *EncodingOf(whole.format());
  TFMT_ASSIGN_OR_RETURN(bool zeros, HoldsOnlyZeros(whole));
  if (!zeros) {
    const std::string refusal = Cat("tfmt cannot write the value 0 in ", whole.format().name(),
                                    ", so make an empty tensor and set its fields");
    TFMT_RETURN_IF_ERROR(Within(refusal, Fill(whole, 0)));
    TFMT_ASSIGN_OR_RETURN(zeros, HoldsOnlyZeros(whole));
    if (!zeros) return Invalid(refusal);
  }
  // Setting any other field sets the derived ones.
  const auto derived = &Encoding::Field::is_derived;
  const auto other = std::ranges::find_if_not(encoding.fields, derived);
  if (other == encoding.fields.end() || std::ranges::none_of(encoding.fields, derived))
    return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Tensor numbers, GetField(whole, other->name));
  return SetField(whole, other->name, numbers);
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Zeros(const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, ClearedTensor(layout));
  if (!layout.is_encoded()) return tensor;
  // The layout of a view has the planes of the whole tensor.
  TFMT_ASSIGN_OR_RETURN(const Layout all, Layout::Create(DType::kF32, layout.map().placement->shape,
                                                         layout.format()));
  TFMT_ASSIGN_OR_RETURN(const Tensor whole, Wrap(all, tensor.storage()));
  TFMT_RETURN_IF_ERROR(EncodeZeros(whole));
  return tensor;
}

}  // namespace tfmt
