#include "quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "quantize/polish.h"

namespace tfmt {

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
  ChooseRule();
  const bool is_whole = codes.values == nullptr && rule_.bottom == std::floor(rule_.bottom);
  for (int i = 0; can_search_ && !is_whole && i < codes.count; ++i) {
    listed_.push_back(codes.values != nullptr ? codes.values[i] - rule_.zero
                                              : rule_.bottom + static_cast<float>(i));
  }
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
  can_search_ = scale != nullptr && levels > 0 && levels <= kMostSearchedLevels;
  searches_ = name == kSearch && can_search_;
  if (name == kSearch) name = offset != nullptr || free_zero ? kRange : kSignedMax;
  if (name == kRange && offset == nullptr && !free_zero) name = kAbsMax;
  if (name == kSignedMax && scale != nullptr && scale->levels().lowest >= 0) name = kAbsMax;
  rule_.fits_zero = name == kRange && offset == nullptr;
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
  if (fits && rule_.fits_zero) {
    const Cells steps = Quotient(ranges.lows, formula_[kScale].Run(fields, arena), arena);
    wanted.zero = Combine(Op::kSubtract, arena.Constant(rule_.bottom + rule_.zero), steps, arena);
    // A scale that was rounded down may ask for a zero past the last code.
    wanted.zero = Combine(Op::kMinimum, wanted.zero, arena.Constant(rule_.top + rule_.zero), arena);
  }
  if (fits && dials_.zero.Approach(wanted.zero, size, fields, arena)) return absl::OkStatus();
  return Invalid("these values are too large for the scales of ", format_.name());
}

Levels Quantizer::SearchedLevels() const {
  const int count = dials_.code.levels().count;
  if (!listed_.empty()) return {rule_.bottom, rule_.top, listed_.data(), count};
  // The rule abs_max leaves out a level that has no opposite, such as -128, and runtimes rely on
  // it.
  const float reach = std::min(-rule_.bottom, rule_.top);
  if (encoding_.fit.rule != Encoding::Rule::kAbsMax || reach <= 0)
    return {rule_.bottom, rule_.top, nullptr, count};
  return {-reach, reach, nullptr, 2 * static_cast<int>(reach) + 1};
}

void Quantizer::Search(const Ranges& ranges, const Cells* weights, const FieldCells& fixed,
                       Fitted& fitted, Arena& arena) const {
  const Levels levels = SearchedLevels();
  GroupErrors errors(fitted.values, weights, ranges.lows.count, levels, arena);
  // Models often ignore a huge input by weights near 0, and without an importance nothing tells
  // which those are. So 0 should be a level, if the offset is fine enough to make it one.
  if (weights == nullptr && rule_.offsets == OffsetRule::kAny && levels.values == nullptr &&
      !dials_.offset.has_two_levels())
    errors.FavourZero(ranges, arena);
  const SearchSpace space = {.offsets = rule_.fits_zero ? OffsetRule::kAny : rule_.offsets,
                             .either_sign = rule_.name == Encoding::Rule::kSignedMax,
                             .is_weighed = weights != nullptr};
  AffineTerms wanted = SearchLines(errors, ranges, space, arena);
  wanted.zero = arena.Constant(rule_.zero);
  Ranges covered = ranges;
  if (rule_.fits_zero) {
    const Cells lowest = Combine(Op::kMultiply, wanted.scale, arena.Constant(rule_.bottom), arena);
    covered.lows = Combine(Op::kAdd, lowest, wanted.offset, arena);
  }
  Polisher polisher(formula_, dials_, rule_, errors, fixed, fitted.fields, arena);
  FieldCells found = fixed;
  if (SetTerms(covered, fitted.values.count, wanted, found, arena).ok()) polisher.TryAll(found);
  polisher.TryNeighbours();
  // A float that was chosen before finer fields were rounded may no longer be the best.
  const bool is_rounded = dials_.scale.has_two_levels() || rule_.fits_zero;
  if (is_rounded && polisher.Refit() && space.is_weighed) polisher.TryNeighbours();
  fitted.fields = polisher.best();
  fitted.terms = formula_.Terms(fitted.fields, arena);
  if (levels.count == dials_.code.levels().count) return;

  // The values are cut off, so that they get no code that the search left out.
  const Cells reach =
      Combine(Op::kMultiply, fitted.terms.scale, arena.Constant(levels.highest), arena);
  const Cells most = Combine(Op::kAdd, fitted.terms.offset, reach, arena);
  const Cells least = Combine(Op::kSubtract, fitted.terms.offset, reach, arena);
  const Cells high = Combine(Op::kMaximum, most, least, arena);
  const Cells low = Combine(Op::kMinimum, most, least, arena);
  const Cells own = Combine(Op::kMinimum, high, CopyOfCells(fitted.values, arena), arena);
  fitted.values = {Combine(Op::kMaximum, low, own, arena)};
}

absl::StatusOr<Fitted> Quantizer::Fit(const PanelValues& values, const Ranges* surveyed,
                                      const Cells* weights, Arena& arena) const {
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
  const FieldCells fixed = fields;
  TFMT_RETURN_IF_ERROR(SetTerms(ranges, values.count, wanted, fields, arena));
  if (searches_ || (weights != nullptr && can_search_ && !groups_are_surveyed)) {
    Fitted fitted = {std::move(fields), {}, values};
    Search(ranges, weights, fixed, fitted, arena);
    return fitted;
  }

  // With `unrounded`, the codes are chosen for the scale and the offset that were wanted.
  const bool unrounded = encoding_.fit.unrounded && dials_.scale.finest() != nullptr;
  wanted.zero = formula_[kZero].Run(fields, arena);
  if (!unrounded) wanted.scale = formula_[kScale].Run(fields, arena);
  if (!unrounded || dials_.offset.finest() == nullptr)
    wanted.offset = formula_[kOffset].Run(fields, arena);
  return Fitted{std::move(fields), wanted, values};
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
