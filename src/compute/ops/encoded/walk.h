// Cutting views into rectangles, and rectangles into bands and regions.

#ifndef TFMT_COMPUTE_OPS_ENCODED_WALK_H_
#define TFMT_COMPUTE_OPS_ENCODED_WALK_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "compute/ops/encoded/tiles.h"

namespace tfmt {

// The rectangle whose values `view` visits, if it visits those of one in row-major order.
std::optional<Rect> AsRect(const IndexMap& view, const Tiles& tiles);

// Cuts views of one shape alike, into parts that are rectangles of one size in all of them. It
// visits those in row-major order. Refuses a view whose last axis does not run along its rows.
struct EncodedView {
  IndexMap map;
  const Tiles* tiles;
};
absl::Status ForEachRect(absl::Span<const EncodedView> views,
                         absl::FunctionRef<absl::Status(absl::Span<const Rect>)> visit);

// The memory of one thread.
struct Scratch {
  Arena band;
  Arena region;
};

class Walk {
 public:
  // Goes over the Cover of `rect` in `tiles`.
  Walk(const Tiles& tiles, const Rect& rect);

  // Chooses sizes that suit the tiles of `other` too.
  void AlsoFor(const Tiles& other);
  // Makes each region span the whole matrix along `axis`.
  void SpanWhole(int64_t Extents::*axis) { whole_.*axis = 1; }
  // Bands that share a number which is being written must stay on one thread.
  void PlanForWriting();
  // By default, regions are sized for arrays with a byte for each value.
  void SetBytesPerValue(int64_t bytes) { bytes_per_value_ = bytes; }

  // Calls `work` on each band with its regions, on as many threads as the work is worth.
  absl::Status Run(
      absl::FunctionRef<absl::Status(const Rect& band, absl::Span<const Rect> regions, Scratch&)>
          work) const;

 private:
  const Tiles& tiles_;
  Rect rect_;
  Extents unit_;
  Extents whole_ = {0, 0};
  int64_t bytes_per_value_ = 1;
  bool transposes_;
  bool whole_rows_in_a_band_ = false;
  bool serial_ = false;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_WALK_H_
