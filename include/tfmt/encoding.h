// Encodings: formats that keep quantized blocks, such as q4_k and gptq. docs/encodings.md lists the
// built-in ones, and defines the text that describes a new one.
//
// An encoded tensor has its logical shape and the dtype f32. To and Reorder decode it, quantize
// into it, or convert it exactly into another encoding. Many threads may call the functions here,
// unless one writes a block that another touches.

#ifndef TFMT_ENCODING_H_
#define TFMT_ENCODING_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/format.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Makes a kind without parameters from a description, for RegisterFormatKind or TFMT_PLUGIN.
//
//   EncodedKind("int8_rows", "s8 with an f32 scale for each row",
//               "tile 1x* 4; field s f32 @0; tile 1x1 1; field q s8 @0; code q; scale s")
FormatKind EncodedKind(const std::string& name, std::string summary, std::string description);

// Makes the format that the factory of a kind with parameters must return. Refuses a description
// whose fields leave their tile or overlap.
absl::StatusOr<std::unique_ptr<TensorFormat>> NewEncodedFormat(std::string kind,
                                                               FormatParams params,
                                                               std::string_view description);

struct EncodingInfo {
  std::string description;
  std::vector<std::string> planes = {};
  std::vector<std::string> fields = {};
  // The shape of the smallest matrix that has no padding.
  Dims block_shape = {};
};

// Refuses a format that has no encoding.
absl::StatusOr<EncodingInfo> DescribeEncoding(Format format);

// Converts `source` to `format`. The values stay exact if that is possible. Otherwise they are
// decoded and quantized again.
absl::StatusOr<Tensor> Requantize(const Tensor& source, Format format);

// A copy of the numbers of one field. It has the tensor's shape, with the last two extents divided
// by the rows and columns that share a number. If the encoding names axes, that is the shape of its
// matrices.
//
//   absl::StatusOr<Tensor> scales = GetField(q, "d");  // f16 [N, K / 32] for q4_0.
absl::StatusOr<Tensor> GetField(const Tensor& tensor, std::string_view name);

// Sets the numbers of one field from `values`, which broadcast to the shape that GetField gives.
// Refuses a value that the field cannot hold exactly.
absl::Status SetField(const Tensor& tensor, std::string_view name, const Tensor& values);

// A view of one of the arrays that the tensor is stored in, such as GPTQ's "qweight".
absl::StatusOr<Tensor> GetPlane(const Tensor& tensor, std::string_view name);

// A new tensor of `shape` in `format`, from a copy of each of its arrays.
absl::StatusOr<Tensor> FromPlanes(Format format, DimSpan shape,
                                  const std::map<std::string, Tensor>& planes);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_ENCODING_H_
