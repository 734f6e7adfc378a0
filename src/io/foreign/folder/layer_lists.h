// The lists by which a config tells a folder's plain layers from its quantized ones.

#ifndef TFMT_IO_FOREIGN_FOLDER_LAYER_LISTS_H_
#define TFMT_IO_FOREIGN_FOLDER_LAYER_LISTS_H_

#include <functional>
#include <string>
#include <vector>

#include "io/foreign/folder/module_patterns.h"
#include "io/foreign/folder/output_layers.h"

namespace tfmt {

using OutputLayers = std::vector<OutputLayer>;
using Texts = std::vector<std::string>;

// Matches the module that holds a block's experts, and all modules in it.
inline constexpr char kAllExperts[] = R"((.*\.)?experts(\..*)?$)";

template <typename Predicate>
Modules ModulesWhere(const OutputLayers& layers, Predicate is_meant) {
  Modules modules;
  for (const OutputLayer& layer : layers) {
    if (is_meant(layer)) modules.push_back(layer.module);
  }
  return modules;
}

// Patterns for the layers that `is_meant` picks. Each starts with `lead`.
template <typename Predicate>
Texts PatternsWhere(const OutputLayers& layers, Predicate is_meant, std::string_view lead) {
  Texts patterns =
      PatternsFor(ModulesWhere(layers, is_meant), ModulesWhere(layers, std::not_fn(is_meant)));
  for (std::string& pattern : patterns) pattern.insert(0, lead);
  return patterns;
}

bool IsExpertLayer(const OutputLayer& layer);
// It is false if there are no experts.
bool AreAllExpertsPlain(const OutputLayers& layers);

// The names of the plain layers, for the runtimes that compare them with the file's. Experts have a
// pattern instead, if they are all plain.
Texts PlainNames(const OutputLayers& layers);

// Those names, and patterns for every module that a runtime would otherwise take for quantized.
// Each pattern starts with `lead`.
Texts PlainNamesAndPatterns(OutputLayers layers, std::string_view lead);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_LAYER_LISTS_H_
