// Converting and comparing. tfmt/_convert.py and tfmt/_files.py give them their Python form.

#include <nanobind/stl/variant.h>

#include "python/core/bindings.h"
#include "python/long_call.h"
#include "tfmt/internal/converted_archive.h"

namespace tfmt::python {
namespace {

std::vector<AxisSlice> ToSlices(const nb::list& slices) {
  std::vector<AxisSlice> all;
  for (const nb::handle slice : slices) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 1;
    if (!PySlice_Check(slice.ptr())) Raise(PyExc_TypeError, "expected slices");
    if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
    all.push_back({start, stop, step});
  }
  return all;
}

// From a tfmt._rules.Rules.
Rules ToRules(nb::handle rules) {
  return {.formats = ToRuleList(rules.attr("formats")),
          .dtypes = ToRuleList(rules.attr("dtypes")),
          .variants = ToRuleList(rules.attr("variants")),
          .renames = ToRuleList(rules.attr("renames")),
          .only = nb::cast<std::vector<std::string>>(rules.attr("only")),
          .exclude = nb::cast<std::vector<std::string>>(rules.attr("exclude")),
          .requantize = nb::cast<bool>(rules.attr("requantize"))};
}

// Runs `write` with the path, and the options of a tfmt._rules.Output.
void WriteOutput(
    nb::handle output,
    absl::FunctionRef<absl::StatusOr<Warnings>(const std::string&, const ConvertOptions&)> write) {
  LongCall call(nb::object(output.attr("progress")));
  const ConvertOptions options = {
      .metadata = nb::cast<std::optional<Metadata>>(output.attr("metadata")),
      .drop_attributes = nb::cast<bool>(output.attr("drop_attributes")),
      .shard_size = nb::cast<std::optional<int64_t>>(output.attr("shard_size")),
      .progress = call.callback(),
      .typed_metadata = ToTypedMetadata(nb::object(output.attr("typed_metadata")))};
  call.Run([&, path = ToPath(output.attr("path"))] { return write(path, options); });
}

template <typename Input>
void ConvertInput(const Input& input, nb::handle rules, nb::handle output) {
  WriteOutput(output,
              [&, own = ToRules(rules)](const std::string& path, const ConvertOptions& options) {
                return Convert(input, path, own, options);
              });
}

Tensor LoadAndWarn(absl::FunctionRef<absl::StatusOr<Tensor>(Warnings&)> load, About about) {
  Warnings warnings;
  Tensor tensor = Unlocked([&] { return load(warnings); }, about);
  Warn(warnings);
  return tensor;
}

nb::list DifferenceList(const std::vector<Difference>& differences) {
  nb::list list;
  for (const Difference& each : differences) {
    const std::optional<ValueDifference>& values = each.values;
    list.append(values ? nb::make_tuple(each.name, each.reason, each.text, values->relative_rms,
                                        values->max_error, ToTuple(values->index), values->a,
                                        values->b)
                       : nb::make_tuple(each.name, each.reason, each.text));
  }
  return list;
}

}  // namespace

void BindConversions(Module& module) {
  nb::class_<ConvertedArchive>(module, "Converted")
      .def_static("create",
                  [](const Archive& input, nb::handle rules) {
                    return Unwrap(ConvertedArchive::Create(input, ToRules(rules)));
                  })
      .def("names", &ConvertedArchive::names)
      .def("input_name", &ConvertedArchive::InputName)
      .def("get",
           [](const ConvertedArchive& self, std::string_view name) {
             return LoadAndWarn([&](Warnings& warnings) { return self.Get(name, warnings); },
                                About::kValue);
           })
      .def("get_slice",
           [](const ConvertedArchive& self, std::string_view name, const nb::list& slices) {
             return LoadAndWarn(
                 [&, all = ToSlices(slices)](Warnings& warnings) {
                   return self.GetSlice(name, all, warnings);
                 },
                 About::kIndex);
           })
      .def("save", [](const ConvertedArchive& self, nb::handle output) {
        WriteOutput(output, [&](const std::string& path, const ConvertOptions& options) {
          return self.Save(path, options);
        });
      });
  module.def("convert_file", ConvertInput<Archive>);
  module.def("convert_tensors", ConvertInput<NamedTensors>);
  module.def("pack_for_ggml",
             [](const Archive& input, std::string_view isa, bool add, nb::handle output) {
               return PackFile(input, *Unwrap(CreateGgmlChooser(isa)), add, output);
             });
  module.def(
      "diff_files",
      [](const Archive& a, const Archive& b, nb::handle selection, std::optional<double> tolerance,
         nb::handle progress) {
        LongCall call(progress);
        const Rules rules = ToRules(selection);
        const DiffReport report = call.Run([&] {
          return Diff(a, b, {tolerance, call.callback(), rules.renames, rules.only, rules.exclude});
        });
        return nb::make_tuple(DifferenceList(report.differences), DifferenceList(report.tolerated),
                              report.metadata_equal);
      },
      "a"_a, "b"_a, "rules"_a, Any("tolerance"), Any("progress"));
}

}  // namespace tfmt::python
