// A quantity is a line through one of a short list of bases. Two calls give the line for a slot and
// a cell, and all other calls must then lie on it.

#include "learn/guess.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/text.h"

namespace tfmt::learning {
namespace {

// A number for each call.
using Series = std::vector<double>;

struct Line {
  double factor;
  std::optional<double> addend;
};

// The expressions that kernels keep for each value or group, or that they sum.
std::vector<Term> BasesOf(const Encoding& encoding, bool summed) {
  const auto& [code, zero, scale, offset] = encoding.terms;
  const Term middle = NumberTerm(MiddleCode(encoding));
  const Term centred = Minus(code, zero);
  std::vector<Term> all;
  for (int i = 0; i < std::ssize(encoding.fields); ++i) {
    const Field& field = encoding.fields[i];
    if (!field.is_derived() && (!summed || field.cell == Extents{})) all.push_back(FieldTerm(i));
  }
  all.insert(all.end(), {centred, code});
  if (summed) {
    all.insert(all.end(), {Product(centred, scale), Product(code, scale), Product(centred, centred),
                           Product(Minus(code, middle), scale)});
    if (!offset.empty()) all.push_back(Applied(kAdd, Product(centred, scale), offset));
  } else {
    all.insert(all.end(), {zero, scale, offset});
    if (ReadsAny(zero)) {
      all.insert(all.end(),
                 {Product(zero, scale), Product(Minus(middle, zero), scale),
                  Product(Minus(zero, middle), scale), Product(Minus(NumberTerm(0), zero), scale)});
    }
    if (!offset.empty()) all.push_back(Applied(kAdd, Product(middle, scale), offset));
  }
  const auto is_wide = [&](const Encoding::Node& node) {
    return node.op == kLookUp && encoding.tables[node.table].width > 1;
  };
  std::vector<Term> bases;
  for (const Term& base : all) {
    const auto same = [&](const Term& other) { return SameTerm(base, other); };
    if (ReadsAny(base) && std::ranges::none_of(base, is_wide) && std::ranges::none_of(bases, same))
      bases.push_back(base);
  }
  return bases;
}

int64_t SignExtended(uint64_t number, int bits) {
  return static_cast<int64_t>(number << (64 - bits)) >> (64 - bits);
}

// The line that gives `numbers` of `bits` bits, which wrap around.
std::optional<Line> WrappingLine(const Series& x, const Numbers& numbers, int bits) {
  const auto rise = [&](size_t call) { return static_cast<uint32_t>(std::llrint(x[call] - x[0])); };
  size_t pivot = 1;
  for (size_t call = 2; call < x.size() && rise(pivot) % 2 == 0; ++call) {
    if (std::countr_zero(rise(call)) < std::countr_zero(rise(pivot))) pivot = call;
  }
  const int twos = std::countr_zero(rise(pivot));
  if (twos >= bits) return std::nullopt;
  const uint32_t odd = rise(pivot) >> twos;
  const uint32_t quotient = ((numbers[pivot] - numbers[0]) >> twos) * InverseOfOdd(odd);
  const int64_t factor = SignExtended(quotient, bits - twos);
  for (size_t call = 1; call < x.size(); ++call) {
    if (((numbers[0] + factor * rise(call)) & LowBits(bits)) != numbers[call]) return std::nullopt;
  }
  const int64_t addend = SignExtended(numbers[0] - factor * std::llrint(x[0]), bits);
  Line line = {static_cast<double>(factor), {}};
  if (addend != 0) line.addend = static_cast<double>(addend);
  return line;
}

bool GivesFloats(const Line& line, Series x, const Series& y, DType dtype) {
  for (double& value : x) value = line.factor * value + line.addend.value_or(0);
  return ValuesOf(NumbersOf(x, dtype), dtype, BitWidth(dtype)) == y;
}

// The line with the shortest factor that gives the floats `y`, once they are rounded to `dtype`.
std::optional<Line> RoundingLine(const Series& x, const Series& y, DType dtype) {
  const size_t low = std::ranges::min_element(x) - x.begin();
  const size_t high = std::ranges::max_element(x) - x.begin();
  const double slope = (y[high] - y[low]) / (x[high] - x[low]);
  for (size_t call = 0; call < x.size(); ++call) {
    const double miss = y[low] + slope * (x[call] - x[low]) - y[call];
    if (!(std::abs(miss) < std::abs(y[high] - y[low]) / 8)) return std::nullopt;
  }
  const size_t far = -x[low] > x[high] ? low : high;
  const auto ratio = static_cast<float>(y[far] / x[far]);
  if (std::isnormal(ratio)) {
    for (int bits = 0; bits < 24; ++bits) {
      const double grain = std::ldexp(1.0, std::ilogb(ratio) - bits);
      const Line line = {std::nearbyint(ratio / grain) * grain, {}};
      if (GivesFloats(line, x, y, dtype)) return line;
    }
    for (const float towards : {0.F, 2 * ratio}) {
      const Line line = {std::nextafter(ratio, towards), {}};
      if (GivesFloats(line, x, y, dtype)) return line;
    }
  }
  const Line line = {slope, y[low] - slope * x[low]};
  return GivesFloats(line, x, y, dtype) ? std::optional(line) : std::nullopt;
}

class Guesser {
 public:
  Guesser(const Encoding& encoding, const std::vector<Slot>& slots,
          const std::vector<Sample>& samples, Extents shape, int64_t corner_columns)
      : encoding_(encoding),
        slots_(slots),
        samples_(samples),
        shape_(shape),
        corner_columns_(corner_columns) {
    for (const Slot& slot : slots)
      slot_values_.push_back(ValuesOf(slot.numbers, slot.dtype, slot.bits));
  }

