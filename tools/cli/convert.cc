// tfmt convert.

#include <cstdlib>

#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/python.h"
#include "cli/terminal.h"
#include "convert/derived/derived_archive.h"

namespace tfmt::cli {
namespace {

Json WarningsAsJson(const Warnings& warnings) {
  for (const std::string& warning : warnings) PrintNote(warning);
  return Json::List({warnings.begin(), warnings.end()});
}

void PrintPlanAsJson(const ConversionPlan& plan, const std::string& output) {
  std::vector<Json> tensors;
  for (const ConversionPlan::Tensor& tensor : plan.tensors) {
    tensors.push_back(Json::Object({{"name", tensor.name},
                                    {"source", tensor.source},
                                    {"dtype", tensor.dtype},
                                    {"shape", tensor.shape},
                                    {"format", tensor.format.name()},
                                    {"size_bytes", tensor.size_bytes},
                                    {"reason", tensor.reason}}));
  }
  std::vector<Json> left_out;
  for (const auto& [name, reason] : plan.left_out)
    left_out.push_back(Json::Object({{"name", name}, {"reason", reason}}));
  PrintJson({{"output", output},
             {"total_bytes", plan.total_bytes},
             {"tensors", Json::List(tensors)},
             {"left_out", Json::List(left_out)},
             {"warnings", WarningsAsJson(plan.notes)}});
}

void PrintPlan(const ConversionPlan& plan, const std::string& output) {
  std::vector<std::vector<std::string>> rows = {{"name", "shape", "becomes", "size", "why"}};
  for (const ConversionPlan::Tensor& tensor : plan.tensors) {
    const std::string& format = tensor.format.name();
    const std::string form = tensor.format.is_encoded()  ? format
                             : tensor.format == Format() ? tensor.dtype
                                                         : Cat(tensor.dtype, " ", format);
    rows.push_back({Printable(tensor.name), Cat(tensor.shape), Printable(form),
                    SizeText(tensor.size_bytes), tensor.reason});
  }
  for (const auto& [name, reason] : plan.left_out)
    rows.push_back({Printable(name), "", "left out", "", reason});
  PrintTable(rows);
  for (const std::string& note : plan.notes) PrintNote(note);
  PrintLine(Cat("would write ", Quoted(output), ": ", CountText(plan.tensors.size(), "tensor"),
                ", ", SizeText(plan.total_bytes)));
}

// The input, or what llama.cpp's converter makes of it if the conversion follows that.
Archive OpenSource(const Arguments& arguments) {
  if (arguments.llama_cpp) PythonFor("--llama-cpp", arguments);
  if (arguments.config) PythonFor("--config", arguments);
  Archive input = OpenInput(arguments.input, arguments);
  const char* variable = std::getenv("TFMT_LLAMA_CPP");
  const bool has_default = variable != nullptr && *variable != '\0' &&
                           Unwrap(WayOf(input, arguments.output)) != Way::kNeither;
  if (!arguments.llama_cpp && !arguments.config && !has_default) return input;
  Archive derived = PythonFor("TFMT_LLAMA_CPP", arguments).follow_converter(input, arguments);
  for (const std::string& note : derived.notes()) PrintNote(note);
  return derived;
}

}  // namespace

void ConvertFile(const Arguments& arguments) {
  const Rules rules = {.formats = ParseRules(arguments.format_rules),
                       .dtypes = ParseRules(arguments.dtype_rules),
                       .variants = ParseRules(arguments.variant_rules),
                       .renames = ParseRules(arguments.rename_rules),
                       .only = arguments.only,
                       .exclude = arguments.exclude,
                       .requantize = arguments.requantize,
                       .imatrix = arguments.imatrix,
                       .mix = arguments.mix,
                       .size = ParseSizeOption("--size", arguments.size)};
  ConvertOptions options = {.drop_attributes = arguments.drop_attributes,
                            .shard_size = ParseSizeOption("--shard-size", arguments.shard_size),
                            .progress = ProgressBar("converting"),
                            .unset = arguments.unset};
  for (const std::string& kind : arguments.allow) options.allow.insert(Unwrap(ParseLoss(kind)));
  for (const std::string& edit : arguments.set)
    options.set.push_back(Unwrap(MetadataEdit::Parse(edit)));
  const Archive input = OpenSource(arguments);
  if (arguments.dry_run) {
    const ConversionPlan plan = Unwrap(PlanConversion(input, arguments.output, rules, options));
    return (arguments.json ? PrintPlanAsJson : PrintPlan)(plan, arguments.output);
  }
  const Warnings warnings = Unwrap(Convert(input, arguments.output, rules, options));
  ReportWritten(arguments, {{"warnings", WarningsAsJson(warnings)}});
}

}  // namespace tfmt::cli
