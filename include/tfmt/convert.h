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
};

// Counts bytes of the input.
struct Progress {
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

// It is called on the calling thread at the start, many times a second, and at the end, before any
// file is replaced. If it returns an error, the work stops with that error and no file changes.
using ProgressCallback = std::function<absl::Status(const Progress&)>;

struct ConvertOptions {
  // The output's metadata. By default it is the input's. A value whose text is the same as in the
  // input keeps its type.
  std::optional<Metadata> metadata = {};
  // Allows an output other than .tfmt to lose axis names, compute dtypes, and the structure of
  // sequences and sets.
  bool drop_attributes = false;
  std::optional<int64_t> shard_size = {};  // As for ArchiveWriter::Create.
  ProgressCallback progress = {};
  std::optional<TypedMetadata> typed_metadata = {};  // In place of `metadata`.
  AllowedLosses allow = {};
};

// Sentences for the user, about values that were lost or results that are likely unintended.
using Warnings = std::vector<std::string>;

// Writes `input` to `output`, whose extension gives its type, one tensor at a time and atomically.
// If `output` is the input's own file and something would be lost, that file is kept beside it, and
// a warning gives its name.
//
//   absl::StatusOr<Warnings> warnings =
//       Convert(*Archive::Open("model.safetensors"), "model.tfmt",
//               {.dtypes = {Rule::Parse("s8(axis=0)"), Rule::Parse("embed.*=keep")}});
absl::StatusOr<Warnings> Convert(const Archive& input, const std::string& output,
                                 const Rules& rules = {}, const ConvertOptions& options = {});

// The same for tensors in memory. Like Save, it takes any extension, and drops the attributes that
// the type of file cannot hold.
absl::StatusOr<Warnings> Convert(const NamedTensors& input, const std::string& output,
                                 const Rules& rules = {}, const ConvertOptions& options = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_CONVERT_H_
