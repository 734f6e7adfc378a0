// The three forms of a layer's experts, and the changes between them. With 8 experts of 512 units
// in a model of width 256, they are:
//
//   lone     experts.3.gate_proj.weight    (512, 256)       and 23 more tensors
//   stacked  switch_mlp.gate_proj.weight   (8, 512, 256)    and up_proj and down_proj
//   fused    experts.gate_up_proj          (8, 1024, 256)   and down_proj
//
// Every change goes through the lone form. None reads a value before the output is written.

#ifndef TFMT_CONVERT_RUNTIMES_EXPERTS_H_
#define TFMT_CONVERT_RUNTIMES_EXPERTS_H_

#include <map>

#include "convert/runtimes/folder_model.h"

namespace tfmt {

// How a model stores its experts in the fused form.
struct ExpertFusion {
  std::string_view types;
  std::string_view gate_up;  // The ends of the two tensors' names.
  std::string_view down;
  bool inputs_first;  // Whether each matrix is (inputs, outputs).
};
// Null if the model has no such form that tfmt knows.
const ExpertFusion* ExpertFusionOf(const FolderModel& model);

// Whether SplitFusedExperts would take this tensor apart into matrices that `encoding` fits.
bool SplitsInto(const FolderModel& model, const Candidate& tensor, Format encoding);

// From the fused form to the lone one, and back. Only plain experts are fused.
absl::Status SplitFusedExperts(const FolderModel& model, std::vector<Decision>& decisions);
absl::Status FuseExperts(const FolderModel& model, std::vector<Decision>& decisions);

// The lone experts by their numbers, for each owner and layer as in ExpertName.
using LayerExperts = std::map<int64_t, Decision*>;
std::map<std::pair<std::string, std::string>, LayerExperts> LoneExpertsOf(
    std::vector<Decision>& decisions);

// Makes the first expert a stack of all of them, called `name`, and leaves out the others.
absl::Status StackExperts(const FolderModel& model, const LayerExperts& experts, std::string name);
// Appends a decision for each expert of a stack to `lone`.
absl::Status UnstackExperts(const FolderModel& model, const Decision& stack, std::string_view owner,
                            std::string_view layer, std::vector<Decision>& lone);

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_EXPERTS_H_
