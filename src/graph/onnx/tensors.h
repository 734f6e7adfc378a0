// ONNX's files and tensors.

#ifndef TFMT_GRAPH_ONNX_TENSORS_H_
#define TFMT_GRAPH_ONNX_TENSORS_H_

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <memory>

#include "tfmt/tensor.h"

namespace tfmt::graph {

absl::StatusOr<DType> DTypeOfOnnx(int64_t code);

class OnnxFile {
 public:
  static absl::StatusOr<OnnxFile> Read(const std::string& path);

  const ::onnx::ModelProto& model() const { return *model_; }

  // One of the model's tensors. It may share the model's memory, and keeps that alive.
  absl::StatusOr<Tensor> Load(const ::onnx::TensorProto& proto) const;

 private:
  absl::StatusOr<Tensor> LoadExternal(const ::onnx::TensorProto& proto, const Layout& layout) const;

  std::shared_ptr<::onnx::ModelProto> model_;
  std::filesystem::path folder_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_ONNX_TENSORS_H_
