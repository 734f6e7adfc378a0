// What a tensor of a model's folder is for, as far as its name and its shape tell. Runtimes load
// only some roles in a quantized form.

#ifndef TFMT_IO_FOREIGN_FOLDER_ROLES_H_
#define TFMT_IO_FOREIGN_FOLDER_ROLES_H_

#include <optional>
#include <string_view>

#include "tfmt/layout.h"

namespace tfmt {

enum class Role {
  kLinear,       // Any matrix named *.weight that has no other role.
  kExpert,       // One matrix of one expert, such as mlp.experts.3.up_proj.weight.
  kExpertStack,  // That matrix of all experts, in three axes.
  kRouter,       // It chooses the experts.
  kEmbedding,    // A table of tokens, positions or the like.
  kOutput,       // The layer that gives the logits.
  kOther,        // Vectors, norms, convolutions, adapters, and parameters with other names.
};

Role RoleOf(std::string_view name, DimSpan shape);

// "model.layers.0.mlp.up_proj" for "model.layers.0.mlp.up_proj.weight". Other names stay whole.
std::string_view ModuleNameOf(std::string_view name);
// "up_proj" for that module.
std::string_view LastWordOf(std::string_view module);
// "model.layers" for that module: the list of numbered blocks that it is in. It is empty for a
// module outside all blocks.
std::string_view BlockListOf(std::string_view module);

// The parts of "model.layers.0.mlp.experts.3.up_proj".
struct ExpertName {
  std::string_view owner;  // "model.layers.0.mlp"
  int64_t number;          // 3
  std::string_view layer;  // "up_proj"
};
std::optional<ExpertName> ParseExpertName(std::string_view module);

// A side tower is the part of a multimodal model that takes images or sound. Its modules have one
// of these words in their names, both in the file and after transformers has renamed them.
inline constexpr std::string_view kSideTowerWords[] = {"vision", "visual", "image", "video",
                                                       "audio"};
bool IsInSideTower(std::string_view name);

// The last words of output layers. A tied one is a module of the model, but has no tensor.
inline constexpr std::string_view kOutputLayerWords[] = {
    "lm_head",         "embed_out",         "decoder", "proj_out", "output_projection",
    "vocab_projector", "generator_lm_head", "lm_loss", "unembed"};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_ROLES_H_
