#include "cpu/fields/converting_port.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/plan/tuning.h"

namespace tfmt {
namespace {

// Whether a panel must have whole rows of the destination.
bool NeedsWholeRows(const ExactPlan& plan) {
  const auto spans_columns = [](const Encoding::Tile& tile) {
    return tile.size.columns == kWholeAxis && tile.size.rows != kWholeAxis;
  };
  return plan.from->encoding.groups >= 0 || plan.to->encoding.groups >= 0 ||
         std::ranges::any_of(plan.to->encoding.tiles, spans_columns);
}

// The values that one number of `field` stands for, if it is the index of a table in the code.
int64_t EntryWidth(const Encoding& encoding, int field) {
  int64_t width = 1;
  for (const Encoding::Node& node : encoding.terms[kCode]) {
    if (node.op == Encoding::Instruction::kLookUp && node.field == field)
      width = std::max(width, encoding.tables[node.table].width);
  }
  return width;
}

}  // namespace

// The conversion of one rectangle.
struct ConvertingPort::Work {
  // `rect` of the destination, in the source.
  Rect InSource(Rect rect) const {
    rect.matrix = from.matrix;
    for (const auto axis : kBothAxes) rect.first.*axis += from.first.*axis - to.first.*axis;
    return rect;
  }

  Rect from;
  Rect to;
  Band source;
  Patch patch;
  Prefetcher prefetcher = {};
};

ConvertingPort::ConvertingPort(const ExactPlan& plan, const Planes& from, const Planes& to,
                               Offsets shifts, const Sharing& sharing)
    : WritingPort(to, shifts.to, sharing), plan_(plan), from_(from), source_shift_(shifts.from) {}

FieldGrid ConvertingPort::GridFor(const ExactPlan& plan, const Planes& to) {
  FieldGrid grid = to.Grid();
  grid.takes_fields = true;
  if (NeedsWholeRows(plan)) grid.unit.columns = grid.size.columns;
  // No floats are made, so more values fit the cache.
  if (!plan.repacker)
    grid.tile_values = std::max(grid.tile_values, CurrentTuning().tile_traffic / 2);
  return grid;
}

void ConvertingPort::Repack(Work& work) const {
  Band& target = work.patch.band();
  const int64_t units = work.to.size.columns / plan_.unit.columns;
  const int64_t strips = work.to.size.rows / plan_.unit.rows;
  Prefetcher prefetcher =
      PrefetchAfter({&work.source, &target}, plan_.repacker->Work(units) * strips);
  for (const Rect& strip : Split(work.to, {plan_.unit.rows, work.to.size.columns})) {
    absl::InlinedVector<uint8_t*, 16> arrays[2];
    for (const bool writes : {false, true}) {
      const Encoding& encoding = writes ? planes_.encoding() : from_.encoding();
      for (int tile = 0; tile < std::ssize(encoding.tiles); ++tile) {
        const auto [first, pitch, count] = writes
                                               ? target.GridToWrite(tile, strip)
                                               : work.source.GridToRead(tile, work.InSource(strip));
        for (int64_t row = 0; row < count.rows; ++row)
          arrays[int{writes}].push_back(first + row * pitch);
      }
    }
    plan_.repacker->Run(arrays[0], arrays[1], units, prefetcher);
  }
}

absl::StatusOr<Cells> ConvertingPort::ReadSource(Work& work, int field, const Rect& panel,
                                                 Arena& arena) const {
  const Rect part = work.InSource(work.patch.PartOf(panel));
  const Rect known = Intersection(part, work.from);
  const Rect cover = Cover(known, from_.encoding().unit);
  const Cells cells = Crop(work.source.Read(field, cover, arena), cover, part, known, arena);
  const int64_t width = EntryWidth(from_.encoding(), field);
  if (width == 1 ||
      (part.first.columns % width == 0 && cells.count.columns * width == part.size.columns))
    return cells;
  return absl::FailedPreconditionError(
      Cat("it separates the ", width, " values that one entry of a table gives"));
}

int ConvertingPort::ShiftCodes(Work& work, const Rect& panel, const GroupShifts& shifts,
                               FieldCells& out, Arena& arena) const {
  const Rect source = work.InSource(panel);
  std::optional<CodeRows> from;
  if (Cover(source, from_.encoding().unit) == source) from = work.source.CodesToLoad(source);
  if (!from) {
    const Cells codes = *ReadSource(work, plan_.exact.source_code(), panel, arena);
    from = CodeRows::Of(Spread(codes, panel.size, arena));
  }
  const std::optional<CodeRows> stored = work.patch.band().CodesToStore(panel);
  const CodeRows to =
      stored ? *stored : CodeRows::Of(out[plan_.exact.target_code()] = arena.New(panel.size, 1));
  const ShiftKernel kernel = ShiftKernelOf(from->shape, to.shape);
  const int64_t count = from->adjacent && to.adjacent ? Area(panel.size) : panel.size.columns;
  for (int64_t row = 0; row * count < Area(panel.size); ++row) {
    kernel((*from)[row], shifts.shifts + row * shifts.per_row, shifts.group_size, to[row], count,
           work.prefetcher);
  }
  return stored ? plan_.exact.target_code() : -1;
}

absl::Status ConvertingPort::ConvertPanel(Work& work, const Rect& panel, Arena& arena) const {
  const ExactConversion& exact = plan_.exact;
  const Extents size = work.patch.PartOf(panel).size;
  const bool stores = phase_ == Phase::kStore;
  FieldCells in(from_.encoding().fields.size());
  for (int i = 0; i < std::ssize(in); ++i) {
    if (i == exact.source_code() || from_.encoding().fields[i].is_derived()) continue;
    TFMT_ASSIGN_OR_RETURN(in[i], ReadSource(work, i, panel, arena));
  }
  FieldCells out;
  TFMT_ASSIGN_OR_RETURN(const std::optional<Cells> shift, exact.ConvertTerms(in, size, out, arena));

  const bool codes_fit = shift && exact.AlwaysFits(*shift);
  const bool whole_steps = Intersection(panel, work.to) == panel && size.columns % kCodeStep == 0;
  const std::optional<GroupShifts> shifts =
      codes_fit && stores && whole_steps ? GroupShifts::Of(*shift, size, arena) : std::nullopt;
  if (!shifts && (stores || !codes_fit)) {
    if (const int code = exact.source_code(); code >= 0)
      in[code] = *ReadSource(work, code, panel, arena);
    TFMT_RETURN_IF_ERROR(exact.ConvertCodes(in, size, shift, out, arena));
  }
  TFMT_RETURN_IF_ERROR(work.patch.Merge(panel, out, arena));
  const int stored = shifts ? ShiftCodes(work, panel, *shifts, out, arena) : -1;
  if (!shifts) work.prefetcher.Advance(Area(size) * int64_t{sizeof(float)});
  if (stores) work.patch.Store(panel, std::move(out), stored, arena);
  return absl::OkStatus();
}

absl::Status ConvertingPort::Convert(const Rect& from, const Rect& to, Offsets row_steps) const {
  for (const Planes* planes : {&from_, &planes_}) {
    if (planes->encoding().groups < 0 || to.size.columns == planes->size.columns) continue;
    return absl::FailedPreconditionError(
        "a group may have its columns anywhere in a row, so rows cannot be cut");
  }
  Arena& arena = FreshBandArena();
  Work work = {from, to, Band(from_, Cover(from, from_.encoding().unit), row_steps.from, arena),
               Patch(planes_, to, row_steps.to, sharing_, arena)};
  Band& target = work.patch.band();
  if (old_bytes_ != nullptr) TFMT_RETURN_IF_ERROR(old_bytes_->Keep(target));
  if (plan_.repacker && Cover(from, plan_.unit) == from && Cover(to, plan_.unit) == to) {
    if (phase_ == Phase::kStore) Repack(work);
  } else {
    // A check seldom reads the codes.
    if (phase_ == Phase::kStore)
      work.prefetcher =
          PrefetchAfter({&work.source, &target}, Area(to.size) * int64_t{sizeof(float)});
    Extents unit = plan_.unit;
    if (NeedsWholeRows(plan_)) unit.columns = target.area().size.columns;
    for (const Rect& panel : SplitByUnits(target.area(), unit, CurrentTuning().tile_traffic / 2))
      TFMT_RETURN_IF_ERROR(ConvertPanel(work, panel, FreshPanelArena()));
  }
  target.Flush();
  return absl::OkStatus();
}

void ConvertingPort::Move(const ValueRuns& runs, const MoveArgs& /*args*/) const {
  ValueRuns own = runs;
  own.first = {runs.first.from + source_shift_, runs.first.to + shift_};
  ForEachRect(own, &from_, &planes_, [&](Offsets first, Extents size, Offsets pitch) {
    Try(first.to, [&] {
      return Convert(from_.RectAt(first.from, size), planes_.RectAt(first.to, size),
                     {from_.RowStep(size, pitch.from), planes_.RowStep(size, pitch.to)});
    });
  });
}

}  // namespace tfmt
