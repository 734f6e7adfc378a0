// Learning a format from the function that packs weights for a kernel. docs/learning.md says which
// layouts can be learned. Many threads may learn at once.

#ifndef TFMT_LEARN_H_
#define TFMT_LEARN_H_

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/format.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Gives the arrays that a kernel reads for a matrix of weights. Each counts as its bytes in
// row-major order, which are copied before the next call.
using Packer = std::function<absl::StatusOr<std::vector<Tensor>>(const Tensor& weights)>;

// What a packer takes: an encoding, or the dtype of plain row-major weights.
using PackerInput = std::variant<Format, DType>;

// Registers and returns the encoding whose planes have the bytes of the arrays that `pack` gives.
// It calls `pack` some hundred times on this thread, with matrices in `like` whose rows and columns
// are multiples of `multiple`. If no description writes the same bytes, nothing is registered, and
// the error is a kInvalidArgument that names the bytes that it could not explain.
//
//   absl::StatusOr<Format> panels = Learn("my_panels", PackPanels, *ParseFormat("q4_0"), {8, 32});
absl::StatusOr<Format> Learn(const std::string& name, const Packer& pack, const PackerInput& like,
                             DimSpan multiple);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_LEARN_H_
