// A model under other names and in another order of values, as an ordinary input of a conversion.
//
// llama.cpp's converter turns a model's folder into a GGUF file, mostly by moving values. The
// Python package traces it, and describes the result, or the way back, as a Derivation. Derive
// makes an archive of that, so all rules, checks and writers apply. A tensor that only changes its
// name or shape stays where it lies in the input's files. Any other is put together when it is
// read.

#ifndef TFMT_CONVERT_DERIVED_DERIVED_ARCHIVE_H_
#define TFMT_CONVERT_DERIVED_DERIVED_ARCHIVE_H_

#include <string>
#include <vector>

#include "convert/derived/moves.h"
#include "tfmt/archive.h"

namespace tfmt {

struct DerivedTensor {
  std::string name;
  // With no dtype, a tensor from quantized sources keeps their codes, and one from plain sources
  // has the dtype of the first.
  std::optional<DType> dtype;
  Dims shape;
  std::vector<ValueMove> moves;
};

struct Derivation {
  std::vector<DerivedTensor> tensors;
  // Arrays that were computed. A move's source is one of these if the input lacks that name. A
  // derived GGUF file also takes its metadata from here.
  Archive computed;
  // If not empty, the result is a model's folder with the config and the small files of this one.
  std::string folder = {};
  // Whether it is an error if quantized weights fit none of ggml's types. Otherwise they are
  // offered in an encoding that no output but a .tfmt file holds, so a rule must change them.
  bool needs_exact_types = false;
  std::vector<std::string> notes = {};
};

absl::StatusOr<Archive> Derive(const Archive& input, const Derivation& derivation);

// The two conversions that need llama.cpp's converter.
enum class Way { kNeither, kToGguf, kToFolder };
absl::StatusOr<Way> WayOf(const Archive& input, const std::string& output);

// The config of a folder that need not have weights, with no description of a quantization.
absl::StatusOr<std::string> PlainConfigOf(const std::string& folder);

}  // namespace tfmt

#endif  // TFMT_CONVERT_DERIVED_DERIVED_ARCHIVE_H_
