#include "io/values/losses.h"

#include "absl/strings/str_format.h"
#include "base/loss.h"
#include "encoding/encoding.h"
#include "io/values/cast_loss.h"
#include "tfmt/element.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"

namespace tfmt {

absl::Status CheckCarriedFields(const Tensor& source, Format wanted, const AllowedLosses& allow) {
  if (!source.layout().is_encoded() || allow.contains(Loss::kAttributes)) return absl::OkStatus();
  for (const Encoding::Field& field : EncodingOf(source.format())->fields) {
    if (!field.carried || (wanted.is_encoded() && EncodingOf(wanted)->FindField(field.name) >= 0))
      continue;
    TFMT_ASSIGN_OR_RETURN(const Tensor numbers, GetField(source, field.name));
    TFMT_ASSIGN_OR_RETURN(const Tensor nonzero, Sum(NotEqual(numbers, 0)));
    if (*GetElement<int64_t>(nonzero, {}) == 0) continue;
    return Refusal(Loss::kAttributes,
                   Cat("its field ", field.name, " is not part of its values, so ",
                       wanted.is_encoded() ? wanted.name() : "decoding", " would drop it"));
  }
  return absl::OkStatus();
}

absl::Status RefuseUnderflow(std::string_view form, const Underflow& underflow) {
  return Refusal(Loss::kValues,
                 Cat("its values are too small for the scales of ", form,
                     absl::StrFormat(", so their relative error would be %.2g where %.2g is usual",
                                     underflow.error, underflow.usual_error),
                     "; leave the tensor as it is, or choose wider scales"));
}

absl::Status CheckLosses(const Tensor& source, const Layout& wanted, const AllowedLosses& allow,
                         bool requantize) {
  if (source.shape() != wanted.shape()) return absl::OkStatus();  // The reorder says why.
  TFMT_RETURN_IF_ERROR(CheckCarriedFields(source, wanted.format(), allow));
  if (allow.contains(Loss::kValues)) return absl::OkStatus();
  if (!wanted.is_encoded()) {
    TFMT_ASSIGN_OR_RETURN(const auto losses, CastLosses(source, wanted.dtype()));
    return losses.empty() ? absl::OkStatus() : Refusal(Loss::kValues, "it " + losses[0]);
  }
  const bool has_codes = source.layout().is_encoded() || source.quantization() != nullptr;
  if (has_codes && (!requantize || source.format() == wanted.format())) return absl::OkStatus();
  const std::optional<Underflow> underflow = FindUnderflow(source, wanted.format());
  return underflow ? RefuseUnderflow(wanted.format().name(), *underflow) : absl::OkStatus();
}

absl::Status CheckDropsAttribute(std::string_view what, const AllowedLosses& allow) {
  return CheckAllowed(allow, Loss::kAttributes, "only a .tfmt file holds its ", what);
}

absl::Status CheckDropsAttributes(const Tensor& tensor, const AllowedLosses& allow) {
  if (!tensor.axis_names().empty()) return CheckDropsAttribute("axis names", allow);
  return tensor.compute_dtype() == tensor.dtype() ? absl::OkStatus()
                                                  : CheckDropsAttribute("compute dtype", allow);
}

}  // namespace tfmt
