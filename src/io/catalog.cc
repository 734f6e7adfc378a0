#include "io/catalog.h"

#include "core/status.h"

namespace tfmt {

Storage PayloadIn(const Storage& file, const Catalog::Payload& payload) {
  return {file.data + payload.offset, payload.size, file.writable, file.owner};
}

absl::StatusOr<Tensor> TensorIn(const Storage& file, const Catalog& catalog,
                                const Catalog::Entry& entry) {
  const auto part = [&](size_t i) {
    const Catalog::Array& array = entry.arrays[i];
    return Tensor::Wrap(array.layout, PayloadIn(file, catalog.payloads[array.payload]));
  };
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, part(0));
  if (!entry.axis_names.empty()) {
    TFMT_ASSIGN_OR_RETURN(tensor, tensor.WithAxisNames(entry.axis_names));
  }
  if (entry.compute_dtype) tensor = tensor.WithComputeDType(*entry.compute_dtype);
  if (entry.arrays.size() == 1) return tensor;
  TFMT_ASSIGN_OR_RETURN(Tensor scales, part(1));
  Quantization quantization = {std::move(scales), {}, entry.groups};
  if (entry.arrays.size() > 2) {
    TFMT_ASSIGN_OR_RETURN(quantization.zero_points, part(2));
  }
  return tensor.WithQuantization(quantization);
}

absl::Status CheckText(std::string_view what, std::string_view text) {
  return IsUtf8(text) ? absl::OkStatus()
                      : Invalid("the ", what, " ", Quoted(text), " is not UTF-8");
}

absl::Status CheckMetadata(const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    TFMT_RETURN_IF_ERROR(CheckText("metadata key", key));
    TFMT_RETURN_IF_ERROR(CheckText("metadata value", value));
  }
  return absl::OkStatus();
}

}  // namespace tfmt
