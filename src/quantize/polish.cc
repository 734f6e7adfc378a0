#include "quantize/polish.h"

#include <algorithm>
#include <cmath>

namespace tfmt {
namespace {

Extents CommonCells(Extents a, Extents b) {
  return {std::gcd(a.rows, b.rows), std::gcd(a.columns, b.columns)};
}

// Calls `visit(i, j)` for each of `fine` cells, where j is the one of `coarse` cells that holds it.
template <typename Visit>
void ForEachNestedCell(Extents fine, Extents coarse, Visit visit) {
  const int64_t across = fine.columns / coarse.columns;
  int64_t i = 0;
  for (int64_t row = 0; row < fine.rows; ++row) {
    const int64_t first = row / (fine.rows / coarse.rows) * coarse.columns;
    for (int64_t j = first; j < first + coarse.columns; ++j) {
      for (const int64_t end = i + across; i < end; ++i) visit(i, j);
    }
  }
}

// For each of `count` cells, a byte of ones if the sum of `errors` in it is below that of `least`.
Cells WhereLower(Cells errors, const Cells& least, Extents count, Arena& arena) {
  const float* bound = least.floats();
  if (count != errors.count) {
    const Cells sums = arena.New({2, Area(count)});
    float* own = sums.floats();
    float* others = own + Area(count);
    std::fill_n(own, sums.size(), 0.F);
    ForEachNestedCell(errors.count, count, [&](int64_t i, int64_t j) {
      own[j] += errors.floats()[i];
      others[j] += least.floats()[i];
    });
    errors = sums;
    bound = others;
  }
  const Cells lower = arena.New(count, 1);
  const float* x = errors.floats();
  uint8_t* out = lower.data;
  const int64_t size = lower.size();
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) out[i] = static_cast<uint8_t>(-int{x[i] < bound[i]});
  return lower;
}

template <typename Signed>
void BlendNumbers(const uint8_t* mask, const uint8_t* from, uint8_t* to, int64_t count) {
  using Number [[gnu::may_alias]] = Signed;
  const auto* taken = reinterpret_cast<const Number*>(from);
  auto* kept = reinterpret_cast<Number*>(to);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const int32_t takes = -(mask[i] & 1);
    kept[i] = static_cast<Signed>((taken[i] & takes) | (kept[i] & ~takes));
  }
}

// Copies the numbers of `from` into `to` in the cells that `mask` marks.
void TakeWhere(const Cells& mask, const Cells& from, const Cells& to, Arena& arena) {
  const auto blend = to.bytes == 1   ? BlendNumbers<int8_t>
                     : to.bytes == 2 ? BlendNumbers<int16_t>
                                     : BlendNumbers<int32_t>;
  blend(Spread(mask, to.count, arena).data, from.data, to.data, to.size());
}

// Fits r = a * u + b * v by least squares, from the sums of their products.
struct TwoFactors {
  std::pair<float, float> Solve() const {
    const double determinant = uu * vv - uv * uv;
    if (determinant > 1e-6 * uu * vv)
      return {(ur * vv - vr * uv) / determinant, (vr * uu - ur * uv) / determinant};
    if (uu > 0) return {ur / uu, 0};
    return {0, vv > 0 ? vr / vv : 0};
  }

  double uu = 0;
  double uv = 0;
  double vv = 0;
  double ur = 0;
  double vr = 0;
};

}  // namespace

Polisher::Polisher(const FormulaRoutine& formula, const Dials& dials, const FitRule& rule,
                   GroupErrors& errors, const FieldCells& fixed, const FieldCells& first,
                   Arena& arena)
    : formula_(formula),
      dials_(dials),
      rule_(rule),
      errors_(errors),
      fixed_(fixed),
      arena_(arena),
      best_(CopyOf(first)),
      least_(arena.New(errors.groups())) {
  std::copy_n(Measure(formula_.Terms(best_, arena)).rr, least_.size(), least_.floats());
}

bool Polisher::IsFree(const Dial* dial) const {
  return dial != nullptr && fixed_[dial->field()].data == nullptr;
}

Extents Polisher::Enclosing(Extents count, const Dial& dial) const {
  return CommonCells(count, best_[dial.field()].count);
}

FieldCells Polisher::CopyOf(const FieldCells& fields) const {
  FieldCells copy = fields;
  for (Cells& cells : copy) {
    if (cells.data != nullptr) cells = CopyOfCells(cells, arena_);
  }
  return copy;
}

const Moments& Polisher::Measure(const AffineTerms& terms) {
  Lines lines = {Spread(terms.scale, errors_.groups(), arena_).floats(), nullptr};
  Cells offsets = terms.offset;
  if (dials_.zero.finest() != nullptr) {
    const Cells shift = Combine(Op::kSubtract, arena_.Constant(rule_.zero), terms.zero, arena_);
    offsets =
        Combine(Op::kAdd, offsets, Combine(Op::kMultiply, terms.scale, shift, arena_), arena_);
  }
  if (dials_.zero.finest() != nullptr || formula_[kOffset].constant() != 0)
    lines.offsets = Spread(offsets, errors_.groups(), arena_).floats();
  return errors_.Measure(lines);
}

