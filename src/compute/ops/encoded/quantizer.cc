#include "compute/ops/encoded/quantizer.h"

#include <algorithm>
#include <cmath>

#include "core/status.h"

namespace tfmt {
namespace {

// The first value of a group whose size is `size`. ggml takes that one, so it decides the sign.
float FirstOfSize(const Cells& values, Extents groups, int64_t group, float size) {
  const Extents cell = {values.count.rows / groups.rows, values.count.columns / groups.columns};
  for (int64_t row = 0; row < cell.rows; ++row) {
    const float* first = values.floats() +
                         (group / groups.columns * cell.rows + row) * values.count.columns +
                         group % groups.columns * cell.columns;
    const float* found =
        std::find_if(first, first + cell.columns, [&](float x) { return std::abs(x) == size; });
    if (found != first + cell.columns) return *found;
  }
  return size;
}

}  // namespace

absl::StatusOr<Quantizer> Quantizer::Create(Format format) {
  const Encoding& encoding = *EncodingOf(format);
  if (encoding.fit.rule == Encoding::Rule::kNone) {
    return absl::UnimplementedError(
        Cat(format.name(),
            " is read-only: it can be decoded and copied, but it has no rule for quantizing"));
  }
  std::optional<Dials> dials = Dials::For(encoding);
  if (!dials || dials->code.levels().lowest == dials->code.levels().highest) {
    return absl::UnimplementedError(
        Cat("cannot quantize to ", format.name(),
            ": each value needs a code of its own in one field, so that field needs k(...), and "
            "n(...) if its tile has several rows. The zero, scale and offset must be products "
            "whose factors each read one other field"));
  }
  return Quantizer(format, *std::move(dials));
}

Quantizer::Quantizer(Format format, Dials dials)
    : format_(format),
      encoding_(*EncodingOf(format)),
      dials_(std::move(dials)),
      rule_(encoding_.fit.rule) {
  using enum Encoding::Rule;
  const Levels codes = dials_.code.levels();
  const Dial* scale = dials_.scale.finest();
  const Dial* offset = dials_.offset.finest();
  const bool free_zero = dials_.zero.finest() != nullptr;
  Arena arena;
  zero_ = free_zero ? std::ceil((codes.lowest + codes.highest) / 2)
                    : *EvaluateTerm(encoding_, kZero, {}, arena).floats();
  for (int i = 0; codes.values != nullptr && i < codes.count; ++i)
    listed_.push_back(codes.values[i] - zero_);
  // Any search is slow with many levels, and gains little.
  searches_ =
      rule_ == kSearch && !free_zero && scale != nullptr && codes.count > 0 && codes.count <= 256;
  if (rule_ == kSearch) rule_ = offset != nullptr || free_zero ? kRange : kSignedMax;
  if (rule_ == kRange && offset == nullptr && !free_zero) rule_ = kAbsMax;
  if (rule_ == kSignedMax && scale != nullptr && scale->levels().lowest >= 0) rule_ = kAbsMax;
  if (rule_ == kRange && offset != nullptr) {
    // Offsets that share a sign must be able to reach the negative values.
    const bool one_sign = dials_.offset.has_two_levels() && offset->levels().lowest >= 0;
    offsets_ = one_sign ? ScaleSearch::OffsetRule::kNotPositive : ScaleSearch::OffsetRule::kAny;
  }
}

Levels Quantizer::levels() const {
  const Levels codes = dials_.code.levels();
  return {codes.lowest - zero_, codes.highest - zero_, listed_.empty() ? nullptr : listed_.data(),
          codes.count};
}

Extents Quantizer::GroupCount(Extents size) const {
  Extents count = {0, 0};
  for (const DialProduct* term : {&dials_.zero, &dials_.scale, &dials_.offset}) {
    if (term->finest() == nullptr) continue;
    const Extents own = CellCount(encoding_.fields[term->finest()->field()], size);
    count = {std::gcd(count.rows, own.rows), std::gcd(count.columns, own.columns)};
  }
  return count.rows == 0 ? Extents{} : count;
}

absl::StatusOr<Quantizer::Ranges> Quantizer::FindRanges(const Cells& values, Arena& arena) const {
  const Extents groups = GroupCount(values.count);
  Ranges ranges = {arena.New({values.count.rows, groups.columns}),
                   arena.New({values.count.rows, groups.columns})};
  float* lows = ranges.lows.floats();
  float* highs = ranges.highs.floats();
  const int64_t count = ranges.lows.size();
  int finite =
      CurrentArrayKernels().extremes(values.floats(), values.size() / count, lows, highs, count);
#pragma omp simd reduction(& : finite)
  for (int64_t i = 0; i < count; ++i) finite &= int{lows[i] > -INFINITY} & int{highs[i] < INFINITY};
  if (finite == 0) return Invalid("a tensor with NaN or infinite values cannot be quantized");
  const int64_t down = values.count.rows / groups.rows;
  for (int64_t i = 0; i < count && down > 1; ++i) {
    const int64_t row = i / groups.columns;
    const int64_t to = row / down * groups.columns + i % groups.columns;
    lows[to] = row % down == 0 ? lows[i] : std::min(lows[to], lows[i]);
    highs[to] = row % down == 0 ? highs[i] : std::max(highs[to], highs[i]);
  }
  ranges.lows.count = ranges.highs.count = groups;
  return ranges;
}

AffineTerms Quantizer::Cover(const Cells& values, const Ranges& ranges, Arena& arena) const {
  using enum Encoding::Rule;
  const Extents groups = ranges.lows.count;
  const int64_t count = Area(groups);
  float* lows = ranges.lows.floats();
  float* highs = ranges.highs.floats();
  const float bottom = levels().lowest;
  const float top = levels().highest;
  AffineTerms terms = {arena.Constant(zero_), arena.New(groups), arena.Constant(0)};
  float* scales = terms.scale.floats();
  if (rule_ == kRange) {
    // A zero must be one of the codes, so its range takes in 0.
    const float most_low = offsets_ == ScaleSearch::OffsetRule::kAny ? INFINITY : 0;
    const float least_high = offsets_ == ScaleSearch::OffsetRule::kNone ? 0 : -INFINITY;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      lows[i] = lows[i] < most_low ? lows[i] : most_low;
      scales[i] = ((highs[i] > least_high ? highs[i] : least_high) - lows[i]) / (top - bottom);
    }
    if (offsets_ != ScaleSearch::OffsetRule::kNone) {
      terms.offset = Combine(
          Encoding::Instruction::kSubtract, ranges.lows,
          Combine(Encoding::Instruction::kMultiply, terms.scale, arena.Constant(bottom), arena),
          arena);
    }
  } else if (rule_ == kSignedMax) {
    const float extreme = -bottom > top ? bottom : top;
    int ties = 0;
#pragma omp simd reduction(| : ties)
    for (int64_t i = 0; i < count; ++i) {
      scales[i] = (-lows[i] > highs[i] ? lows[i] : highs[i]) / extreme;
      ties |= int{-lows[i] == highs[i]};
    }
    for (int64_t i = 0; ties != 0 && i < count; ++i) {
      if (-lows[i] == highs[i]) scales[i] = FirstOfSize(values, groups, i, highs[i]) / extreme;
    }
  } else {
    const float reach = rule_ == kSymmetricRange ? (top - bottom) / 2
                        : bottom < 0 && top > 0  ? std::min(-bottom, top)
                                                 : std::max(-bottom, top);
    const float divisor = rule_ == kExponent ? 1 : reach;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      scales[i] = std::abs(-lows[i] > highs[i] ? lows[i] : highs[i]) / divisor;
    for (int64_t i = 0; rule_ == kExponent && i < count; ++i) {
      if (scales[i] > 0) scales[i] = std::ldexp(1.F, std::ilogb(scales[i]) - std::ilogb(reach));
    }
  }
  return terms;
}

