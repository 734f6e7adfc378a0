#include "quantize/slices.h"

#include <algorithm>

namespace tfmt {
namespace {

int BytesOfInteger(int bits) { return bits <= 8 ? 1 : 2; }

int64_t CountReads(const Encoding& encoding, int field) {
  int64_t count = 0;
  for (const Encoding::Term& term : encoding.terms) {
    count += std::ranges::count_if(term, [&](const Encoding::Node& node) {
      return node.reads_field() && node.field == field;
    });
  }
  return count;
}

}  // namespace

SlicedEncoding::SlicedEncoding(const Encoding& encoding) : joined_(encoding) {
  for (Encoding::Term& term : joined_.terms) {
    for (size_t first = 0; first < term.size();) first += JoinAt(term, first) ? 0 : 1;
  }
}

bool SlicedEncoding::JoinAt(Encoding::Term& term, size_t first) {
  using enum Encoding::Instruction;
  constexpr std::array kJoined = {kField, kNumber, kField, kMultiply, kAdd};
  const auto nodes = absl::MakeSpan(term).subspan(first, kJoined.size());
  if (!std::ranges::equal(nodes, kJoined, {}, &Encoding::Node::op)) return false;
  Encoding::Field& low = joined_.fields[nodes[0].field];
  const Encoding::Field& high = joined_.fields[nodes[2].field];
  const Joint joint = {nodes[0].field, nodes[2].field, low.bits, high.bits};
  const int bits = low.bits + high.bits;
  if (IsSigned(low.dtype) || IsFloat(low.dtype) || IsFloat(high.dtype) || bits > 16 ||
      low.cell != high.cell || nodes[1].number != static_cast<float>(1 << low.bits) ||
      CountReads(joined_, joint.low) != 1 || CountReads(joined_, joint.high) != 1) {
    return false;
  }
  constexpr DType kTypes[2][2] = {{DType::kU8, DType::kU16}, {DType::kS8, DType::kS16}};
  low.dtype = kTypes[int{IsSigned(high.dtype)}][BytesOfInteger(bits) - 1];
  low.bits = bits;
  joints_.push_back(joint);
  term.erase(term.begin() + first + 1, term.begin() + first + kJoined.size());
  return true;
}

void SlicedEncoding::Join(FieldCells& fields, Arena& arena) const {
  for (const Joint& joint : joints_) {
    const Extents count = Finest(fields[joint.low].count, fields[joint.high].count);
    const Cells low = Spread(fields[joint.low], count, arena);
    const Cells high = Spread(fields[joint.high], count, arena);
    const Cells whole = arena.New(count, BytesOfInteger(joint.low_bits + joint.high_bits));
    for (int64_t i = 0; i < whole.size(); ++i)
      SetNumber(whole, i, NumberAt(low, i) | NumberAt(high, i) << joint.low_bits);
    fields[joint.low] = whole;
  }
}

void SlicedEncoding::Cut(FieldCells& fields, Arena& arena) const {
  for (auto joint = joints_.rbegin(); joint != joints_.rend(); ++joint) {
    const Cells whole = fields[joint->low];
    const Cells low = fields[joint->low] = arena.New(whole.count, BytesOfInteger(joint->low_bits));
    const Cells high = fields[joint->high] =
        arena.New(whole.count, BytesOfInteger(joint->high_bits));
    for (int64_t i = 0; i < whole.size(); ++i) {
      SetNumber(low, i, NumberAt(whole, i) & ((1U << joint->low_bits) - 1));
      SetNumber(high, i, NumberAt(whole, i) >> joint->low_bits);
    }
  }
}

}  // namespace tfmt
