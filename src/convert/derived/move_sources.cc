#include "convert/derived/move_sources.h"

#include "base/arithmetic.h"
#include "base/status.h"
#include "convert/output.h"
#include "io/slabs.h"

namespace tfmt {
namespace {

// The rows of a tensor that hold its elements from `begin` up to `end`, or else all of it.
absl::StatusOr<SourcePart> ReadRowsAround(const Archive& archive, const std::string& name,
                                          int64_t begin, int64_t end) {
  const Layout& layout = *ArchiveInternals::EntryOf(archive, name).variants[0].layout;
  const int64_t unit = layout.rank() < 2 ? 0 : SeparableRows(layout);
  if (unit > 0 && layout.shape()[0] % unit == 0) {
    const int64_t each = layout.element_count() / layout.shape()[0] * unit;
    const Rows rows = {begin / each * unit, (CeilDiv(end, each) - begin / each) * unit};
    if (rows.count < layout.shape()[0] && ArchiveInternals::CanPeekRows(archive, name, unit)) {
      TFMT_ASSIGN_OR_RETURN(Tensor values, ArchiveInternals::PeekRows(archive, name, rows));
      return SourcePart{std::move(values), begin / each * each};
    }
  }
  TFMT_ASSIGN_OR_RETURN(Tensor values, ArchiveInternals::Peek(archive, name));
  return SourcePart{std::move(values)};
}

}  // namespace

absl::StatusOr<Tensor> MoveSources::Gathered(const Layout& layout,
                                             absl::Span<const ValueMove> moves) const {
  std::string last;
  const auto release = [&] {
    if (input.Contains(last)) ReleasePages(input, last);
  };
  const auto read = [&](const std::string& name, int64_t begin, int64_t end) {
    release();
    last = name;
    return ReadRowsAround(Holding(name), name, begin, end);
  };
  absl::StatusOr<Tensor> whole = Gather(layout, moves, read);
  release();
  return whole;
}

absl::StatusOr<Tensor> MoveSources::GatheredRows(const Layout& layout,
                                                 absl::Span<const ValueMove> moves,
                                                 Rows rows) const {
  Dims shape(layout.shape().begin(), layout.shape().end());
  const int64_t each = layout.element_count() / shape[0];
  shape[0] = rows.count;
  TFMT_ASSIGN_OR_RETURN(const Layout part, Layout::Create(layout.dtype(), shape, layout.format()));
  return Gathered(part, ClippedMoves(moves, rows.first * each, (rows.first + rows.count) * each));
}

}  // namespace tfmt
