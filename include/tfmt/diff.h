// Comparing two files by value, whatever their types and layouts. Safe to call from many threads.

#ifndef TFMT_DIFF_H_
#define TFMT_DIFF_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tfmt/convert.h"

#pragma GCC visibility push(default)
namespace tfmt {

// How the values of two tensors of one shape differ. NaN equals NaN. Where only one side is NaN or
// infinite, the error is infinite.
struct ValueDifference {
  using Number = std::variant<double, int64_t, uint64_t>;

  double max_error = 0;
  // The root of the sum of squared errors, over the root of the sum of A's squared values.
  double relative_rms = 0;
  Dims index = {};  // The first element that has the largest error.
  Number a = {};    // Its two values.
  Number b = {};
  // With an importance matrix: about how much the change adds to the model's KL divergence.
  std::optional<double> estimated_loss = {};
};

struct Difference {
  std::string name;
  // "only_in_a", "only_in_b", "shape", "structure", "values", or "dtype" if only that differs.
  // For a key it is "metadata" or "config", and `name` is the key.
  std::string reason;
  std::string text;  // For people to read.
  std::optional<ValueDifference> values = {};
};

struct DiffOptions {
  // With a tolerance, tensors whose relative_rms is at most that count as equal, whatever their
  // dtypes.
  std::optional<double> tolerance = {};
  ProgressCallback progress = {};
  // As in Rules, and applied to A. Give those of the conversion that made B.
  std::vector<Rule> renames = {};
  std::vector<std::string> only = {};
  std::vector<std::string> exclude = {};
  bool tensors_only = false;  // Leaves out the keys of the metadata and of folders' configs.
  std::optional<std::string> imatrix = {};  // As in Rules. It ranks the tensors by what they lose.
};

// Both lists are in the order of the files. With an importance matrix, the worst tensors come
// first.
struct DiffReport {
  std::vector<Difference> differences = {};  // The files are equal if this is empty.
  std::vector<Difference> tolerated = {};
  bool metadata_equal = true;  // Whether both have the same keys with the same texts.
  int64_t equal_count = 0;     // The tensors that are in neither list.
};

// Compares every variant of every tensor, and reports the worst pair of each. A is the reference.
// It also compares the keys that both have, but for those that a conversion updates itself.
absl::StatusOr<DiffReport> Diff(const Archive& a, const Archive& b,
                                const DiffOptions& options = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_DIFF_H_
