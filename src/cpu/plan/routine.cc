#include "cpu/plan/routine.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/text.h"
#include "cpu/kernels/chain.h"
#include "cpu/kernels/one_element.h"
#include "program/promotion.h"

namespace tfmt {
namespace {

uint64_t BitsOfNumber(const Program::Value& number) {
  uint64_t rounded = 0;
  uint64_t bits = 0;
  CastElement(&number.literal.bits, number.literal.dtype, &rounded, number.literal.through);
  CastElement(&rounded, number.literal.through, &bits, number.dtype);
  return bits;
}

// Makes the tasks. Each value in scratch memory gets a slot of its own, for now.
class TaskWriter {
 public:
  TaskWriter(const Program& program, Routine& routine)
      : values_(program.values()), routine_(routine), states_(values_.size()) {
    for (size_t id = 0; id < values_.size(); ++id) {
      if (values_[id].kind == Kind::kInput) states_[id].slot = 1 + values_[id].input;
      for (const int argument : values_[id].arguments) ++states_[argument].readers;
    }
  }

  // Writes value `id` to the result's slot.
  void Finish(int id) {
    if (values_[id].kind != Kind::kNumber) return Compute(id, 0);
    constexpr DType kBySize[] = {DType::kU8, DType::kU16, DType::kU32, DType::kU64};
    const auto bytes = static_cast<uint64_t>(BufferBytes(values_[id].dtype));
    AddSweep(MathKernel(Op::kCopy, kBySize[std::countr_zero(bytes)]), "fill", {InMemory(id)}, 0);
  }

  // For each slot after the operands', the number of its constant if it holds one.
  absl::Span<const int> scratch() const { return scratch_; }

 private:
  using Kind = Program::Kind;
  using Link = Routine::Link;
  using Links = Routine::Chain;

  int NewSlot(DType dtype, int constant = Routine::kNoSlot) {
    routine_.scratch_width = std::max(routine_.scratch_width, BufferBytes(dtype));
    scratch_.push_back(constant);
    return routine_.operands + static_cast<int>(scratch_.size()) - 1;
  }

  int InMemory(int id) {
    int& slot = states_[id].slot;
    if (slot != Routine::kNoSlot) return slot;
    const Program::Value& value = values_[id];
    if (value.kind == Kind::kNumber) {
      routine_.constants.push_back({BufferBytes(value.dtype), BitsOfNumber(value)});
      return slot = NewSlot(value.dtype, static_cast<int>(routine_.constants.size()) - 1);
    }
    const int fresh = NewSlot(value.dtype);
    Compute(id, fresh);
    return slot = fresh;
  }

  void AddSweep(SweepKernel kernel, std::string_view name, absl::Span<const int> in, int out) {
    routine_.tasks.emplace_back(
        Routine::Sweep{kernel, name, {in[0], in[in.size() > 1 ? 1 : 0], in.back(), out}});
  }

  void AddChain(Links links, DType dtype, int out) {
    const bool exact = links.size() == 1 && HoldsAll(dtype, links[0].dtype);
    links.push_back({.kind = Link::Kind::kStore, .dtype = dtype, .slot = out, .exact = exact});
    routine_.tasks.emplace_back(std::move(links));
  }

  // The kernel of an operation or a cast, unless lanes take part in it.
  SweepKernel KernelOf(const Program::Value& value) const {
    const DType from = values_[value.arguments.back()].dtype;
    return value.kind == Kind::kCast ? CastKernel(from, value.dtype) : MathKernel(value.op, from);
  }

  void Compute(int id, int out) {
    const Program::Value& value = values_[id];
    if (const SweepKernel kernel = KernelOf(value)) {
      absl::InlinedVector<int, 3> in;
      for (const int argument : value.arguments) in.push_back(InMemory(argument));
      return AddSweep(kernel, value.kind == Kind::kCast ? "cast" : value.name, in, out);
    }
    if (HasLanes(value.dtype)) return AddChain(BeforeRounding(value), value.dtype, out);
    const int floats = NewSlot(DType::kF32);
    AddChain(BeforeRounding(value), DType::kF32, floats);
    AddSweep(CastKernel(DType::kF32, value.dtype), "cast", {floats}, out);
  }

  // Whether a chain can go on from the value without storing it.
  bool Flows(int id) const {
    const Program::Value& value = values_[id];
    if (states_[id].slot != Routine::kNoSlot || value.kind == Kind::kNumber) return false;
    // Widening an input again is cheaper than keeping it.
    const bool cheap =
        value.kind == Kind::kCast && values_[value.arguments[0]].kind == Kind::kInput;
    return value.dtype == DType::kF32 && (states_[id].readers == 1 || cheap) &&
           KernelOf(value) == nullptr;
  }

  // These two give links that leave a value in the lanes.

  Links InLanes(int id) {
    const DType dtype = values_[id].dtype;
    if (Flows(id)) return BeforeRounding(values_[id]);
    if (HasLanes(dtype)) return {{Link::Kind::kLoad, dtype, InMemory(id)}};
    const int floats = NewSlot(DType::kF32);
    AddSweep(OddCastKernel(dtype), "cast", {InMemory(id)}, floats);
    return {{Link::Kind::kLoad, DType::kF32, floats}};
  }

