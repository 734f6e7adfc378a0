// Naming some of a model's layers in a config.
//
// Runtimes compare a config's names with those of the modules that they have loaded, and
// transformers renames modules while it loads. LLaVA's
// "language_model.model.layers.0.mlp.up_proj" becomes "model.language_model.layers.0.mlp.up_proj".
// The end of a name changes least, so a layer is named by the shortest end that tells it from the
// layers that are not meant. If all layers called up_proj are meant, that is "up_proj".

#ifndef TFMT_IO_FOREIGN_FOLDER_MODULE_PATTERNS_H_
#define TFMT_IO_FOREIGN_FOLDER_MODULE_PATTERNS_H_

#include <string>
#include <string_view>
#include <vector>

namespace tfmt {

using Modules = std::vector<std::string_view>;

// Python's regular expressions that together match all of `meant` and none of `others`.
std::vector<std::string> PatternsFor(const Modules& meant, const Modules& others);

// Ends of the names in `meant`, with which no name in `others` ends. Each has at least the part
// after the number of its block.
std::vector<std::string> EndsFor(const Modules& meant, const Modules& others);

// A regular expression that matches just this text.
std::string EscapeForPattern(std::string_view text);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_MODULE_PATTERNS_H_
