#include "compute/program.h"

#include <algorithm>
#include <cstring>

#include "compute/tile_buffer.h"

namespace tfmt {

void Program::BindSlots(uint8_t** slots, uint8_t* scratch) const {
  slots += 1 + inputs;
  for (int i = 0; i < constant_count(); ++i) {
    *slots++ = const_cast<uint8_t*>(constants.data()) + i * kChunkBytes;
  }
  for (int i = 0; i < temporaries; ++i) *slots++ = scratch + i * kChunkBytes;
}

bool Program::KeepsZero(int64_t result_bytes) const {
  std::vector<uint8_t> memory((2 + temporaries) * kChunkBytes);
  uint8_t* result = &memory[kChunkBytes];
  std::vector<uint8_t*> slots(slot_count(), memory.data());
  slots[0] = result;
  BindSlots(slots.data(), result + kChunkBytes);
  Run(slots.data(), kStepGrain);
  return std::count(result, result + result_bytes, 0) == result_bytes;
}

ProgramBuilder::Value ProgramBuilder::NewValue(Role role, int index, DType dtype) {
  program_.chunk = std::min(program_.chunk, kChunkBytes / BufferBytes(BitWidth(dtype)));
  nodes_.push_back({role, index});
  return {static_cast<int>(nodes_.size()) - 1, dtype};
}

ProgramBuilder::Value ProgramBuilder::Input(DType dtype) {
  return NewValue(Role::kInput, program_.inputs++, dtype);
}

ProgramBuilder::Value ProgramBuilder::Constant(DType dtype, const void* element) {
  const int index = program_.constant_count();
  program_.constants.resize((index + 1) * kChunkBytes);
  uint8_t* chunk = &program_.constants[index * kChunkBytes];
  const int64_t bytes = BufferBytes(BitWidth(dtype));
  std::memcpy(chunk, element, bytes);
  for (int64_t done = bytes; done < kChunkBytes; done *= 2) std::memcpy(chunk + done, chunk, done);
  return NewValue(Role::kConstant, index, dtype);
}

ProgramBuilder::Value ProgramBuilder::Apply(StepKernel kernel, std::string_view name,
                                            absl::Span<const Value> in, DType result) {
  const Value out = NewValue(Role::kTemporary, -1, result);
  Program::Step step = {kernel, name, {}, out.id};
  for (size_t i = 0; i < step.in.size(); ++i) step.in[i] = in[std::min(i, in.size() - 1)].id;
  program_.steps.push_back(step);
  return out;
}

ProgramBuilder::Value ProgramBuilder::Cast(Value value, DType dtype) {
  if (value.dtype == dtype) return value;
  if (CastKernel(value.dtype, dtype) == nullptr) {
    value = Apply(CastToF32Kernel(value.dtype), "cast", {value}, DType::kF32);
  }
  return Apply(CastKernel(value.dtype, dtype), "cast", {value}, dtype);
}

Program ProgramBuilder::Finish(Value result) && {
  std::vector<Program::Step>& steps = program_.steps;
  if (steps.empty()) return std::move(program_);
  std::vector<size_t> last_use(nodes_.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const int id : steps[i].in) last_use[id] = i;
  }
  const int first_slot[] = {1, 1 + program_.inputs,
                            1 + program_.inputs + program_.constant_count()};
  const auto slot = [&](int id) {
    return id == result.id ? 0 : first_slot[static_cast<int>(nodes_[id].role)] + nodes_[id].index;
  };
  // A temporary's memory is used again once its last reader has run.
  std::vector<int> spare;
  for (size_t i = 0; i < steps.size(); ++i) {
    Program::Step& step = steps[i];
    if (step.out != result.id) {
      if (spare.empty()) spare.push_back(program_.temporaries++);
      nodes_[step.out].index = spare.back();
      spare.pop_back();
    }
    for (int& id : step.in) {
      if (nodes_[id].role == Role::kTemporary && last_use[id] == i) {
        spare.push_back(nodes_[id].index);
        last_use[id] = steps.size();
      }
      id = slot(id);
    }
    step.out = slot(step.out);
  }
  return std::move(program_);
}

void CastElement(const void* element, DType from, void* result, DType to) {
  uint8_t lanes[2][kStepGrain * sizeof(double)] = {};
  std::memcpy(lanes[0], element, BufferBytes(BitWidth(from)));
  int current = 0;
  const auto apply = [&](StepKernel kernel) {
    kernel(lanes[current], nullptr, nullptr, lanes[1 - current], kStepGrain);
    current = 1 - current;
  };
  if (from != to && CastKernel(from, to) == nullptr) {
    apply(CastToF32Kernel(from));
    from = DType::kF32;
  }
  if (from != to) apply(CastKernel(from, to));
  std::memcpy(result, lanes[current], BufferBytes(BitWidth(to)));
}

}  // namespace tfmt
