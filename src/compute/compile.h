// Turning an expression into a program.

#ifndef TFMT_COMPUTE_COMPILE_H_
#define TFMT_COMPUTE_COMPILE_H_

#include <vector>

#include "compute/expr_node.h"
#include "compute/program.h"

namespace tfmt {

// The tensors that make up `tensor`: itself, then its scales and its zero points if it has them.
absl::InlinedVector<const Tensor*, 3> PartsOf(const Tensor& tensor);

// Appends the layouts of the parts of `tensor`, from part `first` on, each broadcast to `shape`.
absl::Status AppendOperands(const Tensor& tensor, size_t first, DimSpan shape,
                            std::vector<Layout>& operands);

// The program's inputs are the parts of each of `tensors`, which are TensorNodes(expression), and
// then the scales and zero points of `out`.
Program Compile(const Expr& expression, absl::Span<const ExprNode* const> tensors,
                const Tensor& out);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_COMPILE_H_
