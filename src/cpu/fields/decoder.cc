#include "cpu/fields/decoder.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/plan/tuning.h"
#include "layout/axis_map.h"

namespace tfmt {
namespace {

// Adds the fields that `term` reads to those that have been read.
void ReadFieldsOf(int term, Band& band, const Rect& panel, FieldCells& fields, Arena& arena) {
  for (const Encoding::Node& node : band.planes().encoding().terms[term]) {
    if (node.reads_field() && fields[node.field].data == nullptr)
      fields[node.field] = band.Read(node.field, panel, arena, term != kCode);
  }
}

}  // namespace

// Where values go.
struct Decoder::Target {
  uint8_t* first;
  int64_t pitch;  // In bytes.
  bool stream;
};

struct Decoder::Panel {
  // Decodes `rows` from row `first` on. Unless they are one run on both sides, their length must
  // be a multiple of kCodeStep.
  void Run(int64_t first, int64_t rows, const Target& target, Prefetcher& prefetcher) const {
    const bool one_run = codes.adjacent && target.pitch == columns * value_bytes;
    const int64_t count = one_run ? RoundUp(rows * columns, kCodeStep) : columns;
    const int64_t groups_per_row = columns / terms.size;
    for (int64_t row = 0; row < (one_run ? 1 : rows); ++row) {
      GroupTerms own = terms;
      const int64_t group = (first + row) * groups_per_row;
      own.scales += group;
      own.zeros += only_scales ? 0 : group;
      own.offsets += only_scales ? 0 : group;
      kernel(codes[first + row], own, target.first + row * target.pitch, count, target.stream,
             prefetcher);
    }
  }

