// Turning a term of an encoding's formula into a program, as compile.h does with an expression.
//
// The scale of q3_k is `d * (s - 32)`. Its program has two inputs, the f16 `d` and the u8 `s`. The
// CPU runs it once for each group of values, and a device's kernel holds it as code.
#ifndef TFMT_PROGRAM_FORMULA_H_
#define TFMT_PROGRAM_FORMULA_H_

#include <vector>

#include "encoding/encoding.h"
#include "program/program.h"

namespace tfmt {

// An expression of fields, in postfix order.
using Nodes = absl::Span<const Encoding::Node>;

struct TermProgram {
  Program program;  // Its result is f32.
  // What each input is. A table's entry is an f32, and an integer is unsigned, with BiasOf added.
  std::vector<Encoding::Node> inputs;
};

TermProgram CompileTerm(const Encoding& encoding, Nodes nodes);

}  // namespace tfmt

#endif  // TFMT_PROGRAM_FORMULA_H_