  void TryAsItIs(const Term& base) {
    const Extents cell = CellOf(encoding_, base);
    const int64_t columns = CellCount(cell, shape_).columns;
    const std::vector<Series> values = EvaluateAll(base, cell);
    TryCells({base, cell}, [&](size_t call, int64_t row, int64_t column) {
      return values[call][row * columns + column];
    });
  }

  void TrySums(const Term& base) {
    std::vector<Series> totals = EvaluateAll(base, {});
    for (Series& values : totals) {
      values.insert(values.begin(), 0);
      std::partial_sum(values.begin(), values.end(), values.begin());
    }
    for (const int64_t length : DivisorsOf(shape_.columns)) {
      if (length == 1) continue;
      const Extents cell = {1, length == shape_.columns ? kWholeAxis : length};
      TryCells({base, cell, true}, [&](size_t call, int64_t row, int64_t column) {
        const double* first = &totals[call][row * shape_.columns + column * length];
        return first[length] - first[0];
      });
    }
  }

  std::vector<Guess> guesses;

 private:
  std::vector<Series> EvaluateAll(const Term& base, Extents cell) const {
    std::vector<Series> values;
    for (const Sample& sample : samples_)
      values.push_back(Evaluate(encoding_, base, sample, shape_, cell));
    return values;
  }

  template <typename ValueAt>
  void TryCells(const Quantity& quantity, ValueAt value_at) {
    const Extents count = CellCount(quantity.cell, {shape_.rows, corner_columns_});
    Series x(samples_.size());
    for (int64_t i = 0; i < Area(count); ++i) {
      for (size_t call = 0; call < x.size(); ++call)
        x[call] = value_at(call, i / count.columns, i % count.columns);
      const bool whole = std::ranges::all_of(x, [](double v) { return v == std::floor(v); });
      for (int number = 0; number < std::ssize(slots_); ++number) {
        const Slot& slot = slots_[number];
        std::optional<Line> line;
        if (IsFloat(slot.dtype)) {
          line = RoundingLine(x, slot_values_[number], slot.dtype);
        } else if (whole) {
          line = WrappingLine(x, slot.numbers, slot.bits);
        }
        if (line && line->factor != 0) AddForms(number, quantity, *line, x);
      }
    }
  }

