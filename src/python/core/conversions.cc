// Converting and comparing. tfmt/_convert.py and tfmt/_files.py give them their Python form.

#include <nanobind/stl/variant.h>

#include "convert/converted_archive.h"
#include "convert/rule_values.h"
#include "convert/workers.h"
#include "python/core/bindings.h"
#include "python/core/executor.h"
#include "python/long_call.h"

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

std::optional<std::string> ToOptionalPath(nb::handle path) {
  return path.is_none() ? std::nullopt : std::optional(ToPath(path));
}

std::optional<int64_t> ToSize(nb::handle size) {
  if (nb::isinstance<nb::str>(size)) return Unwrap(ParseSize(nb::cast<std::string_view>(size)));
  return nb::cast<std::optional<int64_t>>(size);
}

// From a tfmt._rules.Rules.
Rules ToRules(nb::handle rules) {
  return {.formats = ToRuleList(rules.attr("formats")),
          .dtypes = ToRuleList(rules.attr("dtypes")),
          .variants = ToRuleList(rules.attr("variants")),
          .renames = ToRuleList(rules.attr("renames")),
          .only = nb::cast<std::vector<std::string>>(rules.attr("only")),
          .exclude = nb::cast<std::vector<std::string>>(rules.attr("exclude")),
          .requantize = nb::cast<bool>(rules.attr("requantize")),
          .imatrix = ToOptionalPath(nb::object(rules.attr("imatrix"))),
          .mix = ToOptionalPath(nb::object(rules.attr("mix"))),
          .size = ToSize(nb::object(rules.attr("size")))};
}

// Each edit is "KEY=VALUE", or a key, a value and a type.
std::vector<MetadataEdit> ToEdits(nb::handle edits) {
  std::vector<MetadataEdit> list;
  for (const nb::handle edit : edits) {
    const auto text = [&](int place) { return nb::cast<std::string>(edit[place]); };
    list.push_back(nb::isinstance<nb::str>(edit)
                       ? Unwrap(MetadataEdit::Parse(nb::cast<std::string_view>(edit)), About::kFile)
                       : MetadataEdit{text(0), text(1), text(2)});
  }
  return list;
}

// Runs `convert(path, rules, options)` for a tfmt._rules.Rules and a tfmt._rules.Output.
template <typename Function>
auto RunConversion(LongCall& call, nb::handle rules, nb::handle output, Function convert) {
  const ConvertOptions options = {
      .metadata = nb::cast<std::optional<Metadata>>(output.attr("metadata")),
      .shard_size = nb::cast<std::optional<int64_t>>(output.attr("shard_size")),
      .progress = call.callback(),
      .typed_metadata = ToTypedMetadata(nb::object(output.attr("typed_metadata"))),
      .allow = ToAllowed(nb::object(output.attr("allow"))),
      .set = ToEdits(nb::object(output.attr("set"))),
      .unset = nb::cast<std::vector<std::string>>(output.attr("unset"))};
  return call.Run([&, path = ToPath(output.attr("path")), own = ToRules(rules)] {
    return convert(path, own, options);
  });
}

template <typename Function>
auto RunConversion(nb::handle rules, nb::handle output, Function convert) {
  LongCall call(nb::object(output.attr("progress")));
  return RunConversion(call, rules, output, convert);
}

void BindWorkers(Module& module) {
  module.def("convert_with",
             [](nb::handle run, const Archive& input, nb::handle rules, nb::handle output) {
               LongCall call(nb::object(output.attr("progress")));
               PythonExecutor executor(call, run);
               RunConversion(call, rules, output, [&](const auto&... rest) {
                 return ConvertWith(executor, input, rest...);
               });
             });
  nb::class_<ConversionWorker>(module, "Worker")
      .def_static("create",
                  [](const Archive& input, nb::handle folder, const std::string& fingerprint) {
                    return Unlocked(
                        [&, path = ToPath(folder)] {
                          return ConversionWorker::Create(input, path, fingerprint);
                        },
                        About::kFile);
                  })
      .def("write",
           [](const ConversionWorker& self, nb::handle folder, const std::vector<size_t>& parts) {
             const std::string report = Unlocked(
                 [&, path = ToPath(folder)] { return self.Write(path, parts); }, About::kFile);
             return nb::bytes(report.data(), report.size());
           });
}

