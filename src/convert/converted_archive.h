// Converting tensors while they are loaded, for the Python bindings.

#ifndef TFMT_CONVERT_CONVERTED_ARCHIVE_H_
#define TFMT_CONVERT_CONVERTED_ARCHIVE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tfmt/convert.h"

namespace tfmt {

// An archive as rules would convert it, for loading. Each tensor is converted when it is asked for.
// It may lose what the input's OpenOptions allow. Copies share it, and many threads may read it.
class ConvertedArchive {
 public:
  static absl::StatusOr<ConvertedArchive> Create(const Archive& input, const Rules& rules);

  // The new names of the selected tensors, in the order of the file.
  const std::vector<std::string>& names() const;
  // The name that a tensor has in the input, or nothing if `name` is not among names().
  std::optional<std::string> InputName(std::string_view name) const;

  // What tfmt chose for the user, against the rules.
  const Warnings& notes() const;

  // All results of Get for one name share their memory, and what is written to them stays.
  absl::StatusOr<Tensor> Get(std::string_view name) const;
  // Reads as little as the rules allow. The slice has the dtype that Get would give, in any format.
  absl::StatusOr<Tensor> GetSlice(std::string_view name, absl::Span<const AxisSlice> slices) const;

  // Converts the tensors that Get would give, by further rules. Like Save, it takes any extension.
  absl::StatusOr<Warnings> Save(const std::string& output, const Rules& rules,
                                const ConvertOptions& options) const;

 private:
  struct Impl;
  explicit ConvertedArchive(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

// Whether the tensor lies in a mapped file, whichever library mapped it.
bool IsMappedFromFile(const Tensor& tensor);

// What a plain cast of `source` to `dtype` would destroy: fractions that become whole numbers,
// values outside the dtype's range, integers that change, or most values becoming 0. Ordinary
// rounding of floats gives no warning.
absl::StatusOr<Warnings> CastWarnings(const Tensor& source, DType dtype);

}  // namespace tfmt

#endif  // TFMT_CONVERT_CONVERTED_ARCHIVE_H_
