// Carrying out moves on the tensors of files, in little memory.

#ifndef TFMT_CONVERT_DERIVED_MOVE_SOURCES_H_
#define TFMT_CONVERT_DERIVED_MOVE_SOURCES_H_

#include <string>

#include "convert/derived/moves.h"
#include "io/archive/internals.h"

namespace tfmt {

// Many threads may use it.
struct MoveSources {
  const Archive& Holding(const std::string& name) const {
    return input.Contains(name) ? input : computed;
  }
  const Catalog::Entry& EntryOf(const std::string& name) const {
    return ArchiveInternals::EntryOf(Holding(name), name);
  }
  const Layout& LayoutOf(const std::string& name) const {
    return *EntryOf(name).variants[0].layout;
  }

  // As Gather. It reads only the rows that it needs, and releases each source's pages after use.
  absl::StatusOr<Tensor> Gathered(const Layout& layout, absl::Span<const ValueMove> moves) const;
  // The same for some rows of the result.
  absl::StatusOr<Tensor> GatheredRows(const Layout& layout, absl::Span<const ValueMove> moves,
                                      Rows rows) const;

  Archive input;
  Archive computed;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_DERIVED_MOVE_SOURCES_H_