void Polisher::Try(const FieldCells& tried, Extents count) {
  const Cells errors = {reinterpret_cast<uint8_t*>(Measure(formula_.Terms(tried, arena_)).rr),
                        errors_.groups()};
  const Cells lower = WhereLower(errors, least_, count, arena_);
  TakeWhere(lower, errors, least_, arena_);
  for (size_t i = 0; i < best_.size(); ++i) {
    if (best_[i].data != nullptr && CommonCells(best_[i].count, count) == count)
      TakeWhere(lower, tried[i], best_[i], arena_);
  }
}

void Polisher::TryAll(const FieldCells& fields) {
  Extents count = errors_.groups();
  for (size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].data != nullptr && fixed_[i].data == nullptr)
      count = CommonCells(count, fields[i].count);
  }
  Try(fields, count);
}

Cells Polisher::Neighbours(const Dial& dial, const FieldCells& fields, int step) const {
  const bool is_zero = &dial == dials_.zero.finest();
  if (!is_zero && !dial.is_wide_float()) return dial.Step(fields[dial.field()], step, arena_);
  const Cells value = dial.routine().Run(fields, arena_);
  const auto steps = static_cast<float>(step);
  if (!is_zero) {
    // This moves the outermost levels by about a third of the distance between two.
    const float change = std::min(0.6F / static_cast<float>(errors_.levels().count), 0.1F);
    const Cells moved = Combine(Op::kMultiply, value, arena_.Constant(1 + steps * change), arena_);
    return dial.SetWithin(moved, RangeOf(moved), arena_);
  }
  // Runtimes expect a zero to be one of the codes.
  Cells moved = Combine(Op::kAdd, value, arena_.Constant(steps), arena_);
  moved = Combine(Op::kMinimum, moved, arena_.Constant(rule_.top + rule_.zero), arena_);
  moved = Combine(Op::kMaximum, moved, arena_.Constant(rule_.bottom + rule_.zero), arena_);
  return dial.Set(moved, arena_);
}

void Polisher::TryNeighbours() {
  const Dial* scale = dials_.scale.finest();
  const Dial* shift = rule_.fits_zero ? dials_.zero.finest() : dials_.offset.finest();
  // The search has already chosen a wide float well, unless its partner was rounded.
  if (!IsFree(shift) || shift->is_wide_float()) shift = nullptr;
  if (!IsFree(scale) || (scale->is_wide_float() && shift == nullptr)) scale = nullptr;
  Extents count = errors_.groups();
  for (const Dial* dial : {scale, shift}) count = dial != nullptr ? Enclosing(count, *dial) : count;
  const int scale_reach = scale != nullptr ? 1 : 0;
  const int shift_reach = shift != nullptr ? 1 : 0;
  const FieldCells center = CopyOf(best_);
  FieldCells tried = center;
  for (int i = -scale_reach; i <= scale_reach; ++i) {
    if (scale != nullptr) tried[scale->field()] = Neighbours(*scale, center, i);
    for (int j = -shift_reach; j <= shift_reach; ++j) {
      if (i == 0 && j == 0) continue;
      if (shift != nullptr) tried[shift->field()] = Neighbours(*shift, center, j);
      Try(tried, count);
    }
  }
}

bool Polisher::Refit() {
  const Dial* scale = dials_.scale.coarsest();
  const Dial* offset = dials_.offset.coarsest();
  if (!IsFree(scale) || !scale->is_wide_float()) return false;
  const Extents count = best_[scale->field()].count;
  if (!IsFree(offset) || !offset->is_wide_float() || best_[offset->field()].count != count)
    offset = nullptr;
  if (CommonCells(errors_.groups(), count) != count) return false;

  // u is what the scale adds to a value, and v what the offset adds.
  const AffineTerms terms = formula_.Terms(best_, arena_);
  const Moments& m = Measure(terms);
  const float* scales = Spread(terms.scale, errors_.groups(), arena_).floats();
  const float* offsets = Spread(terms.offset, errors_.groups(), arena_).floats();
  const float* zeros = Spread(terms.zero, errors_.groups(), arena_).floats();
  std::vector<TwoFactors> fits(Area(count));
  ForEachNestedCell(errors_.groups(), count, [&](int64_t i, int64_t j) {
    const double s = scales[i];
    const double v = offset != nullptr ? offsets[i] : 0;
    const double z = zeros[i] - rule_.zero;
    const double w = errors_.weights()[i];
    fits[j].uu += s * s * (m.qq[i] + z * (z * w - 2 * m.q[i]));
    fits[j].uv += s * v * (m.q[i] - z * w);
    fits[j].vv += v * v * w;
    fits[j].ur += s * (m.qr[i] - z * m.r[i]);
    fits[j].vr += v * m.r[i];
  });
  const Cells factors[] = {arena_.New(count), arena_.New(count)};
  for (int64_t j = 0; j < Area(count); ++j) {
    const auto [a, b] = fits[j].Solve();
    const bool is_sound = std::abs(a) < 0.5F && std::abs(b) < 0.5F;
    factors[0].floats()[j] = is_sound ? 1 + a : 1;
    factors[1].floats()[j] = is_sound ? 1 + b : 1;
  }
  FieldCells tried = best_;
  for (const auto& [dial, factor] : {std::pair(scale, factors[0]), {offset, factors[1]}}) {
    if (dial == nullptr) continue;
    const Cells moved = Combine(Op::kMultiply, dial->routine().Run(best_, arena_), factor, arena_);
    tried[dial->field()] = dial->SetWithin(moved, RangeOf(moved), arena_);
  }
  Try(tried, count);
  return true;
}

}  // namespace tfmt
