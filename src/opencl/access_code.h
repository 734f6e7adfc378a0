// Loads and stores for all lanes of a work-item at once, so that neighbours become vectors.

#ifndef TFMT_OPENCL_ACCESS_CODE_H_
#define TFMT_OPENCL_ACCESS_CODE_H_

#include "opencl/index_code.h"
#include "opencl/kernel_operand.h"
#include "opencl/value_code.h"

namespace tfmt::opencl {

using LaneOffsets = std::vector<Index>;  // One for each lane.

// An array of `type` in a kernel. Lanes whose offsets follow each other share one access.
struct ArrayCode {
  std::vector<std::string> Load(KernelBody& body, const LaneOffsets& offsets) const;
  void Store(KernelBody& body, const LaneOffsets& offsets,
             const std::vector<std::string>& values) const;

  std::string name;
  std::string_view space;
  std::string_view type;
  bool aligned;  // It starts at a multiple of the size of any vector.
};

// The parameter `name`, through which a kernel reads `operand`, or writes it.
void DeclareInput(KernelBody& body, const KernelOperand& operand, const std::string& name);
void DeclareDestination(KernelBody& body, const KernelOperand& operand, const std::string& name);

// The values at `offsets`. The operand is not encoded.
std::vector<Code> ReadElements(KernelBody& body, const KernelOperand& operand,
                               const std::string& name, const LaneOffsets& offsets);

// Writes `values`, which come from ToStored. An image takes whole pixels, in order.
void WriteElements(KernelBody& body, const KernelOperand& operand, const std::string& name,
                   const LaneOffsets& offsets, const std::vector<std::string>& values);

// What WriteElements takes for `value`, and its C type.
std::string ToStored(const KernelOperand& operand, const Code& value);
std::string_view StoredTypeOf(const KernelOperand& operand);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_ACCESS_CODE_H_
