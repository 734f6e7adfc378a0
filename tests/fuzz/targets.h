// What the fuzzers do with an input, for each of our parsers.

#ifndef TFMT_TESTS_FUZZ_TARGETS_H_
#define TFMT_TESTS_FUZZ_TARGETS_H_

#include <string>
#include <string_view>
#include <vector>

namespace tfmt {

inline constexpr std::string_view kParsers[] = {"archive",     "format", "description",
                                                "safetensors", "npy",    "gguf"};

// Returns whether the input was accepted. Aborts if what was accepted is inconsistent.
bool Fuzz(std::string_view parser, std::string_view input);

// Inputs that the parser accepts.
std::vector<std::string> Seeds(std::string_view parser);

}  // namespace tfmt

#endif  // TFMT_TESTS_FUZZ_TARGETS_H_
