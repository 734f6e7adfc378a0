#include "graph/ir/storage.h"

#include <filesystem>

#include "graph/ops/rewriter.h"

namespace tfmt::graph {

absl::Status SaveGraph(const std::string& path, const Graph& graph, const Metadata& metadata) {
  for (const std::string& source : graph.source_files()) {
    if (std::error_code ignored; !std::filesystem::equivalent(path, source, ignored)) continue;
    return AsUsageError(Invalid("writing ", Quoted(path), " would replace ", Quoted(source),
                                ", which the graph was read from"));
  }
  const std::string text = graph.ToString();
  TFMT_ASSIGN_OR_RETURN(const Layout bytes, Layout::Create(DType::kU8, {std::ssize(text)}));
  TFMT_ASSIGN_OR_RETURN(ArchiveWriter writer, ArchiveWriter::Create(path, metadata));
  TFMT_RETURN_IF_ERROR(writer.Add(
      kGraphTensor, *Tensor::Wrap(bytes, Storage::BorrowReadOnly(text.data(), std::ssize(text)))));
  for (const Value& value : graph.values()) {
    if (IsConstant(value)) TFMT_RETURN_IF_ERROR(writer.Add(value.name, *value.data));
  }
  return writer.Commit();
}

absl::StatusOr<Graph> LoadGraph(const std::string& path, const OpenOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(path, options));
  if (!archive.Contains(kGraphTensor))
    return Invalid(Quoted(path), " holds tensors but no graph; 'tfmt optimize' writes one");
  TFMT_ASSIGN_OR_RETURN(const LoadedTensor text, archive.Get(kGraphTensor, Format(), DType::kU8));
  absl::Status reading;  // These errors name the file themselves.
  absl::StatusOr<Graph> graph =
      ParseGraph({static_cast<const char*>(text.tensor.data()),
                  static_cast<size_t>(text.tensor.layout().element_count())},
                 [&](const std::string& name) {
                   absl::StatusOr<Tensor> tensor = archive.Get(name);
                   reading.Update(tensor.status());
                   return tensor;
                 });
  TFMT_RETURN_IF_ERROR(reading);
  return Within(Cat("the graph in ", Quoted(path)), std::move(graph));
}

}  // namespace tfmt::graph