  // Adds the ways to write a line, which differ in the sign of zero or for other shapes.
  void AddForms(int slot, Quantity quantity, const Line& line, const Series& x) {
    const auto fits = [](double number) { return number == static_cast<float>(number); };
    const double addend = line.addend.value_or(0);
    if (!fits(line.factor)) return;
    DType dtype = slots_[slot].dtype;
    const auto negative = [&](double value) { return line.factor * value + addend < 0; };
    const Encoding::Node& first = quantity.base[0];
    const bool was_signed = first.op == kField && IsSigned(encoding_.fields[first.field].dtype);
    if (!IsFloat(dtype) && !quantity.sums && std::ranges::none_of(x, negative) &&
        !(was_signed && !line.addend))
      dtype = *ParseDType(Cat("u", BitWidth(dtype)));
    quantity.factor = line.factor;
    if (quantity.sums && line.addend && quantity.cell.columns == kWholeAxis) {
      const double share = addend / static_cast<double>(shape_.columns);
      Quantity inside = quantity;
      if (std::fmod(share, line.factor) == 0) {
        inside.base = Plus(quantity.base, share / line.factor);
      } else {
        inside.base = Plus(Scaled(std::exchange(inside.factor, 1), quantity.base), share);
      }
      if (share == std::floor(share)) guesses.push_back({slot, dtype, inside});
    }
    quantity.addend = line.addend;
    if (fits(addend)) guesses.push_back({slot, dtype, quantity});
    if (!IsFloat(dtype) || line.addend) return;
    if (const std::optional<Quantity> weighted = WithScaleOutside(quantity))
      guesses.push_back({slot, dtype, *weighted});
    quantity.addend = 0;
    guesses.push_back({slot, dtype, quantity});
  }

  // The same quantity as the scale times a sum, if it sums a product with one scale.
  std::optional<Quantity> WithScaleOutside(Quantity quantity) const {
    const Term& scale = encoding_.terms[kScale];
    const int64_t rest = std::ssize(quantity.base) - std::ssize(scale) - 1;
    if (!quantity.sums || scale.empty() || rest < 1) return std::nullopt;
    const Term summand(quantity.base.begin(), quantity.base.begin() + rest);
    if (!SameTerm(quantity.base, Product(summand, scale)) ||
        !CellsNest(CellOf(encoding_, scale), quantity.cell)) {
      return std::nullopt;
    }
    quantity.base = summand;
    quantity.weight = scale;
    return quantity;
  }

  const Encoding& encoding_;
  const std::vector<Slot>& slots_;
  const std::vector<Sample>& samples_;
  Extents shape_;
  int64_t corner_columns_;
  std::vector<Series> slot_values_;
};

}  // namespace

Term Quantity::Expression() const {
  Term term = sums ? Applied(kSum, base) : base;
  if (!weight.empty()) term = Product(weight, term);
  if (!addend) return Scaled(factor, term);
  if (factor > 0 && !sums && *addend != 0) return Plus(Scaled(factor, term), *addend);
  return Applied(factor < 0 ? kSubtract : kAdd, NumberTerm(*addend),
                 Scaled(std::abs(factor), term));
}

std::vector<double> Quantity::Values(const Encoding& encoding, const Sample& sample,
                                     Extents shape) const {
  std::vector<double> values = Evaluate(encoding, base, sample, shape, sums ? Extents{} : cell);
  if (sums) {
    const int64_t count = Area(CellCount(cell, shape));
    const int64_t length = Area(shape) / count;
    for (int64_t i = 0; i < count; ++i)
      values[i] = std::accumulate(&values[i * length], &values[i * length] + length, 0.0);
    values.resize(count);
  }
  if (!weight.empty()) {
    std::ranges::transform(values, Evaluate(encoding, weight, sample, shape, cell), values.begin(),
                           std::multiplies());
  }
  for (double& value : values) value = addend ? factor * value + *addend : factor * value;
  return values;
}

std::vector<Guess> GuessQuantities(const Encoding& encoding, const std::vector<Slot>& slots,
                                   const std::vector<Sample>& samples, int64_t columns,
                                   Extents corner) {
  Guesser guesser(encoding, slots, samples, {corner.rows, columns}, corner.columns);
  for (const Term& base : BasesOf(encoding, false)) guesser.TryAsItIs(base);
  const auto of_first_slot = [](const Guess& guess) { return guess.slot == 0; };
  if (std::ranges::none_of(guesser.guesses, of_first_slot)) {
    for (const Term& base : BasesOf(encoding, true)) guesser.TrySums(base);
  }
  std::ranges::stable_sort(guesser.guesses, {}, [](const Guess& guess) {
    return std::pair(guess.slot, guess.quantity.addend.has_value());
  });
  return std::move(guesser.guesses);
}

}  // namespace tfmt::learning
