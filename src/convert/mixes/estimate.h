// Estimating how much a model loses when its weights change, without running it.
//
// A layer's outputs get noise from the errors of its weights. The share of that noise in the
// outputs follows from the errors, the weights and the importance of each column. What a share
// costs depends on the kind of layer and on its depth, which an importance matrix does not tell.
// So those factors are constants. They were fitted to the KL divergence that each tensor of
// SmolLM2-135M and GPT-2 adds, which the estimate typically meets within a factor of about 1.5.

#ifndef TFMT_CONVERT_MIXES_ESTIMATE_H_
#define TFMT_CONVERT_MIXES_ESTIMATE_H_

#include "convert/mixes/weighing.h"

namespace tfmt {

// The loss of one tensor, which is the sum of its squared errors times these costs.
class TensorLoss {
 public:
  // `costs` broadcast to the shape of `before`.
  TensorLoss(Tensor before, Tensor costs) : before_(std::move(before)), costs_(std::move(costs)) {}

  // The loss if the values become `after`. It is infinite if it cannot be computed.
  absl::StatusOr<double> Of(const Tensor& after) const;

 private:
  Tensor before_;
  Tensor costs_;
};

class LossEstimator {
 public:
  // `weighing` must outlive the result.
  explicit LossEstimator(const Weighing& weighing);

  // For the tensor of this name, whose values are `before`. Those may be a sample of the rows of
  // each matrix.
  absl::StatusOr<TensorLoss> For(std::string_view name, const Tensor& before) const;

 private:
  // The loss for each unit of the noise's share in a tensor's outputs.
  double SensitivityOf(std::string_view name) const;

  const Weighing& weighing_;
  double last_layer_ = 0;
  double experts_ = 1;  // In a layer, if each has tensors of its own.
  // For each entry of the matrix, how large its inputs are beside those of its kind.
  std::map<std::string, double, std::less<>> levels_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_ESTIMATE_H_
