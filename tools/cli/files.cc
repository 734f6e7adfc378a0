#include "cli/files.h"

#include "cli/terminal.h"
#include "core/status.h"

namespace tfmt::cli {

int64_t TotalBytes(const Archive& archive) {
  int64_t bytes = 0;
  for (const std::string& name : archive.names()) bytes += archive.Describe(name)->size_bytes;
  return bytes;
}

Json::Members DescribeTensor(const Archive& archive, const std::string& name) {
  const StoredTensor stored = *archive.Describe(name);
  const std::vector<std::string> opaque = *archive.OpaqueKeys(name);
  return {{"name", name},
          {"dtype", stored.layout.dtype()},
          {"shape", stored.layout.shape()},
          {"format", stored.layout.format().name()},
          {"strides", stored.layout.strides()},
          {"offset", stored.offset},
          {"size_bytes", stored.size_bytes},
          {"quantized", stored.quantized},
          {"opaque", Json::List({opaque.begin(), opaque.end()})}};
}

absl::Status ReportWritten(const std::string& path, bool json, Json::Members more) {
  TFMT_ASSIGN_OR_RETURN(const Archive written, Archive::Open(path));
  if (!json) {
    PrintLine(Cat("wrote ", Quoted(path), ": ", CountText(std::ssize(written.names()), "tensor"),
                  ", ", SizeText(TotalBytes(written))));
    return absl::OkStatus();
  }
  std::vector<Json> tensors;
  for (const std::string& name : written.names()) {
    tensors.push_back(Json::Object(DescribeTensor(written, name)));
  }
  more.insert(more.begin(), {{"output", path}, {"tensors", Json::List(tensors)}});
  PrintJson(more);
  return absl::OkStatus();
}

}  // namespace tfmt::cli
