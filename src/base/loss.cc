#include "base/loss.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace tfmt {
namespace {

// In the order of the enum.
constexpr const char* kLossNames[] = {"overwrite", "values", "attributes", "metadata",
                                      "unloadable"};

}  // namespace

std::string_view LossName(Loss loss) { return kLossNames[static_cast<int>(loss)]; }

absl::StatusOr<Loss> ParseLoss(std::string_view name) {
  const std::vector<std::string> names(std::begin(kLossNames), std::end(kLossNames));
  const auto found = std::find(names.begin(), names.end(), LowerCase(Trim(name)));
  if (found != names.end()) return static_cast<Loss>(found - names.begin());
  return AsUsageError(Invalid(Quoted(name), " is no kind of loss (the kinds are ",
                              absl::StrJoin(names, ", "), ")", Suggestion(name, names)));
}

absl::Status Refusal(Loss loss, std::string_view cause) {
  return Invalid(cause, "; to accept this, pass --allow ", LossName(loss));
}

}  // namespace tfmt
