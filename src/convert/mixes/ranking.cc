#include "convert/mixes/ranking.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "convert/output.h"

namespace tfmt {

absl::StatusOr<LossRanking> LossRanking::Create(const Weighing& weighing,
                                                const std::vector<std::string>& names) {
  LossRanking ranking(weighing.model().archive());
  if (!weighing.file()) return ranking;
  if (std::ranges::none_of(names, [&](auto& name) { return weighing.EntryOf(name) != nullptr; }))
    return weighing.FitsNothing(names.empty() ? "" : names[names.size() / 2]);
  ranking.estimator_.emplace(weighing);
  return ranking;
}

absl::Status LossRanking::Estimate(const std::string& ours, const Archive& other,
                                   const std::string& theirs, Difference& difference) const {
  if (!estimator_ || !difference.values || !IsReal(*reference_->Describe(ours)))
    return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Tensor before, ValuesOrBytes(*reference_, ours));
  TFMT_ASSIGN_OR_RETURN(const Tensor after, ValuesOrBytes(other, theirs));
  TFMT_ASSIGN_OR_RETURN(const TensorLoss loss, estimator_->For(difference.name, before));
  TFMT_ASSIGN_OR_RETURN(difference.values->estimated_loss, loss.Of(after));
  return absl::OkStatus();
}

void LossRanking::Sort(std::vector<Difference>& differences) const {
  if (!estimator_) return;
  std::ranges::stable_sort(differences, std::greater(), [](const Difference& each) -> double {
    if (each.reason == "dtype") return 0;
    return each.values ? each.values->estimated_loss.value_or(INFINITY) : INFINITY;
  });
}

}  // namespace tfmt
