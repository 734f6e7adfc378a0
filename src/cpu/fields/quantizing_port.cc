#include "cpu/fields/quantizing_port.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "cpu/kernels/one_element.h"
#include "cpu/plan/tuning.h"

namespace tfmt {
namespace {

// The rows of `size` at `first`, `pitch` values of `dtype` apart, as cells that are padded to
// `padded`. They stay where they are if they can, and otherwise become f32.
PanelValues DenseValues(const uint8_t* first, DType dtype, int64_t pitch, Extents size,
                        Extents padded, bool may_stay, Arena& arena) {
  const int bytes = BitWidth(dtype) / 8;
  const bool one_run = size == padded && (size.rows == 1 || pitch == size.columns);
  if (may_stay && one_run && Area(size) % kCodeStep == 0 &&
      reinterpret_cast<uintptr_t>(first) % bytes == 0)
    return {{const_cast<uint8_t*>(first), size, bytes}, dtype};
  const Cells values = arena.New(padded);
  if (size != padded) std::fill_n(values.floats(), values.size(), 0.F);
  if (one_run) size = {1, Area(size)};
  for (int64_t row = 0; row < size.rows; ++row)
    CastLanes(first + row * pitch * bytes, dtype, values.data + row * values.row_bytes(),
              DType::kF32, size.columns);
  return {values};
}

// The weights of the rows of `size` whose indices start at `first` and are `pitch` apart. Padding
// weighs nothing.
Cells DenseWeights(const Importance& importance, int64_t first, int64_t pitch, Extents size,
                   Extents padded, Arena& arena) {
  const Cells weights = arena.New(padded);
  if (size != padded) std::fill_n(weights.floats(), weights.size(), 0.F);
  for (int64_t row = 0; row < size.rows; ++row)
    importance.Fill(first + row * pitch, size.columns, weights.floats() + row * padded.columns);
  return weights;
}

// The first of the cells of this width that `column` can be in.
int64_t CellAt(int64_t column, int64_t width) { return width == kWholeAxis ? 0 : column / width; }

}  // namespace

QuantizingPort::QuantizingPort(const Planes& planes, int64_t shift, const Layout& view, DType dtype,
                               const Importance* importance)
    : WritingPort(planes, shift, {.view = Coverage::Of(view, planes), .agreed = true}),
      view_(view),
      dtype_(dtype),
      importance_(importance),
      quantizer_(*planes.plan->quantizer()) {}

FieldGrid QuantizingPort::GridFor(const Planes& planes) {
  FieldGrid grid = planes.Grid();
  const std::optional<Extents> surveyed = planes.plan->quantizer()->surveyed_cell();
  for (const Encoding::Field& field : planes.encoding().fields) {
    const bool fitted = InFormula(planes.encoding(), field) && field.cell != surveyed;
    if (field.cell.rows == kWholeAxis && fitted) grid.unit.rows = grid.size.rows;
    if (field.cell.columns == kWholeAxis && (fitted || field.cell.rows != kWholeAxis))
      grid.unit.columns = grid.size.columns;
  }
  // The floats of a panel are read twice.
  grid.tile_values = std::max<int64_t>(grid.tile_values / 4, CurrentTuning().tile_traffic / 8);
  return grid;
}

// New values need new scales, so they must fill every cell that they touch.
absl::Status QuantizingPort::CheckWholeCells(const Rect& rect) const {
  const Encoding& encoding = planes_.encoding();
  const Coverage& view = sharing_.view;
  for (const Encoding::Field& field : encoding.fields) {
    if (!InFormula(encoding, field)) continue;
    const auto fills = [&](int64_t Extents::*axis, bool in_view) {
      const int64_t extent = planes_.size.*axis;
      const bool whole = field.cell.*axis == kWholeAxis;
      if (whole && in_view && field.cell == quantizer_.surveyed_cell()) return true;
      const int64_t cell = whole ? extent : field.cell.*axis;
      return rect.first.*axis % cell == 0 &&
             (rect.End(axis) % cell == 0 || rect.End(axis) == extent);
    };
    // A group may have its columns anywhere in a row.
    if (fills(&Extents::rows, view.whole_columns) && fills(&Extents::columns, view.whole_rows) &&
        (encoding.groups < 0 || view.whole_rows)) {
      continue;
    }
    return absl::FailedPreconditionError(
        Cat("cannot write to ", view_.ToString(), ": in ", view_.format().name(), ", each ",
            ExtentsText(field.cell), " values share one number of field ", field.name,
            ", so the write would change their neighbours; write whole blocks, set a field, or "
            "decode first"));
  }
  return absl::OkStatus();
}

absl::Status QuantizingPort::Survey(const Rect& rect, const PanelValues& values,
                                    Arena& arena) const {
  const Extents cell = quantizer_.surveyed_cell().value_or(Extents{kWholeAxis, kWholeAxis});
  PanelValues all = values;
  if (cell.columns == kWholeAxis) all.count = {1, values.size()};
  TFMT_ASSIGN_OR_RETURN(const Ranges ranges, FindRanges(all, CellCount(cell, all.count), arena));
  const std::lock_guard lock(mutex_);
  largest_ = std::max({largest_, LargestSize(ranges.lows), LargestSize(ranges.highs)});
  if (!needs_survey()) return absl::OkStatus();
  auto& ends = surveyed_[rect.matrix];
  ends.resize(CellCount(cell, Cover({.size = planes_.size}, planes_.encoding().unit).size).columns,
              {INFINITY, -INFINITY});
  auto* own = &ends[CellAt(rect.first.columns, cell.columns)];
  for (int64_t i = 0; i < ranges.lows.size(); ++i) {
    own[i] = {std::min(own[i].first, ranges.lows.floats()[i]),
              std::max(own[i].second, ranges.highs.floats()[i])};
  }
  return absl::OkStatus();
}

Ranges QuantizingPort::SurveyedIn(const Rect& part, Arena& arena) const {
  const Extents cell = *quantizer_.surveyed_cell();
  const Ranges ranges = {arena.New(CellCount(cell, part.size)),
                         arena.New(CellCount(cell, part.size))};
  const auto* own = &surveyed_.at(part.matrix)[CellAt(part.first.columns, cell.columns)];
  for (int64_t i = 0; i < ranges.lows.size(); ++i)
    std::tie(ranges.lows.floats()[i], ranges.highs.floats()[i]) = own[i];
  return ranges;
}

bool QuantizingPort::CannotFail() const {
  // Other rows may have put the columns into other groups.
  const bool sets_groups = planes_.encoding().groups < 0 || sharing_.view.whole_columns;
  return sets_groups && quantizer_.SurelyHolds(largest_, FreshPanelArena());
}

absl::Status QuantizingPort::Quantize(Patch& patch, const Rect& rect, const PanelValues& given,
                                      const Cells* weights, bool stores, Prefetcher& prefetcher,
                                      Arena& arena) const {
  const Encoding& encoding = planes_.encoding();
  const Rect& panel = patch.band().area();
  const Rect part = patch.PartOf(panel);
  const std::optional<Ranges> surveyed =
      needs_survey() ? std::optional(SurveyedIn(part, arena)) : std::nullopt;
  TFMT_ASSIGN_OR_RETURN(Fitted fitted,
                        quantizer_.Fit(given, surveyed ? &*surveyed : nullptr, weights, arena));
  const PanelValues& values = fitted.values;
  FieldCells& fields = fitted.fields;
  if (encoding.groups >= 0)
    fields[encoding.groups] = GroupsInOrder(encoding, part.first.columns, part.size.columns, arena);

  const Dials& dials = quantizer_.dials();
  const bool has_storer = planes_.plan->storer && dials.has_byte_codes() && rect == panel &&
                          KernelGroupSize(fitted.terms, panel.size) >= kCodeStep &&
                          panel.size.columns % planes_.plan->storer->record_columns == 0;
  if (stores && !has_storer)
    fields[dials.code.field()] =
        dials.CodesFor(values, fitted.terms, encoding.fit.rounding, prefetcher, arena);
  TFMT_RETURN_IF_ERROR(patch.Merge(panel, fields, arena));
  if (!stores) return absl::OkStatus();
  if (has_storer) {
    const CodeRows codes = *patch.band().CodesToStore(panel);
    GroupTerms terms = dials.EncodingTerms(fitted.terms, panel.size, arena);
    const EncodeKernel kernel =
        EncodeKernelOf(values.dtype, codes.shape, encoding.fit.rounding, terms.size);
    const auto highest = static_cast<float>(dials.code.levels().count - 1);
    const int64_t count = codes.adjacent ? values.size() : panel.size.columns;
    for (int64_t row = 0; row * count < values.size(); ++row) {
      kernel(values.data + row * count * values.bytes, terms, highest, codes[row], count,
             prefetcher);
      for (const float** term : {&terms.zeros, &terms.scales, &terms.offsets})
        *term += count / terms.size;
    }
  }
  patch.Store(panel, std::move(fields), has_storer ? dials.code.field() : -1, arena);
  patch.band().Flush();
  return absl::OkStatus();
}

void QuantizingPort::Move(const ValueRuns& runs, const MoveArgs& args) const {
  ValueRuns own = runs;
  own.first.to += shift_;
  ForEachRect(own, nullptr, &planes_, [&](Offsets first, Extents size, Offsets pitch) {
    Try(first.to, [&]() -> absl::Status {
      const Rect rect = planes_.RectAt(first.to, size);
      TFMT_RETURN_IF_ERROR(CheckWholeCells(rect));
      Patch patch(planes_, rect, planes_.RowStep(size, pitch.to), sharing_, FreshBandArena());
      Arena& arena = FreshPanelArena();
      const bool may_stay = dtype_ == DType::kF32 ||
                            (importance_ == nullptr && quantizer_.TakesShortFloats(size.columns));
      const PanelValues values =
          DenseValues(args.from + first.from * BitWidth(dtype_) / 8, dtype_, pitch.from, size,
                      patch.PartOf(patch.band().area()).size, may_stay, arena);
      // A panel stores nothing until it cannot fail, so one alone needs no other pass.
      const bool alone = Area(size) == view_.element_count() && !needs_survey();
      if (alone) done_ = true;
      if (phase_ == Phase::kSurvey && !alone) return Survey(rect, values, arena);
      if (old_bytes_ != nullptr && !alone) TFMT_RETURN_IF_ERROR(old_bytes_->Keep(patch.band()));
      const Cells weights = importance_ == nullptr ? Cells()
                                                   : DenseWeights(*importance_, first.to, pitch.to,
                                                                  size, values.count, arena);
      return Quantize(patch, rect, values, importance_ == nullptr ? nullptr : &weights,
                      phase_ != Phase::kCheck, *args.prefetcher, arena);
    });
  });
}

}  // namespace tfmt
