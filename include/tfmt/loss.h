// What a save or a load can lose. Each loss is an error, unless the caller allows its kind.

#ifndef TFMT_LOSS_H_
#define TFMT_LOSS_H_

#include <set>
#include <string_view>

#include "absl/status/statusor.h"
#include "tfmt/abseil.h"

#pragma GCC visibility push(default)
namespace tfmt {

enum class Loss {
  kOverwrite,   // The output replaces another model, or the only copy of its own input.
  kValues,      // A cast or a scale destroys values, beyond ordinary rounding.
  kAttributes,  // Axis names, compute dtypes, lengths, members or carried fields are dropped.
  kMetadata,    // The output has no place for the metadata.
  kUnloadable,  // The runtime that the output is for cannot load it.
};

using AllowedLosses = std::set<Loss>;

// The name that --allow takes, such as "overwrite".
std::string_view LossName(Loss loss);
absl::StatusOr<Loss> ParseLoss(std::string_view name);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_LOSS_H_
