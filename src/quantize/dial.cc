#include "quantize/dial.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "cpu/kernels/one_element.h"
#include "program/promotion.h"

namespace tfmt {
namespace {

// The number of nodes in the last whole expression of `nodes`.
size_t LastOperandLength(Nodes nodes) {
  size_t length = 0;
  for (int missing = 1; missing > 0;) {
    const Encoding::Instruction op = nodes[nodes.size() - ++length].op;
    missing += op < Encoding::Instruction::kNegate    ? -1
               : op == Encoding::Instruction::kNegate ? 0
                                                      : 1;
  }
  return length;
}

// The number of the greatest size in each of `count` larger cells.
Cells LargestIn(const Cells& cells, Extents count, Arena& arena) {
  const Cells fine = Spread(cells, Finest(cells.count, count), arena);
  if (fine.count == count) return fine;
  const Cells result = arena.New(count);
  std::fill_n(result.floats(), result.size(), 0.F);
  const int64_t across = fine.count.columns / count.columns;
  const float* next = fine.floats();
  for (int64_t row = 0; row < fine.count.rows; ++row) {
    float* largest = result.floats() + row / (fine.count.rows / count.rows) * count.columns;
    for (int64_t i = 0; i < count.columns; ++i) {
      for (const float* end = next + across; next != end; ++next) {
        if (std::abs(*next) > std::abs(largest[i])) largest[i] = *next;
      }
    }
  }
  return result;
}

}  // namespace

std::optional<Dial> Dial::For(const Encoding& encoding, Nodes nodes) {
  int read = -1;
  for (const Encoding::Node& node : nodes) {
    if (!node.reads_field()) continue;
    if (read >= 0 && read != node.field) return std::nullopt;
    if (node.op == Encoding::Instruction::kLookUp && encoding.tables[node.table].width > 1)
      return std::nullopt;
    read = node.field;
  }
  if (read < 0) return std::nullopt;
  Dial dial(encoding, nodes, read);
  const Encoding::Field& field = *dial.own_;
  dial.casts_ = nodes.size() == 1 && IsFloat(field.dtype);
  if (dial.casts_ && field.bits > 8) {
    dial.highest_ = static_cast<float>(ValuesIn(field.dtype).highest);
    dial.lowest_ = -dial.highest_;
    return dial;
  }
  if (field.bits > 16) return std::nullopt;
  Arena arena;
  const Cells all = dial.routine_.RunOnAll(read, arena);
  const float* values = all.floats();
  dial.counts_ = values[0] == std::floor(values[0]) && std::abs(values[0]) <= 1 << 17;
  for (uint32_t number = 0; number < all.size(); ++number) {
    dial.counts_ = dial.counts_ && values[number] == values[0] + static_cast<float>(number);
    if (std::isfinite(values[number])) dial.numbers_.push_back(number);
  }
  if (dial.numbers_.empty()) return std::nullopt;
  // Of equal values, the lowest number is kept.
  std::vector<uint16_t>& numbers = dial.numbers_;
  std::stable_sort(numbers.begin(), numbers.end(),
                   [&](int a, int b) { return values[a] < values[b]; });
  numbers.erase(std::unique(numbers.begin(), numbers.end(),
                            [&](int a, int b) { return values[a] == values[b]; }),
                numbers.end());
  for (const int number : numbers) dial.values_.push_back(values[number]);
  for (int64_t number = 0; number < all.size() && !dial.counts_; ++number) {
    dial.places_.push_back(std::ranges::lower_bound(dial.values_, values[number]) -
                           dial.values_.begin());
  }
  dial.lowest_ = dial.values_.front();
  dial.highest_ = dial.values_.back();
  return dial;
}

Levels Dial::levels() const {
  const bool listed = !counts_ && !values_.empty();
  return {lowest_, highest_, listed ? values_.data() : nullptr, static_cast<int>(values_.size())};
}

Cells Dial::SetWithin(Cells wanted, std::pair<float, float> range, Arena& arena) const {
  if (casts_ && range.first < lowest_)
    wanted = Combine(Op::kMaximum, wanted, arena.Constant(lowest_), arena);
  if (casts_ && range.second > highest_)
    wanted = Combine(Op::kMinimum, wanted, arena.Constant(highest_), arena);
  return Set(wanted, arena);
}

Cells Dial::Set(const Cells& wanted, Arena& arena) const {
  const Cells numbers = arena.New(wanted.count, NumberBytes(*own_));
  const int64_t count = wanted.size();
  const float* x = wanted.floats();
  constexpr size_t kFewLevels = 16;
  if (casts_) {
    CastLanes(x, DType::kF32, numbers.data, own_->dtype, RoundUp(count, kLongestStrip));
  } else if (counts_) {
    // The cast saturates the numbers that are below the first.
    const Cells within = Combine(Op::kMinimum, wanted, arena.Constant(highest_), arena);
    const Cells whole = Combine(Op::kSubtract, within, arena.Constant(lowest_), arena);
    CastLanes(whole.data, DType::kF32, numbers.data, numbers.bytes == 1 ? DType::kU8 : DType::kU16,
              RoundUp(count, kLongestStrip));
  } else if (values_.size() <= kFewLevels && numbers.bytes == 1) {
    std::array<uint8_t, kFewLevels> table = {};
    std::copy(numbers_.begin(), numbers_.end(), table.begin());
    CurrentGroupKernels().nearest(x, levels(), numbers.data, count);
    CurrentGroupKernels().look_up_bytes(numbers.data, table.data(), numbers.data, count);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      auto level = std::lower_bound(values_.begin(), values_.end() - 1, x[i]);
      if (level != values_.begin() && x[i] - level[-1] <= *level - x[i]) --level;
      SetNumber(numbers, i, numbers_[level - values_.begin()]);
    }
  }
  return numbers;
}

