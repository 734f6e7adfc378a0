// Converting whole files by rules. The command line and Python call these functions, so all three
// give the same files, warnings and errors. docs/converting.md describes the rules. Safe to call
// from many threads.

#ifndef TFMT_CONVERT_H_
#define TFMT_CONVERT_H_

#include <cstdint>
#include <functional>
#include <memory>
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
  // The new name. Each '*' in it repeats what the glob's matched.
  std::vector<Rule> renames = {};
  // If there are any, a tensor must match one of these globs.
  std::vector<std::string> only = {};
  // A tensor that matches one of these is left out.
  std::vector<std::string> exclude = {};
  // Lets a tensor go from one encoding to another with other values, if no exact conversion exists.
  bool requantize = false;
};

// Counts bytes of the input.
struct Progress {
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

// Is called on the calling thread: at the start, many times a second, and at the end, before any
// file is replaced. If it returns an error, the work stops with that error and no file changes.
using ProgressCallback = std::function<absl::Status(const Progress&)>;

struct ConvertOptions {
  // By default that of the input. A value that is the text of the input's keeps its type.
  std::optional<Metadata> metadata = {};
  // Allows an output other than .tfmt to lose axis names, compute dtypes, and the structure of
  // sequences and sets.
  bool drop_attributes = false;
  std::optional<int64_t> shard_size = {};  // As for ArchiveWriter::Create.
  ProgressCallback progress = {};
  std::optional<TypedMetadata> typed_metadata = {};  // In place of `metadata`.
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

// An archive as rules would convert it, for loading. Each tensor is converted when it is asked for.
// Since nothing is overwritten, it is more lenient than Convert: a bare rule may suit no tensor,
// and a cast that loses a tensor's scales only warns. Copies share it, and many threads may read
// it.
class ConvertedArchive {
 public:
  static absl::StatusOr<ConvertedArchive> Create(const Archive& input, const Rules& rules);

  // The new names of the selected tensors, in the order of the file.
  const std::vector<std::string>& names() const;
  // The name that a tensor has in the input, or nothing if `name` is not among names().
  std::optional<std::string> InputName(std::string_view name) const;

  // These append to `warnings`. All results of Get for one name share their memory, and what is
  // written to them stays.
  absl::StatusOr<Tensor> Get(std::string_view name, Warnings& warnings) const;
  // Reads as little as the rules allow. The slice has the dtype that Get would give, in any format.
  absl::StatusOr<Tensor> GetSlice(std::string_view name, absl::Span<const AxisSlice> slices,
                                  Warnings& warnings) const;

  // Writes the tensors as Get would give them, like Convert for tensors in memory.
  absl::StatusOr<Warnings> Save(const std::string& output,
                                const ConvertOptions& options = {}) const;

 private:
  struct [[gnu::visibility("hidden")]] Impl;
  explicit ConvertedArchive(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

// What a plain cast of `source` to `dtype` would destroy: fractions that become whole numbers,
// values outside the dtype's range, integers that change, or most values becoming 0. Ordinary
// rounding of floats gives no warning.
absl::StatusOr<Warnings> CastWarnings(const Tensor& source, DType dtype);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_CONVERT_H_
