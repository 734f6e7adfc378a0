// convert_driver convert|pack|diff A B [FLAG VALUE]...
// Calls the public API, and prints one warning, note or difference to a line, or the error.

#include <iostream>

#include "tfmt/onednn.h"
#include "tfmt/tfmt.h"

namespace {

using Lines = std::vector<std::string>;

absl::StatusOr<Lines> Run(const Lines& words) {
  tfmt::Rules rules;
  std::vector<tfmt::Rule> operations;
  tfmt::ConvertOptions options;
  tfmt::DiffOptions diff_options;
  for (size_t i = 3; i + 1 < words.size(); i += 2) {
    const std::string& value = words[i + 1];
    if (words[i] == "--format") rules.formats.push_back(tfmt::Rule::Parse(value));
    if (words[i] == "--dtype") rules.dtypes.push_back(tfmt::Rule::Parse(value));
    if (words[i] == "--variant") rules.variants.push_back(tfmt::Rule::Parse(value));
    if (words[i] == "--rename") rules.renames.push_back(tfmt::Rule::Parse(value));
    if (words[i] == "--op") operations.push_back(tfmt::Rule::Parse(value));
    if (words[i] == "--only") rules.only.push_back(value);
    if (words[i] == "--exclude") rules.exclude.push_back(value);
    if (words[i] == "--shard-size") options.shard_size = std::stoll(value);
    if (words[i] == "--allow") options.allow.insert(tfmt::ParseLoss(value).value());
    if (words[i] == "--set") options.set.push_back(tfmt::MetadataEdit::Parse(value).value());
    if (words[i] == "--unset") options.unset.push_back(value);
    if (words[i] == "--tolerance") diff_options.tolerance = std::stod(value);
  }
  const absl::StatusOr<tfmt::Archive> input = tfmt::Archive::Open(words[1]);
  if (!input.ok()) return input.status();
  if (words[0] == "convert") return tfmt::Convert(*input, words[2], rules, options);
  if (words[0] == "pack") {
    const auto chooser = tfmt::onednn::CreateLayoutChooser(operations);
    if (!chooser.ok()) return chooser.status();
    const auto targets = tfmt::Pack(*input, words[2], {chooser->get()});
    if (!targets.ok()) return targets.status();
    return targets->front().notes;
  }
  diff_options.renames = rules.renames;
  diff_options.exclude = rules.exclude;
  const auto report = tfmt::Diff(*input, tfmt::Archive::Open(words[2]).value(), diff_options);
  if (!report.ok()) return report.status();
  Lines lines;
  for (const tfmt::Difference& each : report->differences)
    lines.push_back(each.name + ": " + each.text);
  return lines;
}

}  // namespace

int main(int argc, char** argv) {
  const absl::StatusOr<Lines> lines = Run({argv + 1, argv + argc});
  if (!lines.ok()) {
    std::cerr << lines.status().message();
    return 1;
  }
  for (const std::string& line : *lines) std::cout << line << "\n";
}
