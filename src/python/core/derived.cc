// What tfmt/_llama_cpp needs to follow llama.cpp's converter. Its records.py has the Python form
// of the data.

#include "convert/derived/derived_archive.h"
#include "convert/glob.h"
#include "convert/runtimes/plain_form.h"
#include "io/foreign/folder/folder.h"
#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

std::vector<ValueMove> ToMoves(nb::handle moves) {
  std::vector<ValueMove> list;
  for (const nb::handle move : moves) {
    list.push_back({nb::cast<std::string>(move[0]), ToInteger(move[1]), ToInteger(move[2])});
    for (const nb::handle digit : nb::object(move[3]))
      list.back().digits.push_back({ToInteger(digit[0]), ToInteger(digit[1]), ToInteger(digit[2])});
  }
  return list;
}

Archive DeriveReader(const Archive& input, nb::handle record) {
  const Storage bytes = ToStorage(nb::object(record.attr("computed")));
  Derivation derivation = {.tensors = {},
                           .computed = Unwrap(Archive::FromBytes(bytes), About::kFile),
                           .folder = ToPath(record.attr("folder")),
                           .needs_exact_types = nb::cast<bool>(record.attr("needs_exact_types")),
                           .notes = nb::cast<std::vector<std::string>>(record.attr("notes"))};
  for (const nb::handle tensor : nb::object(record.attr("tensors"))) {
    derivation.tensors.push_back({nb::cast<std::string>(tensor[0]),
                                  ToOptionalDType(nb::object(tensor[1])),
                                  ToDims(nb::object(tensor[2])), ToMoves(nb::object(tensor[3]))});
  }
  return Unlocked([&] { return Derive(input, derivation); }, About::kFile);
}

Tensor GatherTensor(nb::handle moves, const std::map<std::string, Tensor>& sources,
                    nb::handle dtype, nb::handle shape) {
  const Layout layout = Unwrap(Layout::Create(ToDType(dtype), ToDims(shape)));
  const auto read = [&](const std::string& name, int64_t /*begin*/, int64_t /*end*/) {
    return absl::StatusOr<SourcePart>(SourcePart{sources.at(name)});
  };
  return Unlocked([&, all = ToMoves(moves)] { return Gather(layout, all, read); });
}

// The place of a folder, why it is raw, and its tensors as they would be if it were not quantized.
nb::tuple PlainFolder(const Archive& input) {
  const InputModel model(input);
  if (model.catalog().folder == nullptr) Raise(PyExc_ValueError, "the input is no folder");
  nb::list tensors;
  for (const Decision& each : Unlocked([&] { return PlainFormOf(model); }, About::kFile)) {
    nb::list parts;
    for (const Origin::Part& part : each.origin.parts)
      parts.append(nb::make_tuple(part.source, part.first));
    tensors.append(nb::make_tuple(each.name, Cat(each.layout().dtype()),
                                  ToTuple(each.layout().shape()), parts, each.origin.transposed));
  }
  const std::string& path = model.catalog().folder->path;
  return nb::make_tuple(nb::bytes(path.data(), path.size()), model.catalog().raw_because, tensors,
                        Cat(model.float_dtype()));
}

std::string_view WayOfConversion(const Archive& input, nb::handle output) {
  const Way way = Unwrap(WayOf(input, ToPath(output)), About::kFile);
  if (way == Way::kNeither) return "";
  return way == Way::kToGguf ? "to GGUF" : "to a folder";
}

}  // namespace

void BindDerived(Module& module) {
  module.def("derive", DeriveReader);
  module.def("gather", GatherTensor);
  module.def("plain_folder", PlainFolder);
  module.def("plain_config",
             [](nb::handle folder) { return Unwrap(PlainConfigOf(ToPath(folder)), About::kFile); });
  module.def("names_matching", [](const std::vector<std::string>& names, std::string_view glob) {
    return NameIndex(names).Match(std::string(Trim(glob)));
  });
  module.def("way_of_conversion", WayOfConversion);
}

}  // namespace tfmt::python
