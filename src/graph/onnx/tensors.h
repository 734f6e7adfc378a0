// ONNX's files and tensors.

#ifndef TFMT_GRAPH_ONNX_TENSORS_H_
#define TFMT_GRAPH_ONNX_TENSORS_H_

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <memory>
#include <set>

#include "tfmt/tensor.h"

namespace tfmt::graph {

absl::StatusOr<DType> DTypeOfOnnx(int64_t code);

class OnnxFile {
 public:
  static absl::StatusOr<OnnxFile> Read(const std::string& path);

  const ::onnx::ModelProto& model() const { return *model_; }

  // One of the model's tensors. It may share the model's memory, and keeps that alive.
  absl::StatusOr<Tensor> Load(const ::onnx::TensorProto& proto) const;

  // The absolute paths of the model and of the external data that it names or that was loaded.
  std::vector<std::string> Files() const;

 private:
  // Where the external data `name` lies. Refuses a place outside the model's folder.
  absl::StatusOr<std::string> ExternalPath(const std::string& name) const;
  absl::StatusOr<Tensor> LoadExternal(const ::onnx::TensorProto& proto, const Layout& layout) const;

  std::shared_ptr<::onnx::ModelProto> model_;
  std::filesystem::path path_;
  mutable std::set<std::string> loaded_;  // The names of the external data that was read.
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_ONNX_TENSORS_H_
