// A tensor as a kernel sees it.

#ifndef TFMT_OPENCL_KERNEL_OPERAND_H_
#define TFMT_OPENCL_KERNEL_OPERAND_H_

#include <optional>
#include <string>
#include <vector>

#include "tfmt/opencl.h"

namespace tfmt::opencl {

// How a kernel finds the element at an offset.
struct Addressing {
  // In elements, and 0 for a plain buffer. A buffer that has them holds an image's rows with no
  // gaps.
  int64_t pitch = 0;
  int64_t row = 0;
  cl_channel_type channel = 0;  // 0 for a buffer.
  bool aligned = true;          // A buffer starts at a multiple of the size of any vector.
};

struct KernelOperand {
  bool is_image() const { return addressing.channel != 0; }
  // Appends all that a kernel may depend on.
  void AppendKey(std::string& key) const;

  DType dtype;
  IndexMap map;  // Of the destination's shape.
  Addressing addressing;
};

// Makes one axis of any two that step as one in every operand. `extents` is the shape with the
// padding that is to be written.
void MergeAxes(std::vector<KernelOperand>& operands, Dims& extents);

// The axis along which the lanes of pixels run, if the positions below `extents` are whole pixels.
std::optional<int> PixelAxis(const IndexMap& map, DimSpan extents);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_KERNEL_OPERAND_H_