Cells Dial::Step(const Cells& numbers, int step, Arena& arena) const {
  const Cells result = arena.New(numbers.count, numbers.bytes);
  const int64_t count = numbers.size();
  const int last = static_cast<int>(values_.size()) - 1;
  if (counts_ && numbers.bytes == 1) {
    const uint8_t* from = numbers.data;
    uint8_t* to = result.data;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const int moved = from[i] + step;
      to[i] = static_cast<uint8_t>(moved < 0 ? 0 : (moved > last ? last : moved));
    }
    return result;
  }
  for (int64_t i = 0; i < count; ++i) {
    const int place =
        counts_ ? static_cast<int>(NumberAt(numbers, i)) : places_[NumberAt(numbers, i)];
    const int moved = std::clamp(place + step, 0, last);
    // A step never changes the sign of a listed value, since a runtime may not expect that.
    const bool flips = !counts_ && values_[moved] < 0 && values_[std::min(place, last)] >= 0;
    SetNumber(result, i, numbers_[flips ? place : moved]);
  }
  return result;
}

bool DialProduct::AddFactors(Nodes nodes) {
  const Nodes operands = nodes.first(nodes.size() - 1);
  if (nodes.back().op == Encoding::Instruction::kNegate) {
    constant_ = -constant_;
    return AddFactors(operands);
  }
  if (nodes.back().op == Encoding::Instruction::kMultiply) {
    const size_t right = LastOperandLength(operands);
    return AddFactors(operands.first(operands.size() - right)) && AddFactors(operands.last(right));
  }
  if (std::none_of(nodes.begin(), nodes.end(), std::mem_fn(&Encoding::Node::reads_field))) {
    constant_ *= *TermRoutine(*encoding_, nodes).constant();
    return true;
  }
  std::optional<Dial> dial = Dial::For(*encoding_, nodes);
  if (!dial) return false;
  dials_.push_back(*std::move(dial));
  return true;
}

std::optional<DialProduct> DialProduct::For(const Encoding& encoding, int term) {
  DialProduct product;
  product.encoding_ = &encoding;
  if (!encoding.terms[term].empty() && !product.AddFactors(encoding.terms[term]))
    return std::nullopt;
  // Of two dials with the same cells, a float is the coarser.
  const auto fineness = [&](const Dial& dial) {
    const Extents two_units = {2 * encoding.unit.rows, 2 * encoding.unit.columns};
    return std::pair(Area(CellCount(encoding.fields[dial.field()].cell, two_units)), !dial.casts());
  };
  std::ranges::stable_sort(product.dials_, {}, fineness);
  return product;
}

Cells DialProduct::Rest(const Cells& wanted, const FieldCells& fields, Arena& arena) const {
  Cells rest = constant_ == 1 ? wanted : Quotient(wanted, arena.Constant(constant_), arena);
  for (const Dial& dial : dials_) {
    if (fields[dial.field()].data == nullptr) continue;
    rest = Quotient(rest, dial.routine().Run(fields, arena), arena);
  }
  return rest;
}

