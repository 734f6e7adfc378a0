// The one class of format that has an encoding.

#include "encoding/encoded_format.h"

#include "base/status.h"
#include "encoding/placement.h"
#include "layout/intern.h"

namespace tfmt {

class EncodedFormat final : public TensorFormat {
 public:
  EncodedFormat(std::string kind, FormatParams params, Encoding encoding, ShapeCheck check = {})
      : kind_(std::move(kind)),
        params_(std::move(params)),
        own_(std::move(encoding)),
        check_(std::move(check)) {
    encoding_ = &own_;
  }

  std::string kind() const override { return kind_; }
  FormatParams params() const override { return params_; }
  std::optional<int> rank() const override {
    return own_.axes.empty() ? std::nullopt : std::optional<int>(own_.axes.InOrder().size());
  }
  // A file may have named it.
  std::string Spelling() const override { return Printable(TensorFormat::Spelling()); }

  absl::StatusOr<IndexMap> Lower(DType dtype, DimSpan shape) const override {
    if (dtype != DType::kF32) {
      return Invalid(Spelling(), " is an encoding, so its dtype is f32 and not ", dtype);
    }
    TFMT_ASSIGN_OR_RETURN(PlanePlacement placement, PlanePlacement::Contiguous(handle(), shape));
    if (check_) TFMT_RETURN_IF_ERROR(check_(shape));
    TFMT_ASSIGN_OR_RETURN(IndexMap map, MapOfWhole(own_, shape));
    map.placement = std::make_shared<PlanePlacement>(std::move(placement));
    return map;
  }

 private:
  std::string kind_;
  FormatParams params_;
  Encoding own_;
  ShapeCheck check_;
};

std::unique_ptr<TensorFormat> NewEncodedFormat(std::string kind, FormatParams params,
                                               Encoding encoding) {
  return std::make_unique<EncodedFormat>(std::move(kind), std::move(params), std::move(encoding));
}

absl::StatusOr<std::unique_ptr<TensorFormat>> NewCheckedFormat(std::string kind,
                                                               FormatParams params,
                                                               std::string_view description,
                                                               ShapeCheck check) {
  TFMT_ASSIGN_OR_RETURN(Encoding encoding,
                        Within(Cat("the encoding ", Quoted(kind)), ParseEncoding(description)));
  return std::make_unique<EncodedFormat>(std::move(kind), std::move(params), std::move(encoding),
                                         std::move(check));
}

absl::StatusOr<std::unique_ptr<TensorFormat>> NewEncodedFormat(std::string kind,
                                                               FormatParams params,
                                                               std::string_view description) {
  return NewCheckedFormat(std::move(kind), std::move(params), description, {});
}

FormatKind EncodedKind(const std::string& name, std::string summary, std::string description) {
  auto factory = [name, description = std::move(description)](
                     const FormatParams& params) -> absl::StatusOr<std::unique_ptr<TensorFormat>> {
    if (!params.empty()) return Invalid(name, " takes no parameters");
    return NewEncodedFormat(name, {}, description);
  };
  return {name, std::move(summary), {name}, std::move(factory)};
}

absl::StatusOr<EncodingInfo> DescribeEncoding(Format format) {
  const Encoding* encoding = EncodingOf(format);
  if (encoding == nullptr) return Invalid("format ", format.name(), " has no encoding");
  EncodingInfo info = {PrintEncoding(*encoding)};
  for (const Encoding::Plane& plane : encoding->planes) info.planes.push_back(plane.name);
  for (const Encoding::Field& field : encoding->fields) info.fields.push_back(field.name);
  info.block_shape = ShapeOfMatrix(*encoding, encoding->least);
  // A format with a check of its own may refuse a row of one block.
  if (!format->Lower(DType::kF32, info.block_shape).ok())
    info.block_shape =
        ShapeOfMatrix(*encoding, {encoding->least.rows, 2 * encoding->least.columns});
  return info;
}

}  // namespace tfmt