  DecodeKernel kernel;
  CodeRows codes;
  GroupTerms terms;
  bool only_scales;
  int64_t columns;
  int64_t value_bytes;
};

Decoder::Decoder(const Planes& planes, int64_t shift, DType dtype)
    : planes_(planes), shift_(shift), dtype_(dtype) {
  if (!HoldsBareFloats(planes.encoding())) return;
  const int field = SoleCodeField(planes.encoding());
  if (planes.encoding().fields[field].dtype == dtype) bare_field_ = field;
}

AffineTerms Decoder::ReadTerms(Band& band, Band& whole_rows, const Rect& panel,
                               Arena& arena) const {
  const FieldPlan& plan = *planes_.plan;
  const int groups = plan.encoding.groups;
  Rect rect = panel;
  if (groups >= 0)
    std::tie(rect.first.columns, rect.size.columns) = std::pair(0, planes_.size.columns);
  FieldCells fields(plan.encoding.fields.size());
  for (const int term : {kZero, kScale, kOffset})
    ReadFieldsOf(term, groups >= 0 ? whole_rows : band, rect, fields, arena);
  const AffineTerms terms = plan.formula.Terms(fields, arena);
  for (const Cells& term : {terms.zero, terms.scale, terms.offset}) {
    if (dtype_ == DType::kBF16) CurrentGroupKernels().shorten_nans(term.floats(), term.size());
  }
  if (groups < 0) return terms;
  return plan.formula.Gather(terms, band.Read(groups, panel, arena), planes_.size.columns, arena);
}

Decoder::Panel Decoder::Prepare(Band& band, const Rect& panel, AffineTerms terms,
                                Arena& arena) const {
  const FieldPlan& plan = *planes_.plan;
  Decoding decoding = {CodeShape::kFloats, dtype_, KernelGroupSize(terms, panel.size)};
  // Wide vectors round a group's 16 levels for less than its values.
  const bool rounds_levels =
      dtype_ != DType::kF32 && plan.lanes >= 8 && decoding.group_size >= kCodeStep;
  decoding.levels = plan.levels && decoding.group_size > 1 && (rounds_levels || !plan.whole_code);
  std::optional<CodeRows> codes;
  if (decoding.levels || plan.whole_code) {
    if (decoding.group_size > 1) codes = band.CodesToLoad(panel);
    if (!codes) codes = CodeRows::Of(band.Read(plan.code_field, panel, arena));
  } else {
    FieldCells fields(plan.encoding.fields.size());
    ReadFieldsOf(kCode, band, panel, fields, arena);
    codes = CodeRows::Of(Spread(plan.formula[kCode].Run(fields, arena), panel.size, arena));
  }
  if (plan.whole_code && !decoding.levels)
    terms.zero =
        Combine(Op::kAdd, terms.zero, arena.Constant(kLoadedBase - plan.whole_code->lowest), arena);

  decoding.shape = codes->shape;
  decoding.only_scales = terms.zero.size() == 1 && plan.encoding.terms[kOffset].empty();
  DecodeKernel kernel = DecodeKernelOf(decoding);
  if (kernel == nullptr) {
    decoding.only_scales = false;
    kernel = DecodeKernelOf(decoding);
  }
  GroupTerms groups = LineUp(terms, panel.size, arena, decoding.only_scales);
  groups.levels = decoding.levels ? plan.levels->data() : nullptr;
  return {kernel, *codes, groups, decoding.only_scales, panel.size.columns, BitWidth(dtype_) / 8};
}

void Decoder::DecodeRect(const Rect& rect, int64_t row_step, const Target& target) const {
  const FieldPlan& plan = *planes_.plan;
  // Kernels are quickest on rows of whole steps.
  constexpr int64_t kLongestWidened = 1024;
  Extents unit = plan.encoding.unit;
  Rect area = Cover(rect, unit);
  if (unit.columns <= kLongestWidened) unit.columns = std::lcm(unit.columns, kCodeStep);
  area.size.columns = RoundUp(area.size.columns, unit.columns);
  Arena& band_arena = FreshBandArena();
  Band band(planes_, area, row_step, band_arena);
  Band whole_rows(planes_,
                  {area.matrix, {area.first.rows, 0}, {area.size.rows, planes_.size.columns}},
                  row_step, band_arena);
  Prefetcher prefetcher = PrefetchAfter({&band}, Area(area.size) * int64_t{sizeof(float)});

  const int64_t bytes = BitWidth(dtype_) / 8;
  // Without a loader, the codes of a panel pass through the first-level cache as bytes.
  for (const Rect& panel : SplitByUnits(area, unit, CurrentTuning().panel_traffic)) {
    Arena& arena = FreshPanelArena();
    const Rect part = Intersection(panel, rect);
    const int64_t first_row = part.first.rows - panel.first.rows;
    Target own = target;
    own.first += (part.first.rows - rect.first.rows) * target.pitch +
                 (part.first.columns - rect.first.columns) * bytes;
    const auto copy_part = [&](const uint8_t* first, int64_t pitch) {
      const uint8_t* wanted = first + (part.first.columns - panel.first.columns) * bytes;
      for (int64_t row = 0; row < part.size.rows; ++row)
        std::memcpy(own.first + row * own.pitch, wanted + row * pitch, part.size.columns * bytes);
    };
    if (bare_field_ >= 0) {
      const Cells values = band.Read(bare_field_, panel, arena);
      copy_part(values.data + first_row * values.row_bytes(), values.row_bytes());
      continue;
    }
    const Panel prepared = Prepare(band, panel, ReadTerms(band, whole_rows, panel, arena), arena);
    if (part.size.columns == panel.size.columns && part.size.columns % kCodeStep == 0) {
      prepared.Run(first_row, part.size.rows, own, prefetcher);
      continue;
    }
    const Cells all = arena.New({part.size.rows, panel.size.columns}, static_cast<int>(bytes));
    prepared.Run(first_row, part.size.rows, {all.data, all.row_bytes(), false}, prefetcher);
    copy_part(all.data, all.row_bytes());
  }
}

void Decoder::Move(const ValueRuns& runs, const MoveArgs& args) const {
  ValueRuns own = runs;
  own.first.from += shift_;
  const int64_t bytes = BitWidth(dtype_) / 8;
  ForEachRect(own, &planes_, nullptr, [&](Offsets first, Extents size, Offsets pitch) {
    DecodeRect(planes_.RectAt(first.from, size), planes_.RowStep(size, pitch.from),
               {args.to + first.to * bytes, pitch.to * bytes, runs.stream});
  });
}

absl::Status CheckGroups(const Planes& planes, const Layout& view) {
  const Encoding& encoding = planes.encoding();
  if (encoding.groups < 0) return absl::OkStatus();
  const Encoding::Field& field = encoding.fields[encoding.groups];
  const int64_t count = planes.size.columns / GroupSize(encoding);
  const auto [low, high] = OffsetRange(view.map(), view.shape());
  for (int64_t matrix = low / Area(planes.size); matrix * Area(planes.size) < high; ++matrix) {
    const Rect row = {matrix, {0, 0}, {1, planes.size.columns}};
    const Cells numbers =
        Band(planes, row, 1, FreshBandArena()).Read(encoding.groups, row, FreshPanelArena());
    for (int64_t i = 0; i < numbers.size(); ++i) {
      const int64_t group = int64_t{NumberAt(numbers, i)} - BiasOf(field);
      if (group >= 0 && group < count) continue;
      return absl::DataLossError(Cat("field ", field.name, " puts column ", i, " in group ", group,
                                     ", but there are ", count, " groups"));
    }
  }
  return absl::OkStatus();
}

}  // namespace tfmt