  Links BeforeRounding(const Program::Value& value) {
    if (value.kind == Kind::kCast) return InLanes(value.arguments[0]);
    Link link = {Link::Kind::kOperation, DType::kF32, Routine::kNoSlot, value.op, value.name};
    int flowing = value.arguments[0];
    if (value.arguments.size() == 2) {
      int other = value.arguments[1];
      link.reversed = Urgency(other) > Urgency(flowing);
      if (link.reversed) std::swap(flowing, other);
      if (values_[other].kind == Kind::kNumber) {
        link.constant = std::bit_cast<float>(static_cast<uint32_t>(BitsOfNumber(values_[other])));
      } else {
        link.dtype = values_[Unwidened(other)].dtype;
        link.slot = InMemory(Unwidened(other));
      }
    }
    Links links = InLanes(flowing);
    links.push_back(link);
    return links;
  }

  // The 16-bit float that the value was cast from, since an operation can read that, or the value.
  int Unwidened(int id) const {
    if (values_[id].kind != Kind::kCast) return id;
    const int from = values_[id].arguments[0];
    return IsFloat(values_[from].dtype) && BitWidth(values_[from].dtype) == 16 ? from : id;
  }

  // How much is gained by having this argument in the lanes, and not the other one.
  int Urgency(int id) const {
    return values_[id].kind == Kind::kNumber ? 0 : Flows(id) && Unwidened(id) == id ? 2 : 1;
  }

  struct State {
    int slot = Routine::kNoSlot;
    int readers = 0;
  };

  absl::Span<const Program::Value> values_;
  Routine& routine_;
  absl::InlinedVector<State, 8> states_;
  absl::InlinedVector<int, 8> scratch_;
};

// Calls `visit` on each slot of the task, the one that it writes last.
template <typename Visit>
void ForEachSlot(Routine::Task& task, Visit visit) {
  if (auto* sweep = std::get_if<Routine::Sweep>(&task)) {
    std::for_each(sweep->slots.begin(), sweep->slots.end(), visit);
    return;
  }
  for (Routine::Link& link : *std::get_if<Routine::Chain>(&task)) {
    if (link.slot != Routine::kNoSlot) visit(link.slot);
  }
}

// Renumbers the scratch slots, so that a temporary's memory is used again after its last reader.
void ShareTemporaries(absl::Span<const int> scratch, Routine& routine) {
  const int first = routine.operands;
  const auto constants = static_cast<int>(routine.constants.size());
  std::vector<int> places(scratch.begin(), scratch.end());
  std::vector<int> uses(scratch.size());
  for (Routine::Task& task : routine.tasks) {
    ForEachSlot(task, [&](int slot) {
      if (slot >= first) ++uses[slot - first];
    });
  }
  std::vector<int> spare;
  std::vector<int> freed;
  for (Routine::Task& task : routine.tasks) {
    ForEachSlot(task, [&](int& slot) {
      if (slot < first) return;
      int& place = places[slot - first];
      if (place == Routine::kNoSlot) {
        if (spare.empty()) spare.push_back(constants + routine.temporaries++);
        place = spare.back();
        spare.pop_back();
      }
      if (--uses[slot - first] == 0 && place >= constants) freed.push_back(place);
      slot = first + place;
    });
    spare.insert(spare.end(), freed.begin(), freed.end());
    freed.clear();
  }
}

}  // namespace

Routine::Routine(const Program& program)
    : operands(1 + program.inputs()),
      result_bytes(BufferBytes(program.result_dtype())),
      in_sweep(operands) {
  if (program.values()[program.result()].kind == Program::Kind::kInput) return;
  TaskWriter writer(program, *this);
  writer.Finish(program.result());
  if (!writer.scratch().empty()) ShareTemporaries(writer.scratch(), *this);
  for (Task& task : tasks) {
    if (!std::holds_alternative<Sweep>(task)) continue;
    has_sweeps = true;
    ForEachSlot(task, [&](int slot) {
      if (slot < operands) in_sweep[slot] = true;
    });
  }
}

void Routine::PlaceScratchSlots(uint8_t** slots, uint8_t* scratch, int64_t elements) const {
  slots += operands;
  for (int i = 0; i < scratch_slots(); ++i) slots[i] = scratch + i * elements * scratch_width;
  for (const auto [bytes, bits] : constants) {
    std::memcpy(*slots, &bits, bytes);
    RepeatElement(*slots++, bytes, elements);
  }
}

std::string Routine::ToString() const {
  std::string text;
  for (const Task& task : tasks) {
    const Sweep* sweep = std::get_if<Sweep>(&task);
    text += Cat(text.empty() ? "" : "; ", sweep != nullptr ? sweep->name : "");
    if (sweep != nullptr) continue;
    for (const Link& link : *std::get_if<Chain>(&task)) {
      text += link.kind == Link::Kind::kLoad    ? Cat("load ", link.dtype)
              : link.kind == Link::Kind::kStore ? Cat(", store ", link.dtype)
                                                : Cat(", ", link.name);
    }
  }
  return text;
}

}  // namespace tfmt
