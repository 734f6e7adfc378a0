#include "opencl/kernel_writer.h"

#include <algorithm>

#include "opencl/dialect.h"
#include "opencl/field_code.h"
#include "opencl/sweep_code.h"
#include "program/promotion.h"

namespace tfmt::opencl {
namespace {

// A reorder without a cast moves unsigned integers, unless an image would convert them.
void KeepBits(DevicePass& pass) {
  const auto converts = [](const KernelOperand& operand) {
    return operand.map.placement != nullptr ||
           (operand.is_image() && StoredTypeOf(operand) != "uint");
  };
  if (!pass.OnlyMoves() || std::ranges::any_of(pass.operands, converts)) return;
  const DType bits = *ParseDType(Cat("u", BitWidth(pass.operands[0].dtype)));
  for (KernelOperand& operand : pass.operands) operand.dtype = bits;
}

class KernelWriter {
 public:
  KernelWriter(const DevicePass& pass, const KernelPlan& plan)
      : pass_(pass), plan_(plan), shape_(pass.operands[0].map.shape), body_(plan.items) {}

  KernelSource Write() && {
    Declare();
    const int64_t groups = StepsOf(plan_.tiles);
    origin_ = PositionAfter(body_, plan_.tiles, shape_.size(),
                            Index::Variable(body_.Let("Index", dialect::kGroup), groups - 1));
    for (size_t i = 1; i < pass_.operands.size(); ++i) {
      if (plan_.stagings[i]) Stage(i);
    }
    if (plan_.items > 1 &&
        std::ranges::any_of(plan_.stagings, &std::optional<LocalCopy>::has_value))
      body_.AddLine(dialect::kBarrier);
    TileVisitor{plan_.walk, origin_, shape_, pass_.extents}.Write(
        body_, [&](const Lanes& lanes) { ComputeAndStore(lanes); });
    return std::move(body_).Finish(groups);
  }

 private:
  static std::string OperandName(size_t i) { return Cat("t", i); }

  ArrayCode LocalArray(size_t i) const {
    return {Cat("tile", i), dialect::kLocal, ValueType(pass_.operands[i].dtype), false};
  }

  void Declare() {
    DeclareDestination(body_, pass_.operands[0], OperandName(0));
    for (size_t i = 1; i < pass_.operands.size(); ++i) {
      DeclareInput(body_, pass_.operands[i], OperandName(i));
      if (!plan_.stagings[i]) continue;
      const ArrayCode array = LocalArray(i);
      body_.AddLine(Cat(array.space, " ", array.type, " ", array.name, "[",
                        plan_.stagings[i]->array_size, "];"));
    }
    for (size_t i = 0; i < pass_.program.values().size(); ++i) {
      const Program::Value& value = pass_.program.values()[i];
      if (value.kind == Program::Kind::kNumber)
        body_.AddParameter(ValueType(ComputeType(value.dtype)), Cat("n", i));
    }
  }

  LaneOffsets OffsetsOf(const IndexMap& map, DimSpan counts, const Lanes& lanes,
                        Position Lane::*position) {
    LaneOffsets offsets;
    for (const Lane& lane : lanes) offsets.push_back(OffsetAt(body_, map, counts, lane.*position));
    return offsets;
  }

  LaneOffsets LocalOffsets(size_t i, const Lanes& lanes) {
    return OffsetsOf(plan_.stagings[i]->array, plan_.tile, lanes, &Lane::in_tile);
  }

  std::vector<Code> ReadGlobal(size_t i, const Lanes& lanes) {
    const KernelOperand& operand = pass_.operands[i];
    const LaneOffsets offsets = OffsetsOf(operand.map, shape_, lanes, &Lane::in_tensor);
    return operand.map.placement != nullptr
               ? FieldReader(body_, operand, OperandName(i)).Values(offsets)
               : ReadElements(body_, operand, OperandName(i), offsets);
  }

  void Stage(size_t i) {
    TileVisitor{plan_.stagings[i]->walk, origin_, shape_, shape_}.Write(
        body_, [&](const Lanes& lanes) {
          std::vector<std::string> values;
          for (const Code& value : ReadGlobal(i, lanes)) values.push_back(value.text);
          LocalArray(i).Store(body_, LocalOffsets(i, lanes), values);
        });
  }

  std::vector<Code> Read(size_t i, const Lanes& lanes) {
    if (!plan_.stagings[i]) return ReadGlobal(i, lanes);
    std::vector<Code> values;
    for (const std::string& value : LocalArray(i).Load(body_, LocalOffsets(i, lanes)))
      values.push_back({value, pass_.operands[i].dtype});
    return values;
  }

  // What the destination stores for each of `lanes`, which are elements.
  std::vector<std::string> Compute(const Lanes& lanes) {
    std::vector<std::vector<Code>> inputs;
    for (size_t i = 1; i < pass_.operands.size(); ++i) inputs.push_back(Read(i, lanes));
    std::vector<std::string> results;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      const Code result =
          ProgramCode(body_, pass_.program, [&](const Program::Value& value, size_t number) {
            if (value.kind == Program::Kind::kInput) return inputs[value.input][lane];
            return Code{Cat("n", number), value.dtype};
          });
      const KernelOperand& out = pass_.operands[0];
      results.push_back(body_.Let(StoredTypeOf(out), ToStored(out, result)));
    }
    return results;
  }

  // Padding gets 0, and nothing is read for it.
  void ComputeAndStore(const Lanes& lanes) {
    const KernelOperand& out = pass_.operands[0];
    Lanes elements = lanes;
    std::erase_if(elements, [](const Lane& lane) { return !lane.is_element; });
    const std::vector<std::string> results = Compute(elements);
    auto next = results.begin();
    std::vector<std::string> stored;
    for (const Lane& lane : lanes)
      stored.push_back(lane.is_element ? *next++ : body_.Let(StoredTypeOf(out), "0"));
    WriteElements(body_, out, OperandName(0),
                  OffsetsOf(out.map, pass_.extents, lanes, &Lane::in_tensor), stored);
  }

  const DevicePass& pass_;
  const KernelPlan& plan_;
  DimSpan shape_;
  KernelBody body_;
  Position origin_;  // Of the group's tile.
};

}  // namespace

std::string DevicePass::Key() const {
  std::string key = Cat(extents, program.result());
  for (const Program::Value& value : program.values()) {
    Dims numbers = {static_cast<int>(value.kind), static_cast<int>(value.op), value.input};
    numbers.insert(numbers.end(), value.arguments.begin(), value.arguments.end());
    key += Cat(value.dtype, numbers);
  }
  for (const KernelOperand& operand : operands) operand.AppendKey(key);
  return key;
}

KernelSource WriteKernel(DevicePass pass, const DeviceTuning& tuning) {
  KeepBits(pass);
  MergeAxes(pass.operands, pass.extents);
  // Each lane repeats the program, and a long one gains little from wide loads.
  constexpr size_t kLongProgram = 12;
  const int64_t most_lanes = pass.program.values().size() > kLongProgram ? 4 : dialect::kMostLanes;
  const KernelPlan plan = PlanTiles(pass.operands, pass.extents, tuning, most_lanes);
  return KernelWriter(pass, plan).Write();
}

}  // namespace tfmt::opencl
