#include "program/program.h"

namespace tfmt {

Program Program::Casting(DType from, DType to) {
  Program program;
  program.SetResult(program.AddCast(program.AddInput(from), to));
  return program;
}

int Program::Add(Value value) {
  values_.push_back(std::move(value));
  return static_cast<int>(values_.size()) - 1;
}

int Program::AddInput(DType dtype) {
  return Add({.kind = Kind::kInput, .dtype = dtype, .input = inputs_++});
}

int Program::AddNumber(const Literal& literal, DType dtype) {
  return Add({.kind = Kind::kNumber, .dtype = dtype, .literal = literal});
}

int Program::AddCast(int value, DType dtype) {
  return values_[value].dtype == dtype ? value : Add({Kind::kCast, dtype, {value}});
}

int Program::AddOperation(Op op, std::string_view name, absl::Span<const int> arguments,
                          DType result) {
  return Add({.kind = Kind::kOperation,
              .dtype = result,
              .arguments = {arguments.begin(), arguments.end()},
              .op = op,
              .name = name});
}

}  // namespace tfmt