template <typename Input>
void ConvertInput(const Input& input, nb::handle rules, nb::handle output) {
  RunConversion(rules, output, [&](const auto&... rest) { return Convert(input, rest...); });
}

nb::tuple PlanFile(const Archive& input, nb::handle rules, nb::handle output) {
  const ConversionPlan plan = RunConversion(
      rules, output, [&](const auto&... rest) { return PlanConversion(input, rest...); });
  nb::list tensors;
  for (const ConversionPlan::Tensor& each : plan.tensors) {
    tensors.append(nb::make_tuple(each.name, each.source, each.dtype, ToTuple(each.shape),
                                  each.format.name(), each.size_bytes, each.reason));
  }
  nb::dict left_out;
  for (const auto& [name, reason] : plan.left_out) left_out[nb::cast(name)] = reason;
  return nb::make_tuple(tensors, left_out, plan.total_bytes, plan.notes);
}

nb::list DifferenceList(const std::vector<Difference>& differences) {
  nb::list list;
  for (const Difference& each : differences) {
    const std::optional<ValueDifference>& values = each.values;
    list.append(values ? nb::make_tuple(each.name, each.reason, each.text, values->relative_rms,
                                        values->max_error, ToTuple(values->index), values->a,
                                        values->b, values->estimated_loss)
                       : nb::make_tuple(each.name, each.reason, each.text));
  }
  return list;
}

}  // namespace

AllowedLosses ToAllowed(nb::handle kinds) {
  AllowedLosses allowed;
  for (const nb::handle kind : kinds)
    allowed.insert(Unwrap(ParseLoss(nb::cast<std::string_view>(kind))));
  return allowed;
}

void BindConversions(Module& module) {
  nb::class_<ConvertedArchive>(module, "Converted")
      .def_static("create",
                  [](const Archive& input, nb::handle rules) {
                    return Unwrap(ConvertedArchive::Create(input, ToRules(rules)));
                  })
      .def("names", &ConvertedArchive::names)
      .def("input_name", &ConvertedArchive::InputName)
      .def("notes", &ConvertedArchive::notes)
      .def("get", [](const ConvertedArchive& self,
                     std::string_view name) { return Unlocked([&] { return self.Get(name); }); })
      .def("get_slice",
           [](const ConvertedArchive& self, std::string_view name, const nb::list& slices) {
             return Unlocked([&, all = ToSlices(slices)] { return self.GetSlice(name, all); },
                             About::kIndex);
           })
      .def("save", [](const ConvertedArchive& self, nb::handle rules, nb::handle output) {
        RunConversion(rules, output, [&](const auto&... rest) { return self.Save(rest...); });
      });
  BindWorkers(module);
  module.def("is_mapped_from_file", IsMappedFromFile);
  module.def("plan_file", PlanFile);
  module.def("convert_file", ConvertInput<Archive>);
  module.def("convert_tensors", ConvertInput<NamedTensors>);
  module.def("pack_for_ggml",
             [](const Archive& input, std::string_view isa, bool add, nb::handle output) {
               return PackFile(input, *Unwrap(CreateGgmlChooser(isa)), add, output);
             });
  module.def("pack_for_torch", [](const Archive& input, std::string_view isa,
                                  nb::handle scale_dtype, bool add, nb::handle output) {
    return PackFile(input, *Unwrap(CreateTorchChooser(isa, ToDType(scale_dtype))), add, output);
  });
  module.def(
      "diff_files",
      [](const Archive& a, const Archive& b, nb::handle selection, std::optional<double> tolerance,
         bool tensors_only, nb::handle progress) {
        LongCall call(progress);
        const Rules rules = ToRules(selection);
        const DiffReport report = call.Run([&] {
          return Diff(a, b,
                      {tolerance, call.callback(), rules.renames, rules.only, rules.exclude,
                       tensors_only, rules.imatrix});
        });
        return nb::make_tuple(DifferenceList(report.differences), DifferenceList(report.tolerated),
                              report.metadata_equal);
      },
      "a"_a, "b"_a, "rules"_a, Any("tolerance"), "tensors_only"_a, Any("progress"));
}

}  // namespace tfmt::python
