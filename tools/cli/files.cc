#include "cli/files.h"

#include <filesystem>

#include "cli/python.h"
#include "cli/terminal.h"
#include "convert/own_input.h"
#include "io/system/remote.h"

namespace tfmt::cli {

namespace {

Archive OpenQuietly(const std::string& path, const Arguments& arguments) {
  if (IsUrl(path)) return PythonFor("a URL", arguments).open(path);
  return Unwrap(Archive::Open(path, {.map = !arguments.no_map, .align = false}));
}

}  // namespace

Archive OpenInput(const std::string& path, const Arguments& arguments) {
  Archive archive = OpenQuietly(path, arguments);
  for (const std::string& note : archive.notes()) PrintNote(note);
  return archive;
}

void CheckOtherFile(std::string_view flag, const std::string& output, const std::string& kept) {
  std::error_code ignored;
  const auto resolved = [&](std::filesystem::path path) {
    // A link may lead to a file that is yet to be written.
    constexpr int kMostLinks = 40;
    for (int i = 0; i < kMostLinks && std::filesystem::is_symlink(path, ignored); ++i) {
      path = path.parent_path() / std::filesystem::read_symlink(path, ignored);
    }
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  if (resolved(output).empty() || resolved(output) != resolved(kept)) return;
  BadUsage(flag, "writing ", Quoted(output), " would replace ", Quoted(kept));
}

double BitsPerWeight(const StoredTensor& stored) {
  const int64_t elements = stored.unknown
                               ? Layout::Create(DType::kU8, stored.unknown->shape)->element_count()
                               : stored.layout.element_count();
  return elements == 0 ? NAN
                       : 8 * static_cast<double>(stored.size_bytes + stored.parameter_bytes) /
                             static_cast<double>(elements);
}

Json::Members DescribeTensor(const Archive& archive, const std::string& name) {
  const StoredTensor stored = *archive.Describe(name);
  const auto place = [&](const StoredVariant& variant) {
    // An npz file's members, and pieces, are not used where they lie.
    const bool lies = archive.type() != FileType::kNpz && stored.pieces == 0;
    return Json::Members{{"format", variant.layout.format().name()},
                         {"strides", variant.layout.strides()},
                         {"offset", lies ? Json(variant.offset) : Json()},
                         {"size_bytes", variant.size_bytes}};
  };
  std::vector<Json> variants = {Json::Object(place(stored))};
  for (const StoredVariant& variant : stored.other_variants)
    variants.push_back(Json::Object(place(variant)));
  const std::vector<std::string>& opaque = stored.opaque_keys;
  constexpr const char* kKinds[] = {"tensor", "sequences", "set"};
  Json::Members members = place(stored);
  members.insert(members.begin(),
                 {{"name", name},
                  {"dtype", stored.unknown ? Json(stored.unknown->dtype) : stored.layout.dtype()},
                  {"shape", stored.unknown ? Json(stored.unknown->shape) : stored.layout.shape()}});
  members.insert(members.end(),
                 {{"total_bytes", stored.total_bytes},
                  {"kind", kKinds[static_cast<int>(stored.kind)]},
                  {"unknown_dtype", stored.unknown.has_value()},
                  {"quantized", stored.quantized},
                  {"encoded", stored.layout.is_encoded()},
                  {"scale_dtype", stored.scales ? Json(stored.scales->dtype()) : Json()},
                  {"group_axis", stored.groups ? Json(stored.groups->axis) : Json()},
                  {"group_size", stored.groups ? Json(stored.groups->size) : Json()},
                  {"bits_per_weight", BitsPerWeight(stored)},
                  {"variants", Json::List(variants)},
                  {"opaque", Json::List({opaque.begin(), opaque.end()})}});
  return members;
}

void ReportWritten(const Arguments& arguments, Json::Members more) {
  const std::string& path = arguments.output;
  const Archive written = OpenQuietly(path, arguments);
  if (!arguments.json) {
    int64_t bytes = 0;
    for (const std::string& file : FilesBehind(written))
      bytes += static_cast<int64_t>(std::filesystem::file_size(file));
    PrintLine(Cat("wrote ", Quoted(path), ": ", CountText(written.names().size(), "tensor"), ", ",
                  SizeText(bytes)));
    return;
  }
  std::vector<Json> tensors;
  for (const std::string& name : written.names()) {
    tensors.push_back(Json::Object(DescribeTensor(written, name)));
  }
  more.insert(more.begin(), {{"output", path}, {"tensors", Json::List(tensors)}});
  PrintJson(more);
}

}  // namespace tfmt::cli
