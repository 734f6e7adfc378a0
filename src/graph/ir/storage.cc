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
  return GraphIn(archive, path, [&](const std::string& name) { return archive.Get(name); });
}

}  // namespace tfmt::graph
