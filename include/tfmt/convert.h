// Converting whole files by rules. The command line and Python call these functions, so all three
// give the same files, warnings and errors. docs/converting.md describes the rules. Safe to call
// from many threads.

#ifndef TFMT_CONVERT_H_
#define TFMT_CONVERT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/archive.h"

#pragma GCC visibility push(default)
namespace tfmt {

// What to do with the tensors whose names match `glob`. A rule without a glob is called bare, and
// applies to the tensors that its value suits.
struct Rule {
  // Reads "GLOB=VALUE" or a bare "VALUE".
  static Rule Parse(std::string_view text);

  std::optional<std::string> glob;
  std::string value;
};

// All globs match the names in the input. For each tensor, the last glob that matches wins. If none
// does, the last bare rule that suits it wins.
struct Rules {
  // A format, or "keep".
  std::vector<Rule> formats = {};
  // A dtype such as "bf16", a quantization such as "s8(axis=0)", or "keep".
  std::vector<Rule> dtypes = {};
  // A further format to store. Every rule that applies adds one.
  std::vector<Rule> variants = {};
  // The new name. Each '*' in it stands for what the same '*' of the glob matched.
  std::vector<Rule> renames = {};
  // If there are any, a tensor must match one of these globs.
  std::vector<std::string> only = {};
  // A tensor that matches one of these is left out.
  std::vector<std::string> exclude = {};
  // Allows values to change if the new encoding cannot hold them exactly.
  bool requantize = false;
  // The path of an importance matrix from llama.cpp. It weighs each column's error in every tensor
  // that is quantized to an encoding.
  std::optional<std::string> imatrix = {};
  // One of llama.cpp's presets, such as "Q4_K_M", or the path of a GGUF file. Each tensor gets the
  // type that it has there, unless a rule with a glob matches it.
  std::optional<std::string> mix = {};
  // In place of a mix: the most bytes that the output may have. Each weight gets one of ggml's
  // types, so that the estimated loss is least.
  std::optional<int64_t> size = {};
};

// Counts bytes of the input.
struct Progress {
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

// It is called on the calling thread at the start, many times a second, and at the end, before any
// file is replaced. If it returns an error, the work stops with that error and no output changes.
using ProgressCallback = std::function<absl::Status(const Progress&)>;

// A new value for one key of the metadata.
struct MetadataEdit {
  // Reads "KEY=VALUE", "KEY:TYPE=VALUE" or "KEY=@FILE". A value that starts with "@@" loses one
  // '@'.
  static absl::StatusOr<MetadataEdit> Parse(std::string_view text);

  std::string key;
  std::string value;  // An array is written as JSON.
  // Such as "u32" or "text[]". Without one, an existing key keeps its type.
  std::string type = {};
};

struct ConvertOptions {
  // The output's metadata. By default it is the input's. A key that the input has keeps its type.
  std::optional<Metadata> metadata = {};
  // The same as allowing Loss::kAttributes.
  bool drop_attributes = false;
  std::optional<int64_t> shard_size = {};  // As for ArchiveWriter::Create.
  ProgressCallback progress = {};
  std::optional<TypedMetadata> typed_metadata = {};  // In place of `metadata`.
  AllowedLosses allow = {};
  // Edits of the metadata. The keys in `unset` are removed first.
  std::vector<MetadataEdit> set = {};
  std::vector<std::string> unset = {};
};

// Sentences for the user, about tensors that the rules skipped and results that are likely
// unintended.
using Warnings = std::vector<std::string>;

// Writes `input` to `output`, whose extension gives its type, atomically and on several threads.
// A loss that `options` does not allow is an error, and then no file changes. If a large conversion
// is stopped, the same call goes on from the parts that it left; see docs/large-models.md.
//
//   absl::StatusOr<Warnings> warnings =
//       Convert(*Archive::Open("model.safetensors"), "model.tfmt",
//               {.dtypes = {Rule::Parse("s8(axis=0)"), Rule::Parse("embed.*=keep")}});
absl::StatusOr<Warnings> Convert(const Archive& input, const std::string& output,
                                 const Rules& rules = {}, const ConvertOptions& options = {});

// The same for tensors in memory. Like Save, it takes any extension.
absl::StatusOr<Warnings> Convert(const NamedTensors& input, const std::string& output,
                                 const Rules& rules = {}, const ConvertOptions& options = {});

// What a conversion would do.
struct ConversionPlan {
  struct Tensor {
    std::string name;
    std::string source;  // Its name in the input.
    std::string dtype;   // Or the name of a dtype that tfmt lacks.
    Dims shape;
    Format format;       // Of the first variant.
    int64_t size_bytes;  // With its scales and its other variants.
    std::string reason;  // The rule that chose its form, or why it does not follow one.
  };
  struct LeftOut {
    std::string name;
    std::string reason;
  };

  std::vector<Tensor> tensors = {};
  std::vector<LeftOut> left_out = {};
  int64_t total_bytes = 0;  // Of all files that would be written.
  Warnings notes = {};
};

// A dry run. It writes nothing, reads only the values that a size or an importance needs, and
// refuses all that Convert refuses but for the losses that depend on values.
absl::StatusOr<ConversionPlan> PlanConversion(const Archive& input, const std::string& output,
                                              const Rules& rules = {},
                                              const ConvertOptions& options = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_CONVERT_H_
