// tfmt inspect, and tfmt verify.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/terminal.h"
#include "convert/verify.h"
#include "io/system/remote.h"

namespace tfmt::cli {
namespace {

int64_t TotalBytes(const Archive& archive) {
  int64_t bytes = 0;
  for (const std::string& name : archive.names()) bytes += archive.Describe(name)->total_bytes;
  return bytes;
}

// "f32, groups of 32", or "f32 [768,1]" for scales that have no groups.
std::string ScalesText(const StoredTensor& stored) {
  if (!stored.scales) return "";
  return Cat(stored.scales->dtype(), stored.groups ? Cat(", groups of ", stored.groups->size)
                                                   : Cat(" ", stored.scales->shape()));
}

std::vector<std::string> TableRow(const std::string& name, const StoredTensor& stored) {
  if (stored.unknown) {
    return {Printable(name), Printable(stored.unknown->dtype) + " (unknown)",
            Cat(stored.unknown->shape), "bytes", SizeText(stored.total_bytes)};
  }
  const auto format_text = [](const Layout& variant) {
    return Printable(variant.format().name()) +
           (variant.is_contiguous() || variant.is_encoded() ? "" : Cat(" ", variant.strides()));
  };
  const Layout& layout = stored.layout;
  std::string formats = format_text(layout);
  for (const StoredVariant& variant : stored.other_variants)
    formats += " + " + format_text(variant.layout);
  if (!stored.opaque_keys.empty()) formats += " + opaque";
  constexpr const char* kKinds[] = {"", " sequences", " set"};
  return {Printable(name),
          Cat(layout.dtype(), stored.quantized ? " quantized" : "",
              kKinds[static_cast<int>(stored.kind)]),
          Cat(layout.shape()), formats, SizeText(stored.total_bytes)};
}

// Long arrays and long text are cut short.
std::string ValueText(const MetadataValue& value) {
  constexpr size_t kMostItems = 6;
  constexpr size_t kMostBytes = 200;
  const std::string text = value.ToString(kMostItems);
  if (value.TypeName() == "text") return Quoted(text);
  return Cat(text.size() > kMostBytes ? Quoted(text) : Printable(text), " (", value.TypeName(),
             ")");
}

// An array whose dtype tfmt lacks gets the hash of its bytes.
std::vector<std::string> ContentHashes(const Archive& archive) {
  std::vector<std::string> hashes;
  ProgressBar bar("hashing");
  Progress progress = {0, TotalBytes(archive)};
  for (const std::string& name : archive.names()) {
    Unwrap(bar(progress));
    const StoredTensor stored = *archive.Describe(name);
    hashes.push_back(Unwrap(ContentHash(
        Unwrap(stored.unknown ? Tensor::Wrap(stored.layout, Unwrap(archive.GetBytes(name)))
                              : archive.Get(name)))));
    progress.done_bytes += stored.total_bytes;
    if (stored.total_bytes > 1 << 20) Unwrap(archive.Release(name));
  }
  Unwrap(bar(progress));
  return hashes;
}

void PrintTensors(const Archive& archive, const std::vector<std::string>& hashes) {
  const std::vector<std::string>& names = archive.names();
  const bool quantized = std::any_of(names.begin(), names.end(), [&](const std::string& name) {
    const StoredTensor stored = *archive.Describe(name);
    return stored.quantized || stored.layout.is_encoded();
  });
  std::vector<std::vector<std::string>> rows = {{"name", "dtype", "shape", "format", "size"}};
  if (quantized) rows[0].insert(rows[0].end(), {"scales", "bits per weight"});
  if (!hashes.empty()) rows[0].emplace_back("content hash");
  double bits = 0;
  double weights = 0;
  for (size_t i = 0; i < names.size(); ++i) {
    const StoredTensor stored = *archive.Describe(names[i]);
    rows.push_back(TableRow(names[i], stored));
    const double own = BitsPerWeight(stored);
    if (quantized)
      rows.back().insert(rows.back().end(),
                         {ScalesText(stored), std::isnan(own) ? "" : absl::StrFormat("%.4g", own)});
    if (!hashes.empty()) rows.back().push_back(hashes[i]);
    if (stored.unknown || std::isnan(own)) continue;
    bits += own * static_cast<double>(stored.layout.element_count());
    weights += static_cast<double>(stored.layout.element_count());
  }
  PrintTable(rows);
  PrintLine(Cat(
      CountText(names.size(), "tensor"), ", ", SizeText(TotalBytes(archive)),
      quantized && weights > 0 ? absl::StrFormat(", %.4g bits per weight", bits / weights) : ""));
}

}  // namespace

void Inspect(const Arguments& arguments) {
  const Archive archive = OpenInput(arguments.input, arguments);
  const std::vector<std::string>& names = archive.names();
  std::vector<std::string> hashes;
  if (arguments.hash) {
    hashes = ContentHashes(archive);
  }
  const TypedMetadata metadata = archive.metadata_in_place();
  if (arguments.json) {
    Json::Members types;
    for (const auto& [key, value] : metadata.pairs) types.emplace_back(key, value.TypeName());
    std::vector<Json> tensors;
    for (size_t i = 0; i < names.size(); ++i) {
      Json::Members members = DescribeTensor(archive, names[i]);
      if (arguments.hash) members.emplace_back("content_hash", hashes[i]);
      tensors.push_back(Json::Object(members));
    }
    PrintJsonWithMetadata(metadata,
                          {{"metadata_types", Json::Object(types)},
                           {"notes", Json::List({archive.notes().begin(), archive.notes().end()})},
                           {"tensors", Json::List(tensors)}});
    return;
  }
  PrintTensors(archive, hashes);
  for (const auto& [key, value] : metadata.pairs)
    PrintLine(Cat("metadata ", Quoted(key), ": ", ValueText(value)));
}

void Verify(const Arguments& arguments) {
  const Archive archive = OpenInput(arguments.input, arguments);
  std::vector<Json> damaged;
  absl::Status first;
  const std::vector<absl::Status> results = Unwrap(VerifyAll(archive, ProgressBar("verifying")));
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].ok()) damaged.emplace_back(archive.names()[i]);
    first.Update(results[i]);
  }
  const bool has_checksums = archive.type() == FileType::kTfmt || archive.type() == FileType::kNpz;
  const int64_t count = std::ssize(archive.names());
  if (arguments.json) {
    PrintJson({{"ok", first.ok()},
               {"checksums", has_checksums},
               {"tensor_count", count},
               {"damaged", Json::List(damaged)}});
  } else if (first.ok()) {
    PrintLine(Cat(Quoted(WithoutSecrets(arguments.input)), ": ", CountText(count, "tensor"), ", ",
                  has_checksums
                      ? "all checksums match"
                      : "well formed; this type of file has no checksums to prove its values"));
  }
  if (damaged.size() < 2) return Unwrap(first);
  throw Failure(Failure::kBadData, Cat(first.message(), " (", damaged.size(), " of ", count,
                                       " tensors are damaged; --json lists them)"));
}

}  // namespace tfmt::cli
