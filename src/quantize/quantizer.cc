#include "quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace tfmt {
namespace {

// The numbers of `dial` that are `step` further on, where it has such numbers.
Cells Stepped(const Dial& dial, const Cells& numbers, int step, Arena& arena) {
  const Cells result = arena.New(numbers.count, 1);
  const auto end = static_cast<uint8_t>(step > 0 ? dial.levels().count - 1 : 0);
  const uint8_t* from = numbers.data;
  uint8_t* to = result.data;
  const int64_t count = numbers.size();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    to[i] = static_cast<uint8_t>(from[i] + (from[i] == end ? 0 : step));
  return result;
}

// Takes `tried` into `best` for each group whose error is below the least so far.
void KeepWhereLower(const float* errors, const float* least, const Cells& tried, Cells& best) {
  const uint8_t* from = tried.data;
  uint8_t* to = best.data;
  const int64_t count = tried.size();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const auto lower = static_cast<uint8_t>(-int{errors[i] < least[i]});
    to[i] = (from[i] & lower) | (to[i] & ~lower);
  }
}

}  // namespace

absl::StatusOr<Quantizer> Quantizer::Create(Format format, const FormulaRoutine& formula) {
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
  return Quantizer(format, formula, *std::move(dials));
}

Quantizer::Quantizer(Format format, const FormulaRoutine& formula, Dials dials)
    : format_(format), encoding_(*EncodingOf(format)), formula_(formula), dials_(std::move(dials)) {
  Levels codes = dials_.code.levels();
  const Dial* scale = dials_.scale.finest();
  // A scale could not bring the largest wide float down to ordinary values, so those codes go to 1.
  const bool scale_reaches = scale != nullptr && codes.highest < 0x1p17F &&
                             !dials_.scale.has_two_levels() && scale->levels().count == 0 &&
                             scale->extreme() > 0x1p100F;
  if (codes.count == 0 && !scale_reaches) codes = {-1, 1, nullptr, 0};
  // A zero that is a field starts in the middle of the codes.
  rule_.zero = formula[kZero].constant().value_or(std::ceil((codes.lowest + codes.highest) / 2));
  rule_.bottom = codes.lowest - rule_.zero;
  rule_.top = codes.highest - rule_.zero;
  for (int i = 0; codes.values != nullptr && i < codes.count; ++i)
    listed_.push_back(codes.values[i] - rule_.zero);
  ChooseRule();
  ChooseSurvey();
}

void Quantizer::ChooseRule() {
  using enum Encoding::Rule;
  const Dial* scale = dials_.scale.finest();
  const Dial* offset = dials_.offset.finest();
  const bool free_zero = dials_.zero.finest() != nullptr;
  const int levels = dials_.code.levels().count;
  Encoding::Rule& name = rule_.name = encoding_.fit.rule;
  // Any search is slow with many levels, and gains little.
  searches_ = name == kSearch && !free_zero && scale != nullptr && levels > 0 && levels <= 256;
  if (name == kSearch) name = offset != nullptr || free_zero ? kRange : kSignedMax;
  if (name == kRange && offset == nullptr && !free_zero) name = kAbsMax;
  if (name == kSignedMax && scale != nullptr && scale->levels().lowest >= 0) name = kAbsMax;
  if (name != kRange || offset == nullptr) return;
  // Offsets that share a sign must be able to reach the negative values.
  const bool one_sign = dials_.offset.has_two_levels() && offset->levels().lowest >= 0;
  rule_.offsets = one_sign ? OffsetRule::kNotPositive : OffsetRule::kAny;
}

void Quantizer::ChooseSurvey() {
  bool has_groups = false;
  for (const DialProduct* term : {&dials_.zero, &dials_.scale, &dials_.offset}) {
    if (term->finest() == nullptr) continue;
    // kWholeAxis is 0, so it is a multiple of every size.
    group_ = Finest(group_, encoding_.fields[term->finest()->field()].cell);
    has_groups = true;
  }
  if (!has_groups) group_ = {kWholeAxis, kWholeAxis};
  absl::InlinedVector<Extents, 2> shared;
  for (const Encoding::Field& field : encoding_.fields) {
    if (InFormula(encoding_, field) && field.cell.rows == kWholeAxis) shared.push_back(field.cell);
  }
  if (shared.empty() || std::ranges::count(shared, shared[0]) != std::ssize(shared)) return;
  // A search reads all values of a group.
  if (group_.rows != kWholeAxis || (group_ == shared[0] && !searches_)) surveyed_cell_ = shared[0];
}

absl::Status Quantizer::SetTerms(const Ranges& ranges, Extents size, AffineTerms& wanted,
                                 FieldCells& fields, Arena& arena) const {
  bool fits = dials_.scale.Approach(wanted.scale, size, fields, arena) &&
              dials_.offset.Approach(wanted.offset, size, fields, arena);
  if (fits && rule_.name == Encoding::Rule::kRange && rule_.offsets == OffsetRule::kNone) {
    const Cells steps = Quotient(ranges.lows, formula_[kScale].Run(fields, arena), arena);
    wanted.zero = Combine(Op::kSubtract, arena.Constant(rule_.bottom + rule_.zero), steps, arena);
    // A scale that was rounded down may ask for a zero past the last code.
    wanted.zero = Combine(Op::kMinimum, wanted.zero, arena.Constant(rule_.top + rule_.zero), arena);
  }
  if (fits && dials_.zero.Approach(wanted.zero, size, fields, arena)) return absl::OkStatus();
  return Invalid("these values are too large for the scales of ", format_.name());
}

