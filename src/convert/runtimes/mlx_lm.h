// What mlx-lm loads. It refuses a folder that has an array too many or too few.
//
// It takes the names of transformers, and adapts them with code for each architecture. Where that
// code overlooks scales, a quantized layer needs the name and shape that it would end up with.

#ifndef TFMT_CONVERT_RUNTIMES_MLX_LM_H_
#define TFMT_CONVERT_RUNTIMES_MLX_LM_H_

#include "convert/runtimes/folder_model.h"

namespace tfmt {

// These are as Runtime::ObjectionToEncoding and Runtime::ObjectionTo, for the encoding mlx.
std::optional<std::string> MlxObjectionToModel(const FolderModel& model);
std::optional<Objection> MlxObjectionTo(const FolderModel& model, const Candidate& tensor,
                                        Format encoding);

// For an output with layers in mlx.
absl::Status ArrangeForMlx(const FolderModel& model, std::vector<Decision>& decisions,
                           const AllowedLosses& allow);

// The reverse, for an input with such layers and an output with none.
absl::Status ArrangeFromMlx(const FolderModel& model, std::vector<Decision>& decisions);

}  // namespace tfmt

#endif  // TFMT_CONVERT_RUNTIMES_MLX_LM_H_
