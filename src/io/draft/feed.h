// What a blueprint needs to know of where one tensor's values come from.

#ifndef TFMT_IO_DRAFT_FEED_H_
#define TFMT_IO_DRAFT_FEED_H_

#include <optional>
#include <string>

#include "io/draft/blueprint.h"

namespace tfmt {

// Some indices of a tensor's first axis.
struct Rows {
  int64_t first;
  int64_t count;
};

// Many threads may use it.
class Feed {
 public:
  virtual ~Feed() = default;

  // All that the values depend on, but for the input's bytes.
  virtual std::string Recipe() const = 0;
  virtual int64_t InputBytes() const = 0;
  // The fewest rows that can be loaded as a part of a tensor of `shape`, or 0 if none can.
  virtual int64_t RowUnit(DimSpan shape) const = 0;
  // What loading these rows, or the whole tensor, reads.
  virtual InputRanges ReadsOf(std::optional<Rows> rows) const = 0;
  virtual absl::StatusOr<Tensor> Load(Rows rows) const = 0;
};

}  // namespace tfmt

#endif  // TFMT_IO_DRAFT_FEED_H_
