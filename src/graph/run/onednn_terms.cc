#include "graph/run/onednn_terms.h"

#include <algorithm>
#include <cmath>

#include "formats/tag.h"

namespace tfmt::graph {

bool PostOpList::AppendEltwise(dnnl::algorithm algorithm, double alpha, double beta) {
  const Step step = {algorithm, static_cast<float>(alpha), static_cast<float>(beta)};
  const auto clashes = [&](const Step& other) {
    return other.algorithm == algorithm && (other.alpha != step.alpha || other.beta != step.beta);
  };
  if (std::ranges::any_of(steps_, clashes)) return false;
  steps_.push_back(step);
  return true;
}

bool PostOpList::AppendLinear(double factor, double shift) {
  // A power of 1 also multiplies, and leaves the linear step for one that must shift.
  return (shift == 0 && AppendEltwise(dnnl::algorithm::eltwise_pow, factor, 1)) ||
         AppendEltwise(dnnl::algorithm::eltwise_linear, factor, shift);
}

bool PostOpList::AppendClip(double low, double high) {
  return low <= high && (AppendEltwise(dnnl::algorithm::eltwise_clip, low, high) ||
                         AppendEltwise(dnnl::algorithm::eltwise_clip_v2, low, high));
}

bool PostOpList::AppendActivation(const PostOp& post) {
  using Algorithm = dnnl::algorithm;
  const OpCall call = {post.attributes};
  const std::string& op = post.op;
  if (op == "Relu") return AppendEltwise(Algorithm::eltwise_relu);
  if (op == "LeakyRelu") return AppendEltwise(Algorithm::eltwise_relu, call.Float("alpha", 0.01));
  if (op == "Sigmoid") return AppendEltwise(Algorithm::eltwise_logistic);
  if (op == "Silu") return AppendEltwise(Algorithm::eltwise_swish, 1);
  if (op == "Tanh") return AppendEltwise(Algorithm::eltwise_tanh);
  if (op == "Elu") return AppendEltwise(Algorithm::eltwise_elu, call.Float("alpha", 1));
  if (op == "HardSwish") return AppendEltwise(Algorithm::eltwise_hardswish, 1.0 / 6, 0.5);
  if (op == "Gelu")
    return AppendEltwise(call.Text("approximate", "none") == "tanh" ? Algorithm::eltwise_gelu_tanh
                                                                    : Algorithm::eltwise_gelu_erf);
  if (op == "HardSigmoid") {
    PostOpList longer = *this;
    if (!longer.AppendLinear(call.Float("alpha", 0.2), call.Float("beta", 0.5)) ||
        !longer.AppendClip(0, 1))
      return false;
    *this = std::move(longer);
    return true;
  }
  return op == "Clip" && AppendClip(call.Float("min", -INFINITY), call.Float("max", INFINITY));
}

dnnl::post_ops PostOpList::Build() const {
  dnnl::post_ops list;
  for (const Step& step : steps_) {
    if (step.algorithm) {
      onednn::AppendEltwise(list, *step.algorithm, step.alpha, step.beta);
    } else {
      list.append_sum(step.alpha);
    }
  }
  return list;
}

onednn::Sliding SlidingOf(const SlidingWindow& window) {
  onednn::Sliding sliding = {SizesOf(window.strides), SizesOf(window.dilations),
                             SizesOf(window.before), SizesOf(window.after)};
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    --sliding.dilation[i];
    sliding.after[i] += window.overhang[i];
  }
  return sliding;
}

// A kernel that wraps another, and reorders for it in each run, has both names:
// "jit_uni_ncsp:conv+ref:any".
Primitive::Quality QualityOf(std::string_view name, bool convolution) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (has("ref")) return Primitive::Quality::kReference;
  const bool indirect = convolution && (has("+") || (has("gemm:") && !name.starts_with("brg")));
  return indirect || name.starts_with("simple") ? Primitive::Quality::kPlain
                                                : Primitive::Quality::kJit;
}

Format FormatOfWeights(const onednn::Desc& desc) {
  const absl::StatusOr<Layout> layout = onednn::FromDesc(desc);
  if (!layout.ok() || layout->rank() == 0) return {};
  if (layout->is_contiguous()) return layout->format();
  const std::optional<Tag> tag = TagOfDigits(layout->map());
  return tag ? FormatOfTag(*tag) : Format();
}

}  // namespace tfmt::graph
