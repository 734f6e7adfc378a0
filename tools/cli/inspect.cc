// tfmt inspect, and tfmt verify.

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "core/status.h"

namespace tfmt::cli {
namespace {

std::vector<std::string> TableRow(const Archive& archive, const std::string& name) {
  const StoredTensor stored = *archive.Describe(name);
  const Layout& layout = stored.layout;
  std::string format = Printable(layout.format().name());
  if (!layout.is_contiguous()) format += Cat(" ", layout.strides());
  if (!archive.OpaqueKeys(name)->empty()) format += " + opaque";
  return {Printable(name), Cat(layout.dtype(), stored.quantized ? " quantized" : ""),
          Cat(layout.shape()), format, SizeText(stored.size_bytes)};
}

}  // namespace

absl::Status Inspect(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(arguments.input));
  if (arguments.json) {
    std::vector<Json> tensors;
    for (const std::string& name : archive.names()) {
      tensors.push_back(Json::Object(DescribeTensor(archive, name)));
    }
    PrintJson({{"metadata", Json::Object({archive.metadata().begin(), archive.metadata().end()})},
               {"tensors", Json::List(tensors)}});
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> rows = {{"name", "dtype", "shape", "format", "size"}};
  for (const std::string& name : archive.names()) rows.push_back(TableRow(archive, name));
  PrintTable(rows);
  PrintLine(
      Cat(CountText(std::ssize(archive.names()), "tensor"), ", ", SizeText(TotalBytes(archive))));
  for (const auto& [key, value] : archive.metadata()) {
    PrintLine(Cat("metadata ", Quoted(key), ": ", Quoted(value)));
  }
  return absl::OkStatus();
}

absl::Status Verify(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const Archive archive, Archive::Open(arguments.input));
  std::vector<Json> damaged;
  absl::Status first;
  {
    Progress progress("verifying", TotalBytes(archive));
    for (const std::string& name : archive.names()) {
      const absl::Status status = archive.Verify(name);
      if (!status.ok()) damaged.emplace_back(name);
      first.Update(status);
      progress.Advance(archive.Describe(name)->size_bytes);
    }
  }
  const int64_t count = std::ssize(archive.names());
  if (arguments.json) {
    PrintJson({{"ok", first.ok()},
               {"checksums", archive.has_checksums()},
               {"tensor_count", count},
               {"damaged", Json::List(damaged)}});
  } else if (first.ok()) {
    PrintLine(Cat(Quoted(arguments.input), ": ", CountText(count, "tensor"), ", ",
                  archive.has_checksums()
                      ? "all checksums match"
                      : "well formed; this type of file has no checksums to prove its values"));
  }
  if (damaged.size() < 2) return first;
  return {first.code(), Cat(std::string(first.message()), " (", damaged.size(), " of ", count,
                            " tensors are damaged; --json lists them)")};
}

}  // namespace tfmt::cli