void Quantizer::Polish(ScaleSearch& search, FieldCells& fields, Arena& arena) const {
  const auto errors_now = [&] {
    return search.Errors(EvaluateTerm(encoding_, kScale, fields, arena),
                         EvaluateTerm(encoding_, kOffset, fields, arena));
  };
  absl::InlinedVector<const Dial*, 2> dials;
  const Extents groups = GroupCount(fields[dials_.code.field()].count);
  for (const DialProduct* term : {&dials_.scale, &dials_.offset}) {
    const Dial* dial = term->finest();
    if (dial == nullptr) continue;
    // Only a number that is a group's own can be judged by that group's error.
    if (fields[dial->field()].count != groups) return;
    if (dial->counts() && dial->levels().count <= 256) dials.push_back(dial);
  }
  if (dials.empty()) return;
  const int64_t count = Area(groups);
  const FieldCells first = fields;
  // Attempt a changes the number of dial k by its k-th digit in base 3, where 2 stands for -1.
  const auto changed = [&](size_t k, const Cells& attempts) {
    const Cells numbers = arena.New(groups, 1);
    const uint8_t* from = first[dials[k]->field()].data;
    const auto last = static_cast<uint8_t>(dials[k]->levels().count - 1);
    const auto change = [&](float attempt) {
      return static_cast<int>(attempt) / (k == 0 ? 1 : 3) % 3;
    };
    const auto apply = [&](uint8_t number, int digit) {
      return static_cast<uint8_t>(number + (int{digit == 1} & int{number < last}) -
                                  (int{digit == 2} & int{number > 0}));
    };
    uint8_t* to = numbers.data;
    const int digit = change(*attempts.floats());
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] = apply(from[i], digit);
    for (int64_t i = 1; i < attempts.size(); ++i)
      to[i] = apply(from[i], change(attempts.floats()[i]));
    return numbers;
  };
  float* least = errors_now().floats();
  const Cells winners = Spread(arena.Constant(0), groups, arena);
  for (int attempt = 1; attempt < (dials.size() == 1 ? 3 : 9); ++attempt) {
    const auto number = static_cast<float>(attempt);
    for (size_t k = 0; k < dials.size(); ++k)
      fields[dials[k]->field()] = changed(k, arena.Constant(number));
    const float* errors = errors_now().floats();
    float* winner = winners.floats();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      // Attempts only rise, so the last improvement is the greatest.
      const float improved = errors[i] < least[i] ? number : 0;
      winner[i] = improved > winner[i] ? improved : winner[i];
      least[i] = errors[i] < least[i] ? errors[i] : least[i];
    }
  }
  for (size_t k = 0; k < dials.size(); ++k) fields[dials[k]->field()] = changed(k, winners);
}

