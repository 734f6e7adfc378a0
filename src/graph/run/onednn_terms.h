// A node's parts in oneDNN's terms, for its kernels on floats and on integers.

#ifndef TFMT_GRAPH_RUN_ONEDNN_TERMS_H_
#define TFMT_GRAPH_RUN_ONEDNN_TERMS_H_

#include "graph/ops/sliding.h"
#include "graph/run/primitive.h"

namespace tfmt::graph {

inline dnnl::memory::dims SizesOf(DimSpan dims) { return {dims.begin(), dims.end()}; }

// A list of oneDNN's post-ops. Older kernels keep one alpha and one beta for each algorithm, and
// silently use those of the first step for a later one. So the list refuses such a second step.
class PostOpList {
 public:
  // These return false, and change nothing, if the list cannot take the step.
  bool AppendEltwise(dnnl::algorithm algorithm, double alpha = 0, double beta = 0);
  bool AppendLinear(double factor, double shift);
  bool AppendClip(double low, double high);
  bool AppendActivation(const PostOp& post);

  // Adds `factor` times what the destination holds. A list has at most one such step.
  void AppendSum(float factor) { steps_.push_back({std::nullopt, factor}); }

  // It throws dnnl::error.
  dnnl::post_ops Build() const;

 private:
  struct Step {
    std::optional<dnnl::algorithm> algorithm;  // A sum has none.
    float alpha = 0;
    float beta = 0;
  };

  std::vector<Step> steps_;
};

onednn::Sliding SlidingOf(const SlidingWindow& window);

// Judges a kernel by oneDNN's name for it.
Primitive::Quality QualityOf(std::string_view name, bool convolution);

// The format of the weights that `desc` describes, or row-major if no format has them.
Format FormatOfWeights(const onednn::Desc& desc);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_RUN_ONEDNN_TERMS_H_
