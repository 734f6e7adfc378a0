#include "cpu/run/encoded_write.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/fields/casting_port.h"
#include "cpu/fields/converting_port.h"
#include "cpu/fields/quantizing_port.h"
#include "cpu/run/threads.h"

namespace tfmt {
namespace {

// Refuses a source that does not have the neighbours in a row of `destination` as neighbours too.
absl::Status CheckSameOrder(const Layout& source, const Layout& destination) {
  const auto step = [](const Layout& layout, int axis) {
    const AxisMap map = AxisMap::Of(layout.map(), axis, layout.shape()[axis]);
    return map.stride() * map.window.step;
  };
  for (int axis = 0; axis < destination.rank(); ++axis) {
    if (destination.shape()[axis] == 1 || destination.map().placement->size.columns == 1 ||
        std::abs(step(destination, axis)) != 1 || step(source, axis) == step(destination, axis)) {
      continue;
    }
    return absl::FailedPreconditionError(
        Cat("its values are not in the order of the blocks of ", source.format().name()));
  }
  return absl::OkStatus();
}

absl::Status RunPhase(const Pass& pass, absl::Span<Buffer> buffers, WritingPort& port, Phase phase,
                      bool on_threads) {
  port.set_phase(phase);
  buffers[0].port = &port;
  on_threads ? pass.Run(buffers) : pass.RunTiles(buffers, 0, pass.plan().tiling.tile_count());
  return port.status();
}

// About how many bytes a write to `view` overwrites.
int64_t BytesOfView(const Layout& view, const FieldGrid& grid) {
  return std::min(view.size_bytes(), CeilBytes(view.element_count(), static_cast<int>(grid.bits)));
}

// Whether keeping those is quicker than reading the inputs twice, and takes little memory.
bool IsWorthKeeping(int64_t bytes, const Pass& pass) {
  constexpr int64_t kMostKeptBytes = 48 << 20;
  return pass.plan().routine.empty() && bytes <= kMostKeptBytes;
}

absl::Status StoreOrUndo(const Pass& pass, absl::Span<Buffer> buffers, WritingPort& port,
                         int64_t bytes, bool on_threads) {
  OldBytes old_bytes(bytes);
  port.KeepOldBytesIn(&old_bytes);
  absl::Status status = RunPhase(pass, buffers, port, Phase::kStore, on_threads);
  port.KeepOldBytesIn(nullptr);
  if (!status.ok()) old_bytes.Restore();
  return status;
}

// Whether the panels of a view with this coverage write bytes of their own.
bool PanelsAreApart(const Coverage& coverage, const FieldPlan& plan) {
  return coverage.whole_tiles && !plan.Spans(&Extents::rows);
}

}  // namespace

bool HasAllValues(const Layout& view) {
  const PlanePlacement& placement = *view.map().placement;
  return view.element_count() == placement.matrices * Area(placement.size) &&
         SelfOverlap(view.map(), view.shape()) == Overlap::kNo;
}

bool CopyPlanesIfAlike(const Layout& source, const void* from, const Layout& destination,
                       void* to) {
  const PlanePlacement& ours = *source.map().placement;
  const PlanePlacement& theirs = *destination.map().placement;
  if (!SameGeometry(ours, theirs) || source.offset() != destination.offset() ||
      !HasAllValues(destination) || !SameDistances(source, destination)) {
    return false;
  }
  for (int plane = 0; plane < std::ssize(ours.planes); ++plane) {
    const int64_t bytes = ours.PlaneBytes(plane);
    ParallelRanges(bytes, 2 * bytes, [&](int64_t begin, int64_t end) {
      std::memcpy(static_cast<uint8_t*>(to) + theirs.planes[plane].offset + begin,
                  static_cast<const uint8_t*>(from) + ours.planes[plane].offset + begin,
                  end - begin);
    });
  }
  return true;
}

absl::Status ExplainInexact(const Layout& source, const Layout& destination,
                            const absl::Status& reason) {
  if (!absl::IsFailedPrecondition(reason)) return reason;
  return absl::FailedPreconditionError(Cat(
      "cannot ", source.format() == destination.format() ? "copy " : "convert ", source.ToString(),
      " exactly to ", destination.format().name(), ": ", std::string(reason.message()),
      ExactAlternatives(source.owns_padding() ? source.format() : Format())));
}

absl::StatusOr<EncodedWrite> EncodedWrite::Create(const Layout& destination, const Layout* source,
                                                  DType dtype) {
  EncodedWrite write(destination);
  write.dtype_ = dtype;
  if (source == nullptr) {
    write.plan_ = FieldPlan::For(destination.format());
    TFMT_RETURN_IF_ERROR(write.plan_->quantizer().status());
    const Planes planes(*write.plan_, destination, nullptr);
    write.grid_ = HoldsBareFloats(planes.encoding()) ? CastingPort::GridFor(planes)
                                                     : QuantizingPort::GridFor(planes);
    return write;
  }
  auto conversion = ExactPlan::For(source->format(), destination.format());
  const absl::Status status =
      conversion.ok() ? CheckSameOrder(*source, destination) : conversion.status();
  TFMT_RETURN_IF_ERROR(ExplainInexact(*source, destination, status));
  write.source_ = *source;
  write.conversion_ = *std::move(conversion);
  write.plan_ = write.conversion_->to;
  write.grid_ = ConvertingPort::GridFor(*write.conversion_, {*write.plan_, destination, nullptr});
  return write;
}

absl::Status EncodedWrite::Cast(const Pass& pass, const Layout& destination,
                                absl::Span<Buffer> buffers) const {
  const Planes planes(*plan_, destination, buffers[0].data);
  const Coverage coverage = Coverage::Of(destination, planes);
  CastingPort port(planes, destination.offset() - destination_.offset(), coverage, dtype_);
  return RunPhase(pass, buffers, port, Phase::kStore, PanelsAreApart(coverage, *plan_));
}

absl::Status EncodedWrite::Quantize(const Pass& pass, const Layout& destination,
                                    const Importance* importance, absl::Span<Buffer> buffers,
                                    bool is_new) const {
  QuantizingPort port({*plan_, destination, buffers[0].data},
                      destination.offset() - destination_.offset(), destination, dtype_,
                      importance);
  const bool on_threads = PanelsAreApart(port.coverage(), *plan_);
  const int64_t bytes = BytesOfView(destination, grid_);
  if (!is_new && !port.needs_survey() && IsWorthKeeping(bytes, pass))
    return StoreOrUndo(pass, buffers, port, bytes, on_threads);
  if (!is_new || port.needs_survey()) {
    TFMT_RETURN_IF_ERROR(RunPhase(pass, buffers, port, Phase::kSurvey, on_threads));
    if (port.is_done()) return absl::OkStatus();
  }
  if (!is_new && !port.CannotFail())
    TFMT_RETURN_IF_ERROR(RunPhase(pass, buffers, port, Phase::kCheck, on_threads));
  return RunPhase(pass, buffers, port, Phase::kStore, on_threads);
}

absl::Status EncodedWrite::Convert(const Pass& pass, const Layout& source,
                                   const Layout& destination, absl::Span<Buffer> buffers,
                                   bool is_new) const {
  const bool same_shape = source.shape() == destination.shape();
  if (same_shape && CopyPlanesIfAlike(source, buffers[1].data, destination, buffers[0].data))
    return absl::OkStatus();
  const Planes from(*conversion_->from, source, buffers[1].data);
  const Planes to(*plan_, destination, buffers[0].data);
  if (conversion_->exact.choice().route != Route::kCopyFields)
    TFMT_RETURN_IF_ERROR(CheckGroups(from, source));
  const Coverage coverage = Coverage::Of(destination, to);
  const Offsets shifts = {source.offset() - source_->offset(),
                          destination.offset() - destination_.offset()};
  ConvertingPort port(*conversion_, from, to, shifts,
                      {coverage, is_new || (coverage.whole_rows && coverage.whole_columns)});
  const bool apart = PanelsAreApart(coverage, *plan_);
  if (is_new) return RunPhase(pass, buffers, port, Phase::kStore, apart);

  // A check can stand for the write if each rectangle has all of the cells that it writes.
  const bool checkable =
      apart && same_shape && from.size.columns == to.size.columns &&
      Coverage::Of(source, from).whole_tiles &&
      std::ranges::all_of(plan_->encoding.fields,
                          [](const Encoding::Field& field) { return field.cell.rows == 1; });
  if (checkable && conversion_->cannot_fail)
    return RunPhase(pass, buffers, port, Phase::kStore, true);
  // A check is quick if the terms lie apart from the codes.
  const int64_t bytes = BytesOfView(destination, grid_);
  if (!checkable || (from.encoding().planes.size() == 1 && IsWorthKeeping(bytes, pass)))
    return StoreOrUndo(pass, buffers, port, bytes, apart);
  TFMT_RETURN_IF_ERROR(RunPhase(pass, buffers, port, Phase::kCheck, true));
  return RunPhase(pass, buffers, port, Phase::kStore, true);
}

absl::Status EncodedWrite::Run(const Pass& pass, absl::Span<const Binding> bindings,
                               absl::Span<Buffer> buffers, bool is_new) const {
  const Layout& destination = bindings[0].LayoutOr(destination_);
  if (!source_ && HoldsBareFloats(plan_->encoding)) return Cast(pass, destination, buffers);
  if (!source_) return Quantize(pass, destination, bindings[0].importance, buffers, is_new);
  const Layout& source = bindings[1].LayoutOr(*source_);
  return ExplainInexact(source, destination, Convert(pass, source, destination, buffers, is_new));
}

std::string EncodedWrite::ToString() const {
  const std::string_view storer = plan_->storer ? NameOf(plan_->storer->shape) : "the bit mover";
  std::string text = Cat("  codes of ", plan_->format.name(), " are stored by ", storer, "\n");
  if (!conversion_) return text;
  const RouteChoice& choice = conversion_->exact.choice();
  return Cat("  route: ", choice.name, ", since ", choice.reason, "\n", text);
}

}  // namespace tfmt
