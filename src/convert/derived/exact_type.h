// Choosing the type of ggml's in which moved weights keep their values.

#ifndef TFMT_CONVERT_DERIVED_EXACT_TYPE_H_
#define TFMT_CONVERT_DERIVED_EXACT_TYPE_H_

#include <optional>
#include <string>

#include "convert/derived/moves.h"
#include "tfmt/archive.h"

namespace tfmt {

struct ExactType {
  std::optional<Layout> layout = {};
  std::string why_none = {};  // It follows "because", and reads well for many tensors.
};

// The layout of the tensor of `shape` that `moves` make from the quantized tensors of `input`. It
// has their type if they share one of ggml's, and otherwise the smallest that holds all their
// values. Finding that reads them.
absl::StatusOr<ExactType> FindExactType(const Archive& input, DimSpan shape,
                                        absl::Span<const ValueMove> moves);

}  // namespace tfmt

#endif  // TFMT_CONVERT_DERIVED_EXACT_TYPE_H_