Cells DialProduct::ShareOf(const Dial& dial, Cells largest, Arena& arena) const {
  const bool has_sign = dial.levels().lowest < 0;
  for (const Dial* finer = &dial + 1; finer <= finest(); ++finer) {
    const auto [lowest, highest, values, count] = finer->levels();
    if (count == 0) continue;  // A wide float needs no help to reach a value.
    const float reach =
        has_sign || lowest >= 0 || highest <= 0 ? finer->extreme() : std::min(-lowest, highest);
    largest = Quotient(largest, arena.Constant(reach), arena);
  }
  if (has_sign || &dial == finest()) return largest;
  // The finer dials give the sign. A power of two is rounded up, so that they still reach.
  const bool powers = encoding_->fields[dial.field()].dtype == DType::kF8E8M0;
  const Cells sizes = arena.New(largest.count);
  for (int64_t i = 0; i < sizes.size(); ++i)
    sizes.floats()[i] = std::abs(largest.floats()[i]) * (powers ? 1.499F : 1);
  return sizes;
}

bool DialProduct::Approach(const Cells& wanted, Extents size, FieldCells& fields,
                           Arena& arena) const {
  for (const Dial& dial : dials_) {
    if (fields[dial.field()].data != nullptr) continue;
    const Extents count = CellCount(encoding_->fields[dial.field()].cell, size);
    const Cells own = ShareOf(dial, LargestIn(Rest(wanted, fields, arena), count, arena), arena);
    // A number that is rounded to the nearest of a few may come out too small by this much.
    const float allowance = dial.levels().count > 0 ? 2 : 1;
    const auto [least, most] = RangeOf(own);
    if (&dial == dials_.data() && std::max(-least, most) / allowance > std::abs(dial.extreme()))
      return false;
    fields[dial.field()] = dial.SetWithin(own, {least, most}, arena);
  }
  return true;
}

bool DialProduct::Match(const Cells& wanted, const TermRoutine& term, FieldCells& fields,
                        Arena& arena) const {
  for (const Dial& dial : dials_) {
    if (fields[dial.field()].data != nullptr) continue;
    fields[dial.field()] =
        dial.Set(&dial == finest() ? Rest(wanted, fields, arena) : arena.Constant(1), arena);
  }
  return SameValues(wanted, term.Run(fields, arena), arena);
}

std::optional<Dials> Dials::For(const Encoding& encoding) {
  auto code = Dial::For(encoding, encoding.terms[kCode]);
  auto zero = DialProduct::For(encoding, kZero);
  auto scale = DialProduct::For(encoding, kScale);
  auto offset = DialProduct::For(encoding, kOffset);
  if (!code || !zero || !scale || !offset || encoding.fields[code->field()].cell != Extents{})
    return std::nullopt;
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field() && node.field == code->field()) return std::nullopt;
    }
  }
  return Dials{*std::move(code), *std::move(zero), *std::move(scale), *std::move(offset)};
}

GroupTerms Dials::EncodingTerms(AffineTerms terms, Extents size, Arena& arena) const {
  terms.scale = Quotient(arena.Constant(1), terms.scale, arena);
  if (const float lowest = code.levels().lowest; lowest != 0)
    terms.zero = Combine(Op::kSubtract, terms.zero, arena.Constant(lowest), arena);
  return LineUp(terms, size, arena);
}

Cells Dials::CodesFor(const PanelValues& values, AffineTerms terms, Encoding::Rounding rounding,
                      Prefetcher& prefetcher, Arena& arena) const {
  if (!has_byte_codes()) {
    // (value - offset) / scale + zero has the form of the formula itself.
    const Cells inverse = Quotient(arena.Constant(1), terms.scale, arena);
    prefetcher.Advance(values.size() * values.bytes);
    const Cells wanted = Affine(values, {terms.offset, inverse, terms.zero}, arena);
    // A cast to a float of 8 bits or fewer saturates.
    return code.levels().count > 0 ? code.Set(wanted, arena)
                                   : code.SetWithin(wanted, RangeOf(wanted), arena);
  }
  const GroupTerms groups = EncodingTerms(terms, values.count, arena);
  const Cells codes = arena.New(values.count, 1);
  EncodeKernelOf(values.dtype, CodeShape::kBytes, rounding, groups.size)(
      values.data, groups, static_cast<float>(code.levels().count - 1), DenseRow(codes.data),
      RoundUp(values.size(), kCodeStep), prefetcher);
  return codes;
}

}  // namespace tfmt
