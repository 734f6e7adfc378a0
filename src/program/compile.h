// Turning an expression into a program.

#ifndef TFMT_PROGRAM_COMPILE_H_
#define TFMT_PROGRAM_COMPILE_H_

#include <optional>

#include "program/expr_node.h"
#include "program/program.h"

namespace tfmt {

// How values are stored. With scales they are quantized.
struct StoredType {
  static StoredType Of(const Tensor& tensor);

  DType dtype;
  std::optional<DType> scales = {};
  std::optional<DType> zero_points = {};
};

// The program's inputs are the parts of each of `tensors`, which are the TensorNodes of `root`, and
// then the result's scales and zero points. Of nodes that AreOneEncodedTensor, one is enough.
Program Compile(const ExprNode& root, absl::Span<const ExprNode* const> tensors,
                const StoredType& result);

}  // namespace tfmt

#endif  // TFMT_PROGRAM_COMPILE_H_
