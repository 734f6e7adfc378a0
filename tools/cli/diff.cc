// tfmt diff.

#include "tfmt/diff.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/terminal.h"

namespace tfmt::cli {
namespace {

Json DifferencesAsJson(const std::vector<Difference>& differences) {
  const auto number = [](const ValueDifference::Number& value) {
    return std::visit([](auto own) { return Json(own); }, value);
  };
  std::vector<Json> list;
  for (const Difference& difference : differences) {
    Json::Members members = {
        {"name", difference.name}, {"reason", difference.reason}, {"text", difference.text}};
    if (const auto& values = difference.values) {
      members.insert(members.end(), {{"relative_rms", values->relative_rms},
                                     {"max_error", values->max_error},
                                     {"index", values->index},
                                     {"a", number(values->a)},
                                     {"b", number(values->b)}});
      if (values->estimated_loss) members.emplace_back("estimated_loss", *values->estimated_loss);
    }
    list.push_back(Json::Object(members));
  }
  return Json::List(list);
}

// Worst first. Tensors that cannot be compared come before those whose values differ. With an
// importance matrix they are `ranked` already.
void PrintDifferences(std::vector<Difference> differences, bool ranked) {
  if (differences.empty()) return;
  const auto rank = [](const Difference& each) {
    return each.values ? each.values->relative_rms : each.reason == "dtype" ? 0 : INFINITY;
  };
  if (!ranked) {
    std::stable_sort(differences.begin(), differences.end(),
                     [&](const Difference& a, const Difference& b) { return rank(a) > rank(b); });
  }
  std::vector<std::vector<std::string>> rows = {{"name", "relative RMS", "difference"}};
  if (ranked) rows[0].insert(rows[0].begin() + 1, "estimated loss");
  for (const Difference& each : differences) {
    rows.push_back(
        {Printable(each.name),
         each.values || each.reason == "dtype" ? absl::StrFormat("%.3g", rank(each)) : "-",
         each.text});
    if (!ranked) continue;
    const std::optional<double> loss = each.values ? each.values->estimated_loss : std::nullopt;
    rows.back().insert(rows.back().begin() + 1, loss ? absl::StrFormat("%.3g", *loss) : "-");
  }
  PrintTable(rows);
}

// "; the largest WHAT is 0.25, in 'name'", or nothing if no values differ.
std::string Worst(const std::vector<Difference>& differences, std::string_view what,
                  double ValueDifference::*measure) {
  const auto size = [&](const Difference& each) {
    return each.values ? (*each.values).*measure : 0;
  };
  const auto worst =
      std::max_element(differences.begin(), differences.end(),
                       [&](const Difference& a, const Difference& b) { return size(a) < size(b); });
  if (worst == differences.end() || size(*worst) == 0) return "";
  return Cat("; the largest ", what, " is ", size(*worst), ", in ", Quoted(worst->name));
}

// The same for the estimated loss, by which the differences are ranked if they have one.
std::string WorstLoss(const std::vector<Difference>& differences) {
  for (const Difference& each : differences) {
    if (each.values && each.values->estimated_loss)
      return Cat("; the largest estimated loss is in ", Quoted(each.name));
  }
  return "";
}

}  // namespace

void DiffFiles(const Arguments& arguments) {
  const Archive a = OpenInput(arguments.input, arguments);
  const Archive b = OpenInput(arguments.output, arguments);
  const DiffReport report = Unwrap(Diff(a, b,
                                        {.tolerance = arguments.tolerance,
                                         .progress = ProgressBar("comparing"),
                                         .renames = ParseRules(arguments.rename_rules),
                                         .only = arguments.only,
                                         .exclude = arguments.exclude,
                                         .tensors_only = arguments.tensors_only,
                                         .imatrix = arguments.imatrix}));
  const std::vector<Difference>& differences = report.differences;
  const auto worst_rms = [](const std::vector<Difference>& list) {
    return Worst(list, "relative RMS error", &ValueDifference::relative_rms);
  };
  if (arguments.json) {
    PrintJson({{"equal", differences.empty()},
               {"metadata_equal", report.metadata_equal},
               {"differences", DifferencesAsJson(differences)},
               {"tolerated", DifferencesAsJson(report.tolerated)}});
  } else {
    PrintDifferences(differences, arguments.imatrix.has_value());
    if (!report.tolerated.empty()) {
      PrintLine(Cat("within the tolerance: ", CountText(report.tolerated.size(), "tensor"),
                    worst_rms(report.tolerated)));
    }
    if (differences.empty() && (report.equal_count > 0 || report.tolerated.empty())) {
      PrintLine("equal: " + CountText(report.equal_count, "tensor"));
    }
    if (!report.metadata_equal && differences.empty()) {
      PrintLine(
          arguments.tensors_only
              ? "the metadata differs, but only tensors are compared"
              : "the metadata differs only in keys that one side lacks or a conversion updates");
    }
  }
  if (differences.empty()) return;
  const bool only_dtypes =
      std::all_of(differences.begin(), differences.end(),
                  [](const Difference& each) { return each.reason == "dtype"; });
  const size_t keys = std::count_if(
      differences.begin(), differences.end(),
      [](const Difference& each) { return each.reason == "metadata" || each.reason == "config"; });
  const size_t tensors = differences.size() - keys;
  throw Failure(
      Failure::kBadData,
      Cat("the files differ in ", tensors > 0 ? CountText(tensors, "tensor") : "",
          tensors > 0 && keys > 0 ? " and " : "", keys > 0 ? CountText(keys, "key") : "",
          tensors == 0 ? "; --tensors-only leaves keys out" : "", WorstLoss(differences),
          worst_rms(differences), Worst(differences, "error", &ValueDifference::max_error),
          only_dtypes ? ", but only in dtype; --tolerance 0 accepts that" : ""));
}

}  // namespace tfmt::cli
