// Elements, casts and arithmetic in OpenCL C, by the rules of docs/compute.md.

#ifndef TFMT_OPENCL_VALUE_CODE_H_
#define TFMT_OPENCL_VALUE_CODE_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "opencl/kernel_body.h"
#include "program/program.h"

namespace tfmt::opencl {

// An expression that gives a value of `dtype`. A narrow float is held in a float, and a bool or a
// 4-bit integer in a byte.
struct Code {
  std::string text;
  DType dtype;
  // If it is a narrow float from a cast, a float that rounds to it. Storing that rounds only once.
  std::string unrounded = {};
};

// The C type that holds a value, and the one that holds an element in memory.
std::string_view ValueType(DType dtype);
std::string_view ElementType(DType dtype);

// The functions that the code below calls.
std::string_view Prelude();

// From an element in memory, and to one.
Code Decoded(const std::string& element, DType dtype);
std::string Encoded(const Code& value);

// These may repeat their arguments, which should be names.
Code CastCode(const Code& value, DType dtype);
Code OperationCode(Op op, absl::Span<const Code> arguments, DType result);

// Adds the statements of `program` to `body`, and returns its result. `leaf` gives the code of an
// input or a number, from that value and its number.
Code ProgramCode(KernelBody& body, const Program& program,
                 absl::FunctionRef<Code(const Program::Value&, size_t)> leaf);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_VALUE_CODE_H_
