#include "convert/mixes/estimate.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "convert/mixes/weight_names.h"
#include "tfmt/element.h"
#include "tfmt/reduce.h"

namespace tfmt {
namespace {

// The sensitivity of a layer's weights, times the number of layers. The first kind that starts a
// weight's own counts.
constexpr std::pair<std::string_view, double> kSensitivities[] = {
    {"attn_qkv", 1.5},    {"attn_kv", 1.1},  {"attn_q", 0.27}, {"attn_k", 0.33}, {"attn_v", 1.1},
    {"attn_output", 0.6}, {"ffn_gate", 1.2}, {"ffn_up", 1.7},  {"ffn_down", 1.7}};
constexpr double kUnknownSensitivity = 1.5;
// A model has these once, so they do not shrink with its depth.
constexpr double kEmbeddingSensitivity = 0.5;
constexpr double kOutputSensitivity = 10;
// The loss for each unit of the variance of the logits' noise, where that can be estimated.
constexpr double kLossPerLogitNoise = 0.17;

// A few inputs are huge, but only at a few tokens, such as the first. So a column counts as at most
// this many usual ones, in the outputs and in their noise.
constexpr double kMostInOutputs = 4;
constexpr double kMostInNoise = 1000;

// The median of the importances that are not 0, or 0 if there are none.
double UsualImportance(const Tensor& floats) {
  std::vector<float> used;
  std::ranges::copy_if(NumbersOf(floats), std::back_inserter(used), [](float x) { return x > 0; });
  if (used.empty()) return 0;
  const auto middle = used.begin() + std::ssize(used) / 2;
  std::nth_element(used.begin(), middle, used.end());
  return *middle;
}

absl::StatusOr<double> SumOfAll(const Expr& x) {
  TFMT_ASSIGN_OR_RETURN(const Tensor sum, Sum(x));
  return GetElement<double>(sum, {});
}

// `rows` of importances in new memory, in a shape that broadcasts to that of `tensor`.
absl::StatusOr<Tensor> AlongRowsOf(const Tensor& tensor, const Tensor& rows) {
  Dims shape(tensor.shape().begin(), tensor.shape().end());
  if (shape.size() > 1) shape.end()[-2] = 1;
  TFMT_ASSIGN_OR_RETURN(const Tensor floats, CopyAsFloats(rows));
  return Reshape(floats, shape);
}

void Multiply(const Tensor& floats, double factor, double most = INFINITY) {
  for (float& x : NumbersOf(floats)) x = static_cast<float>(std::min(x * factor, most));
}

}  // namespace

absl::StatusOr<double> TensorLoss::Of(const Tensor& after) const {
  const Expr error = Cast(after, DType::kF32) - Cast(before_, DType::kF32);
  TFMT_ASSIGN_OR_RETURN(const double loss, SumOfAll(error * error * costs_));
  return std::isnan(loss) ? INFINITY : loss;
}

LossEstimator::LossEstimator(const Weighing& weighing) : weighing_(weighing) {
  for (const std::string& name : weighing.model().archive().names()) {
    const WeightName known = WeightName::Of(name);
    last_layer_ = std::max(last_layer_, static_cast<double>(known.layer().value_or(0)));
    experts_ = std::max(experts_, static_cast<double>(known.expert.value_or(0)) + 1);
  }
  if (!weighing.file()) return;
  std::map<std::string, std::vector<double*>> logs_by_kind;
  for (const auto& [name, entry] : weighing.file()->entries) {
    const absl::StatusOr<Tensor> floats = CopyAsFloats(entry.sums);
    const double usual = floats.ok() ? UsualImportance(*floats) / entry.count : 0;
    if (!(usual > 0 && usual < INFINITY)) continue;
    const WeightName known = {name};
    logs_by_kind[std::string(known.layer() ? known.kind() : "")].push_back(
        &(levels_[name] = std::log(usual)));
  }
  for (const auto& [kind, logs] : logs_by_kind) {
    double mean = 0;
    for (const double* log : logs) mean += *log / static_cast<double>(logs.size());
    for (double* log : logs) *log = std::exp(*log - mean);
  }
}

double LossEstimator::SensitivityOf(std::string_view name) const {
  const WeightName known = WeightName::Of(name);
  if (weighing_.IsOutputLayer(name)) return kOutputSensitivity;
  if (known.kind().ends_with("token_embd")) return kEmbeddingSensitivity;
  const auto* kind = std::ranges::find_if(
      kSensitivities, [&](const auto& each) { return known.kind().starts_with(each.first); });
  double sensitivity = kind != std::end(kSensitivities) ? kind->second : kUnknownSensitivity;
  // The feed-forward layers matter more toward both ends, and most in the last layer.
  if (known.kind().starts_with("ffn_") && known.layer() && last_layer_ > 0) {
    const double depth = 2.0 * static_cast<double>(*known.layer()) / last_layer_ - 1;
    sensitivity *= (1 + 0.5 * depth * depth) * (depth == 1 ? 1.4 : 1);
  }
  if (const auto level = levels_.find(known.text); level != levels_.end())
    sensitivity *= std::pow(std::clamp(level->second, 1e-3, 1e3), 0.15);
  // Each expert has an equal part of the loss of its stack.
  if (known.expert) sensitivity /= experts_;
  return sensitivity / (last_layer_ + 1);
}

absl::StatusOr<TensorLoss> LossEstimator::For(std::string_view name, const Tensor& before) const {
  TFMT_ASSIGN_OR_RETURN(std::optional<Tensor> importance, weighing_.Measured(name, before.shape()));
  if (const std::optional<Tensor> inferred = weighing_.Inferred(name, before.shape())) {
    TFMT_ASSIGN_OR_RETURN(const Tensor costs, AlongRowsOf(before, importance.value_or(*inferred)));
    const double count = importance ? weighing_.EntryOf(name)->count : 1;
    Multiply(costs, kLossPerLogitNoise / count / static_cast<double>(before.shape()[0]));
    return TensorLoss(before, costs);
  }
  TFMT_ASSIGN_OR_RETURN(const Layout one, Layout::Create(DType::kF32, {}));
  TFMT_ASSIGN_OR_RETURN(const Tensor costs,
                        importance ? AlongRowsOf(before, *importance) : Tensor::Zeros(one));
  const double usual = UsualImportance(costs);
  if (usual == 0) std::ranges::fill(NumbersOf(costs), 1.F);
  Multiply(costs, usual > 0 ? 1 / usual : 1, kMostInNoise);
  const Expr values = Cast(before, DType::kF32);
  TFMT_ASSIGN_OR_RETURN(const double outputs,
                        SumOfAll(values * values * Minimum(costs, kMostInOutputs)));
  Multiply(costs, outputs > 0 ? SensitivityOf(name) / outputs : 1, 1e30);
  return TensorLoss(before, costs);
}

}  // namespace tfmt
