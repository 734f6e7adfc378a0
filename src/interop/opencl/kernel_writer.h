// An expression over layouts as the source of a kernel.

#ifndef TFMT_INTEROP_OPENCL_KERNEL_WRITER_H_
#define TFMT_INTEROP_OPENCL_KERNEL_WRITER_H_

#include <vector>

#include "compute/expr/expr_node.h"
#include "interop/opencl/index_code.h"
#include "interop/opencl/memory.h"

namespace tfmt::opencl {

struct KernelOperand {
  const ExprNode* node;  // Null for the destination.
  DType dtype;
  IndexMap map;  // Of the destination's shape.
  Addressing addressing;
};

struct KernelSource {
  std::string text;
  // Its last arguments, after the operands. So other numbers need no other kernel.
  std::vector<Argument> numbers;
  bool needs_doubles = false;
};

// The destination is the first of `operands`. If it is an image, the walk has whole pixels.
KernelSource WriteKernel(const ExprNode& root, const Walk& walk,
                         absl::Span<const KernelOperand> operands);

}  // namespace tfmt::opencl

#endif  // TFMT_INTEROP_OPENCL_KERNEL_WRITER_H_
