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
  std::string formats;
  for (const Layout& variant : LayoutsOf(stored)) {
    formats += Cat(formats.empty() ? "" : " + ", Printable(variant.format().name()));
    if (!variant.is_contiguous()) formats += Cat(" ", variant.strides());
  }
  if (!stored.opaque_keys.empty()) formats += " + opaque";
  constexpr const char* kKinds[] = {"", " sequences", " set"};
  return {Printable(name),
          Cat(layout.dtype(), stored.quantized ? " quantized" : "",
              kKinds[static_cast<int>(stored.kind)]),
          Cat(layout.shape()), formats, SizeText(stored.total_bytes)};
}

absl::StatusOr<std::vector<std::string>> ContentHashes(const Archive& archive) {
  std::vector<std::string> hashes;
  Progress progress("hashing", TotalBytes(archive));
  for (const std::string& name : archive.names()) {
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor, archive.Get(name));
    TFMT_ASSIGN_OR_RETURN(hashes.emplace_back(), ContentHash(tensor));
    progress.Advance(archive.Describe(name)->total_bytes);
  }
  return hashes;
}

}  // namespace

absl::Status Inspect(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const Archive archive, OpenInput(arguments.input, arguments));
  const std::vector<std::string>& names = archive.names();
  std::vector<std::string> hashes;
  if (arguments.hash) {
    TFMT_ASSIGN_OR_RETURN(hashes, ContentHashes(archive));
  }
  if (arguments.json) {
    std::vector<Json> tensors;
    for (size_t i = 0; i < names.size(); ++i) {
      Json::Members members = DescribeTensor(archive, names[i]);
      if (arguments.hash) members.emplace_back("content_hash", hashes[i]);
      tensors.push_back(Json::Object(members));
    }
    PrintJson({{"metadata", Json::Object({archive.metadata().begin(), archive.metadata().end()})},
               {"tensors", Json::List(tensors)}});
    return absl::OkStatus();
  }
  std::vector<std::vector<std::string>> rows = {{"name", "dtype", "shape", "format", "size"}};
  if (arguments.hash) rows[0].emplace_back("content hash");
  for (size_t i = 0; i < names.size(); ++i) {
    rows.push_back(TableRow(archive, names[i]));
    if (arguments.hash) rows.back().push_back(hashes[i]);
  }
  PrintTable(rows);
  PrintLine(Cat(CountText(std::ssize(names), "tensor"), ", ", SizeText(TotalBytes(archive))));
  for (const auto& [key, value] : archive.metadata()) {
    PrintLine(Cat("metadata ", Quoted(key), ": ", Quoted(value)));
  }
  return absl::OkStatus();
}

absl::Status Verify(const Arguments& arguments) {
  TFMT_ASSIGN_OR_RETURN(const Archive archive, OpenInput(arguments.input, arguments));
  std::vector<Json> damaged;
  absl::Status first;
  {
    Progress progress("verifying", TotalBytes(archive));
    for (const std::string& name : archive.names()) {
      const absl::Status status = archive.Verify(name);
      if (!status.ok()) damaged.emplace_back(name);
      first.Update(status);
      progress.Advance(archive.Describe(name)->total_bytes);
    }
  }
  const bool has_checksums = archive.type() == FileType::kTfmt || archive.type() == FileType::kNpz;
  const int64_t count = std::ssize(archive.names());
  if (arguments.json) {
    PrintJson({{"ok", first.ok()},
               {"checksums", has_checksums},
               {"tensor_count", count},
               {"damaged", Json::List(damaged)}});
  } else if (first.ok()) {
    PrintLine(Cat(Quoted(arguments.input), ": ", CountText(count, "tensor"), ", ",
                  has_checksums
                      ? "all checksums match"
                      : "well formed; this type of file has no checksums to prove its values"));
  }
  if (damaged.size() < 2) return first;
  return {first.code(), Cat(std::string(first.message()), " (", damaged.size(), " of ", count,
                            " tensors are damaged; --json lists them)")};
}

}  // namespace tfmt::cli
