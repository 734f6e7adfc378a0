#include "convert/selection.h"

#include <unordered_map>

#include "convert/glob.h"
#include "convert/rule_index.h"
#include "io/catalog.h"

namespace tfmt {
namespace {

bool NoBareRule(size_t /*rule*/) { return false; }

absl::StatusOr<RuleIndex> IndexGlobs(std::string_view kind, const std::vector<std::string>& globs,
                                     const std::vector<std::string>& names) {
  std::vector<Rule> rules;
  for (const std::string& glob : globs) rules.push_back({glob, ""});
  return RuleIndex::Create(kind, rules, names);
}

absl::Status CheckRename(const Rule& rule) {
  if (!rule.glob) return Invalid("write it as OLD=NEW, as in 'transformer.*=model.*'");
  TFMT_RETURN_IF_ERROR(CheckName(rule.value));
  if (rule.glob->find('?') != std::string::npos && rule.value.find('?') != std::string::npos) {
    return Invalid("only a * can stand in the new name; write * in place of each ?");
  }
  if (SplitAtStars(rule.value).size() <= SplitAtStars(*rule.glob).size()) return absl::OkStatus();
  return Invalid("the new name has more stars than the old one");
}

std::string Renamed(const std::string& name, const Rule& rule) {
  const std::string glob(Trim(*rule.glob));
  // A name that is given in full has no wildcards, whatever characters it holds.
  if (name == *rule.glob || name == glob) return std::string(Trim(rule.value));
  const std::vector<std::string> captures = GlobCaptures(glob, name);
  const std::vector<std::string> parts = SplitAtStars(std::string(Trim(rule.value)));
  std::string result = parts[0];
  for (size_t i = 1; i < parts.size(); ++i) result += captures[i - 1] + parts[i];
  return result;
}

}  // namespace

absl::StatusOr<Selection> SelectTensors(const std::vector<std::string>& names, const Rules& rules) {
  for (const Rule& rule : rules.renames) {
    TFMT_RETURN_IF_ERROR(AsUsageError(Within(RuleText("rename", rule), CheckRename(rule))));
  }
  TFMT_ASSIGN_OR_RETURN(const RuleIndex only, IndexGlobs("only", rules.only, names));
  TFMT_ASSIGN_OR_RETURN(const RuleIndex exclude, IndexGlobs("exclude", rules.exclude, names));
  Selection selection;
  for (size_t i = 0; i < names.size(); ++i) {
    if ((rules.only.empty() || only.Winner(i, NoBareRule)) && !exclude.Winner(i, NoBareRule)) {
      selection.input_names.push_back(names[i]);
    }
  }
  if (selection.input_names.empty() && !names.empty())
    return Invalid("the exclude rules leave no tensor");
  selection.output_names = selection.input_names;
  if (rules.renames.empty()) return selection;
  TFMT_ASSIGN_OR_RETURN(const RuleIndex renames,
                        RuleIndex::Create("rename", rules.renames, selection.input_names));
  std::unordered_map<std::string_view, std::string_view> old_name_of;
  for (size_t i = 0; i < selection.input_names.size(); ++i) {
    const std::string& old = selection.input_names[i];
    std::string& name = selection.output_names[i];
    if (const std::optional<size_t> rule = renames.Winner(i, NoBareRule))
      name = Renamed(old, rules.renames[*rule]);
    if (name.empty() && !old.empty())
      return Invalid("the rename rules leave ", Quoted(old), " with no name");
    if (const auto [other, is_new] = old_name_of.emplace(name, old); !is_new) {
      return Invalid("the rename rules give both ", Quoted(other->second), " and ", Quoted(old),
                     " the name ", Quoted(name));
    }
  }
  return selection;
}

}  // namespace tfmt
