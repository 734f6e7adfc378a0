// Ranking the differences between two models by their estimated loss.

#ifndef TFMT_CONVERT_MIXES_RANKING_H_
#define TFMT_CONVERT_MIXES_RANKING_H_

#include "convert/mixes/estimate.h"
#include "tfmt/diff.h"

namespace tfmt {

// Without an importance matrix it changes nothing.
class LossRanking {
 public:
  // `weighing` is for the reference, and must outlive the result. Refuses a matrix that has none of
  // `names`.
  static absl::StatusOr<LossRanking> Create(const Weighing& weighing,
                                            const std::vector<std::string>& names);

  // Gives its loss to the difference between the reference's tensor `ours` and `theirs` of `other`,
  // if that is one of real values.
  absl::Status Estimate(const std::string& ours, const Archive& other, const std::string& theirs,
                        Difference& difference) const;
  // Puts the worst first. Tensors that cannot be compared come before those whose values differ.
  void Sort(std::vector<Difference>& differences) const;

 private:
  explicit LossRanking(const Archive& reference) : reference_(&reference) {}

  const Archive* reference_;
  std::optional<LossEstimator> estimator_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_RANKING_H_