void Quantizer::Polish(ScaleSearch& search, Extents groups, FieldCells& fields,
                       Arena& arena) const {
  absl::InlinedVector<const Dial*, 2> dials;
  for (const DialProduct* term : {&dials_.scale, &dials_.offset}) {
    const Dial* dial = term->finest();
    if (dial == nullptr) continue;
    // Only a number that is a group's own can be judged by that group's error.
    if (fields[dial->field()].count != groups) return;
    if (dial->counts() && dial->levels().count <= 256) dials.push_back(dial);
  }
  if (dials.empty()) return;
  const auto errors_with = [&](const FieldCells& numbers) {
    return search.Errors(formula_[kScale].Run(numbers, arena),
                         formula_[kOffset].Run(numbers, arena));
  };
  constexpr std::array<int, 2> kNeighbours[] = {{1, 0},  {-1, 0}, {0, 1},  {1, 1},
                                                {-1, 1}, {0, -1}, {1, -1}, {-1, -1}};
  const FieldCells first = fields;
  Cells least = errors_with(first);
  for (const Dial* dial : dials)
    fields[dial->field()] = Stepped(*dial, first[dial->field()], 0, arena);
  for (const auto steps : kNeighbours) {
    if (steps[1] != 0 && dials.size() == 1) return;
    FieldCells tried = first;
    for (size_t k = 0; k < dials.size(); ++k)
      tried[dials[k]->field()] = Stepped(*dials[k], first[dials[k]->field()], steps[k], arena);
    const Cells errors = errors_with(tried);
    for (const Dial* dial : dials)
      KeepWhereLower(errors.floats(), least.floats(), tried[dial->field()], fields[dial->field()]);
    least = Combine(Op::kMinimum, errors, least, arena);
  }
}

absl::StatusOr<Fitted> Quantizer::Fit(const PanelValues& values, const Ranges* surveyed,
                                      Arena& arena) const {
  FieldCells fields(encoding_.fields.size());
  const bool groups_are_surveyed = surveyed != nullptr && group_.rows == kWholeAxis;
  if (surveyed != nullptr && !groups_are_surveyed) {
    AffineTerms wanted = rule_.Cover(*surveyed, arena);
    const Extents first_rows = {encoding_.unit.rows, values.count.columns};
    TFMT_RETURN_IF_ERROR(SetTerms(*surveyed, first_rows, wanted, fields, arena));
    for (size_t i = 0; i < fields.size(); ++i) {
      if (encoding_.fields[i].cell.rows != kWholeAxis) fields[i] = {};
    }
  }
  const Extents groups = CellCount(group_, values.count);
  TFMT_ASSIGN_OR_RETURN(const Ranges ranges,
                        groups_are_surveyed ? *surveyed : FindRanges(values, groups, arena));
  AffineTerms wanted = rule_.Cover(ranges, arena);
  std::optional<ScaleSearch> search;
  if (searches_) {
    const Levels levels = {rule_.bottom, rule_.top, listed_.empty() ? nullptr : listed_.data(),
                           dials_.code.levels().count};
    wanted.offset = Spread(wanted.offset, groups, arena);
    search.emplace(values, groups, levels, arena)
        .Improve(wanted.scale, wanted.offset, rule_.offsets);
  }
  TFMT_RETURN_IF_ERROR(SetTerms(ranges, values.count, wanted, fields, arena));
  if (search) Polish(*search, groups, fields, arena);

  // With `unrounded`, the codes are chosen for the scale and the offset that were wanted.
  const bool unrounded = encoding_.fit.unrounded && dials_.scale.finest() != nullptr;
  wanted.zero = formula_[kZero].Run(fields, arena);
  if (!unrounded) wanted.scale = formula_[kScale].Run(fields, arena);
  if (!unrounded || dials_.offset.finest() == nullptr)
    wanted.offset = formula_[kOffset].Run(fields, arena);
  return Fitted{std::move(fields), wanted};
}

bool Quantizer::TakesShortFloats(int64_t columns) const {
  const auto whole_steps = [&](const Encoding::Field& field) {
    const bool is_term =
        InFormula(encoding_, field) && &field != &encoding_.fields[dials_.code.field()];
    return !is_term || field.cell.columns % kCodeStep == 0;
  };
  return !searches_ && dials_.has_byte_codes() && columns % kCodeStep == 0 && FloatLanes() > 1 &&
         std::ranges::all_of(encoding_.fields, whole_steps);
}

bool Quantizer::SurelyHolds(float size, Arena& arena) const {
  constexpr float kMargin = 16;
  size *= kMargin;
  if (!std::isfinite(2 * size)) return false;
  constexpr std::pair<float, float> kRanges[] = {{-1, 1}, {-1, 0}, {0, 1}, {-1, -1}, {1, 1}};
  return std::ranges::all_of(kRanges, [&](std::pair<float, float> ends) {
    const Ranges ranges = {arena.Constant(ends.first * size), arena.Constant(ends.second * size)};
    AffineTerms wanted = rule_.Cover(ranges, arena);
    FieldCells fields(encoding_.fields.size());
    return SetTerms(ranges, {}, wanted, fields, arena).ok();
  });
}

}  // namespace tfmt
