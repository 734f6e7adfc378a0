// What transformers loads in each encoding. It loads GPTQ and AWQ through optimum and GPTQModel.

#ifndef TFMT_CONVERT_RUNTIMES_TRANSFORMERS_H_
#define TFMT_CONVERT_RUNTIMES_TRANSFORMERS_H_

#include "convert/runtimes/folder_model.h"

namespace tfmt {

// These are as the methods of Runtime, for any encoding but mlx.
std::optional<std::string> TransformersObjectionToEncoding(const FolderModel& model,
                                                           Format encoding);
std::optional<Objection> TransformersObjectionTo(const FolderModel& model, const Candidate& tensor,
                                                 Format encoding);

// Gives the tensors of a few models the form that transformers expects with the output's encoding.
absl::Status ArrangeForTransformers(const FolderModel& model, std::vector<Decision>& decisions);

// Refuses a mix of formats that the rules have made, and that transformers cannot load.
absl::Status CheckMixForTransformers(const FolderModel& model,
                                     const std::vector<Decision>& decisions,
                                     const AllowedLosses& allow);

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_TRANSFORMERS_H_
