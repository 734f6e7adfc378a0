// A transpose that writes past the cache straight from registers, which needs whole lines.
//
// Take columns of 256 f32 in a buffer that starts 16 bytes after a line, as NumPy's do. Rows 12 to
// 251 of each column are whole lines, so a transpose of 240 rows streams them, from a start that is
// shifted when it runs. The 12 rows before them and the 4 after them go through scratch memory.

#ifndef TFMT_CPU_PLAN_DIRECT_STREAM_H_
#define TFMT_CPU_PLAN_DIRECT_STREAM_H_

#include <optional>

#include "cpu/kernels/move.h"
#include "cpu/plan/nest.h"

namespace tfmt {

class DirectStream {
 public:
  // Returns nothing if no kernel suits `nest`, which is simplified and counts elements of `bytes`.
  static std::optional<DirectStream> Plan(const Nest& nest, int64_t bytes);

  // Returns false, with nothing done, if the destination's address does not suit. `scratch` must
  // have room for all the elements.
  bool Run(const MoveArgs& args, uint8_t* scratch, int64_t scratch_bytes) const;

  // The move for a destination that starts at a line.
  const Move& move() const { return aligned_; }
  bool can_shift() const { return shifted_.has_value(); }

 private:
  struct Shifted {
    Offsets step;  // The least shift, in bytes.
    Move inside;
    Move borders_in;
    Move borders_out;
  };

  static std::optional<Shifted> PlanShifted(const Nest& nest, int64_t bytes);

  Move aligned_;
  std::optional<Shifted> shifted_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_DIRECT_STREAM_H_