absl::StatusOr<FieldCells> Quantizer::Run(const Cells& values, Prefetcher prefetcher,
                                          Arena& arena) const {
  TFMT_ASSIGN_OR_RETURN(const Ranges ranges, FindRanges(values, arena));
  AffineTerms wanted = Cover(values, ranges, arena);
  std::optional<ScaleSearch> search;
  if (searches_) {
    wanted.offset = Spread(wanted.offset, wanted.scale.count, arena);
    search.emplace(values, wanted.scale.count, levels(), arena)
        .Improve(wanted.scale, wanted.offset, offsets_);
  }
  FieldCells fields(encoding_.fields.size());
  bool fits = dials_.scale.Approach(wanted.scale, values.count, fields, arena) &&
              dials_.offset.Approach(wanted.offset, values.count, fields, arena);
  if (fits && rule_ == Encoding::Rule::kRange && offsets_ == ScaleSearch::OffsetRule::kNone) {
    const Cells steps =
        Quotient(ranges.lows, EvaluateTerm(encoding_, kScale, fields, arena), arena);
    wanted.zero = Combine(Encoding::Instruction::kSubtract,
                          arena.Constant(dials_.code.levels().lowest), steps, arena);
    // A scale that was rounded down may ask for a zero past the last code.
    const float highest = dials_.code.levels().highest;
    for (int64_t i = 0; i < wanted.zero.size(); ++i)
      wanted.zero.floats()[i] = std::min(wanted.zero.floats()[i], highest);
  }
  fits = fits && dials_.zero.Approach(wanted.zero, values.count, fields, arena);
  if (!fits) return Invalid("these values are too large for the scales of ", format_.name());
  fields[dials_.code.field()].count = values.count;
  if (search) Polish(*search, fields, arena);
  AffineTerms terms = wanted;
  if (encoding_.fit.unrounded && dials_.scale.finest() != nullptr) {
    terms.zero = EvaluateTerm(encoding_, kZero, fields, arena);
    if (dials_.offset.finest() == nullptr)
      terms.offset = EvaluateTerm(encoding_, kOffset, fields, arena);
  } else {
    terms = EvaluateTerms(encoding_, fields, arena);
  }
  dials_.SetCodes(values, terms, encoding_.fit.rounding, fields, prefetcher, arena);
  if (encoding_.groups >= 0)
    fields[encoding_.groups] = GroupsInOrder(encoding_, values.count.columns, arena);
  return fields;
}

}  // namespace tfmt
