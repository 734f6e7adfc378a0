// Operands that have fields, as the planner sees them.
//
// The values of such an operand have no addresses. Its index map leads to their row-major indices,
// and the planner cuts those as it cuts any offsets. It leaves the last step to a port, which turns
// runs of indices into floats or back. So a panel of q4_k is filled by a move, as any other is.
#ifndef TFMT_CPU_PLAN_FIELD_PORT_H_
#define TFMT_CPU_PLAN_FIELD_PORT_H_

#include "cpu/kernels/move.h"
#include "encoding/encoding.h"

namespace tfmt {

// A port decodes the values between those that are wanted, if they are at most this far apart.
inline constexpr int64_t kLongestSkip = 512;

// The panels that suit an operand's fields.
struct FieldGrid {
  Extents size = {0, 0};  // Of a matrix.
  Extents unit = {};      // A panel is made of these. A destination depends on that.
  Extents least = {};     // A smaller panel would be slow.
  int64_t tile_values = 0;
  int64_t bits = 0;  // Of a value in memory, rounded up.
  bool takes_fields =
      false;  // For a destination: its port reads the source's fields, and no floats.
};

// A run of `length` values at each step of `rows`. On a side with fields the offsets are indices,
// and on the other they count elements from the move's pointer.
struct ValueRuns {
  Offsets first;
  int64_t length;
  Loop rows;
  bool stream;
};

class FieldPort {
 public:
  // Many threads may call it. A port that takes floats reports 4 bytes for each to the prefetcher.
  virtual void Move(const ValueRuns& runs, const MoveArgs& args) const = 0;

 protected:
  ~FieldPort() = default;
};

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_FIELD_PORT_H_
