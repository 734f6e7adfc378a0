// Quantizing to an encoding, with an importance for each column.

#include "base/status.h"
#include "cpu/run/operation.h"
#include "ops/reorder.h"
#include "tensor/host.h"
#include "tfmt/quantize.h"

namespace tfmt {
namespace {

absl::Status CheckImportanceShape(DimSpan importance, const Layout& layout) {
  const DimSpan shape = layout.shape();
  const DimSpan stack = shape.first(std::max<size_t>(shape.size(), 2) - 2);
  int64_t matrices = 1;
  for (const int64_t extent : stack) matrices *= extent;
  if (!importance.empty() && importance.back() == shape.back()) {
    const DimSpan rows = importance.first(importance.size() - 1);
    if (rows == stack || (rows.size() == 1 && rows[0] == matrices) ||
        std::ranges::count(rows, 1) == std::ssize(rows))
      return absl::OkStatus();
  }
  return Invalid("the importance has the shape ", importance, ", but a tensor of shape ", shape,
                 " needs one number for each column: [", shape.back(), "]",
                 matrices > 1 ? Cat(" or [", matrices, ",", shape.back(), "]") : "");
}

}  // namespace

absl::StatusOr<Tensor> Quantize(const Tensor& source, Format encoding, const Tensor& importance) {
  if (!encoding.is_encoded()) {
    return Invalid("an importance weighs the scales of an encoding such as q4_k, and ",
                   encoding.name(), " is none");
  }
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kF32, source.shape(), encoding));
  TFMT_RETURN_IF_ERROR(CheckImportanceShape(importance.shape(), layout));
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kF32, importance.shape()));
  TFMT_ASSIGN_OR_RETURN(const Tensor floats, Tensor::Empty(plain));
  TFMT_RETURN_IF_ERROR(Reorder(importance, floats));
  const absl::Span<const float> numbers(static_cast<const float*>(floats.data()),
                                        plain.element_count());
  TFMT_RETURN_IF_ERROR(CheckImportance(numbers));
  if (source.layout().is_encoded() || source.quantization() != nullptr ||
      layout.element_count() == 0) {
    absl::StatusOr<Tensor> exact = To(source, encoding);
    if (!absl::IsFailedPrecondition(exact.status())) return exact;
  }
  TFMT_RETURN_IF_ERROR(CheckHost(source.storage()));
  TFMT_ASSIGN_OR_RETURN(const Tensor values, source.quantization() != nullptr
                                                 ? To(source, Format(), DType::kF32)
                                                 : source);
  TFMT_ASSIGN_OR_RETURN(
      const Operation operation,
      Operation::Create(layout, {values.layout()}, Program::Casting(values.dtype(), DType::kF32)));
  TFMT_ASSIGN_OR_RETURN(const Tensor result, Tensor::Empty(layout));
  const Importance weights(numbers, layout.shape().back(), layout.element_count());
  Binding destination(result.storage().data);
  destination.importance = &weights;
  TFMT_RETURN_IF_ERROR(operation.Run({destination, values.storage().data}, {}, true));
  return WithAttributesOf(values, result);
}

}  // namespace tfmt
