#include "compute/ops/encoded/dial.h"

#include <algorithm>
#include <cmath>

#include "compute/kernels/one_element.h"
#include "core/arithmetic.h"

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

float LargestSize(const Cells& cells) {
  float low = 0;
  float high = 0;
  CurrentArrayKernels().extremes(cells.floats(), cells.size(), &low, &high, 1);
  return std::max(-low, high);
}

}  // namespace

std::optional<Dial> Dial::For(const Encoding& encoding, Nodes nodes) {
  Dial dial;
  for (const Encoding::Node& node : nodes) {
    if (!node.reads_field()) continue;
    if (dial.field_ >= 0 && dial.field_ != node.field) return std::nullopt;
    if (node.op == Encoding::Instruction::kLookUp && encoding.tables[node.table].width > 1)
      return std::nullopt;
    dial.field_ = node.field;
  }
  if (dial.field_ < 0) return std::nullopt;
  const Encoding::Field& field = encoding.fields[dial.field_];
  dial.own_ = &field;
  dial.nodes_ = nodes;
  dial.casts_ = nodes.size() == 1 && IsFloat(field.dtype);
  if (dial.casts_ && field.bits > 8) {
    dial.highest_ = field.dtype == DType::kF16    ? 65504
                    : field.dtype == DType::kBF16 ? 0x1.fep127F
                                                  : 0x1.fffffep127F;
    dial.lowest_ = -dial.highest_;
    return dial;
  }
  if (field.bits > 16) return std::nullopt;
  Arena arena;
  FieldCells fields(encoding.fields.size());
  const Cells all = fields[dial.field_] =
      arena.New({1, int64_t{1} << field.bits}, NumberBytes(field));
  for (uint32_t number = 0; number < all.size(); ++number) SetNumber(all, number, number);
  const float* values = EvaluateNodes(encoding, nodes, fields, arena).floats();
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
  dial.lowest_ = dial.values_.front();
  dial.highest_ = dial.values_.back();
  return dial;
}

Levels Dial::levels() const {
  const bool listed = !counts_ && !values_.empty();
  return {lowest_, highest_, listed ? values_.data() : nullptr, static_cast<int>(values_.size())};
}

Cells Dial::Set(const Cells& wanted, Arena& arena) const {
  const Cells numbers = arena.New(wanted.count, NumberBytes(*own_));
  const int64_t count = wanted.size();
  const float* x = wanted.floats();
  constexpr size_t kFewLevels = 16;
  if (casts_) {
    CastLanes(x, DType::kF32, numbers.data, own_->dtype,
              RoundUp(count, kArraySlack / sizeof(float)));
  } else if (counts_) {
    const Cells whole = arena.New(wanted.count);
    const float lowest = lowest_;
    const float last = highest_ - lowest_;
    float* out = whole.floats();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = x[i] - lowest < last ? x[i] - lowest : last;
    CastLanes(out, DType::kF32, numbers.data, numbers.bytes == 1 ? DType::kU8 : DType::kU16,
              RoundUp(count, kArraySlack / sizeof(float)));
  } else if (values_.size() <= kFewLevels && numbers.bytes == 1) {
    std::array<uint8_t, kFewLevels> table = {};
    std::copy(numbers_.begin(), numbers_.end(), table.begin());
    CurrentArrayKernels().nearest(x, levels(), numbers.data, count);
    CurrentArrayKernels().look_up_bytes(numbers.data, table.data(), numbers.data, count);
  } else {
    for (int64_t i = 0; i < count; ++i) {
      auto level = std::lower_bound(values_.begin(), values_.end() - 1, x[i]);
      if (level != values_.begin() && x[i] - level[-1] <= *level - x[i]) --level;
      SetNumber(numbers, i, numbers_[level - values_.begin()]);
    }
  }
  return numbers;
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
    Arena arena;
    constant_ *= *EvaluateNodes(*encoding_, nodes, {}, arena).floats();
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
  product.term_ = term;
  if (!encoding.terms[term].empty() && !product.AddFactors(encoding.terms[term]))
    return std::nullopt;
  const auto cells = [&](const Dial& dial) {
    return Area(CellCount(encoding.fields[dial.field()],
                          {2 * encoding.unit.rows, 2 * encoding.unit.columns}));
  };
  std::stable_sort(product.dials_.begin(), product.dials_.end(),
                   [&](const Dial& a, const Dial& b) { return cells(a) < cells(b); });
  return product;
}

Cells DialProduct::Rest(const Cells& wanted, const FieldCells& fields, Arena& arena) const {
  Cells rest = constant_ == 1 ? wanted : Quotient(wanted, arena.Constant(constant_), arena);
  for (const Dial& dial : dials_) {
    if (fields[dial.field()].data == nullptr) continue;
    rest = Quotient(rest, EvaluateNodes(*encoding_, dial.nodes(), fields, arena), arena);
  }
  return rest;
}

bool DialProduct::Approach(const Cells& wanted, Extents size, FieldCells& fields,
                           Arena& arena) const {
  for (auto dial = dials_.begin(); dial != dials_.end(); ++dial) {
    if (fields[dial->field()].data != nullptr) continue;
    Cells own = LargestIn(Rest(wanted, fields, arena),
                          CellCount(encoding_->fields[dial->field()], size), arena);
    for (auto finer = dial + 1; finer != dials_.end(); ++finer) {
      // A wide float needs no help to reach a value.
      if (finer->levels().count > 0) own = Quotient(own, arena.Constant(finer->extreme()), arena);
    }
    // A number that is rounded to the nearest of a few may come out too small by this much.
    const float allowance = dial->levels().count > 0 ? 2 : 1;
    if (!(LargestSize(own) / allowance <= std::abs(dial->extreme())) && (dial == dials_.begin()))
      return false;
    fields[dial->field()] = dial->Set(own, arena);
  }
  return true;
}

bool DialProduct::Match(const Cells& wanted, FieldCells& fields, Arena& arena) const {
  for (const Dial& dial : dials_) {
    if (fields[dial.field()].data != nullptr) continue;
    fields[dial.field()] =
        dial.Set(&dial == finest() ? Rest(wanted, fields, arena) : arena.Constant(1), arena);
  }
  return SameValues(wanted, EvaluateTerm(*encoding_, term_, fields, arena), arena);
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

void Dials::SetCodes(const Cells& values, AffineTerms terms, Encoding::Rounding rounding,
                     FieldCells& fields, Prefetcher& prefetcher, Arena& arena) const {
  const int64_t count = RoundUp(values.size(), kAffineStep);
  const Levels levels = code.levels();
  terms.scale = Quotient(arena.Constant(1), terms.scale, arena);
  if (code.counts() && levels.count <= 256) {
    terms.zero =
        Combine(Encoding::Instruction::kSubtract, terms.zero, arena.Constant(levels.lowest), arena);
    const AffineGroups groups = LineUp(terms, values.count, arena);
    const Cells codes = fields[code.field()] = arena.New(values.count, 1);
    return AffineEncodeKernel(rounding, groups.size)(
        values.floats(), groups, levels.highest - levels.lowest, codes.data, count, prefetcher);
  }
  // (value - offset) / scale + zero has the form of the formula itself.
  std::swap(terms.zero, terms.offset);
  const AffineGroups groups = LineUp(terms, values.count, arena);
  const Cells wanted = arena.New(values.count);
  AffineDecodeKernel(DType::kF32, DType::kF32, groups.size, true)(values.data, groups, wanted.data,
                                                                  count, false, prefetcher);
  fields[code.field()] = code.Set(wanted, arena);
}

}  // namespace tfmt
