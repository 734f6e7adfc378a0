#include "program/formula.h"

#include <bit>

#include "encoding/terms.h"

namespace tfmt {
namespace {

int AddFloat(Program& program, double number) {
  return program.AddNumber({DType::kF64, DType::kF32, std::bit_cast<uint64_t>(number)},
                           DType::kF32);
}

int AddField(Program& program, const Encoding::Field& field) {
  if (IsFloat(field.dtype)) return program.AddCast(program.AddInput(field.dtype), DType::kF32);
  const int held = program.AddInput(field.bits <= 8 ? DType::kU8 : DType::kU16);
  const int number = program.AddCast(held, DType::kF32);
  if (BiasOf(field) == 0) return number;
  const int bias = AddFloat(program, BiasOf(field));
  return program.AddOperation(Op::kSubtract, "subtract", {number, bias}, DType::kF32);
}

}  // namespace

TermProgram CompileTerm(const Encoding& encoding, Nodes nodes) {
  using enum Encoding::Instruction;
  TermProgram term;
  Program& program = term.program;
  std::vector<int> stack;
  const auto apply = [&](Op op, std::string_view name, size_t count) {
    const int result =
        program.AddOperation(op, name, absl::MakeConstSpan(stack).last(count), DType::kF32);
    stack.resize(stack.size() - count);
    stack.push_back(result);
  };
  for (const Encoding::Node& node : nodes) {
    if (node.reads_field()) term.inputs.push_back(node);
    if (node.op == kNumber) stack.push_back(AddFloat(program, node.number));
    if (node.op == kField) stack.push_back(AddField(program, encoding.fields[node.field]));
    if (node.op == kLookUp) stack.push_back(program.AddInput(DType::kF32));
    if (node.op == kNegate) apply(Op::kNegate, "negate", 1);
    if (node.op == kAdd) apply(Op::kAdd, "add", 2);
    if (node.op == kSubtract) apply(Op::kSubtract, "subtract", 2);
    if (node.op == kMultiply) apply(Op::kMultiply, "multiply", 2);
  }
  program.SetResult(stack.back());
  return term;
}

}  // namespace tfmt
