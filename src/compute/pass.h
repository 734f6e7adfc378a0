// One pass of a program over operands in any layouts: the engine behind every operation.

#ifndef TFMT_COMPUTE_PASS_H_
#define TFMT_COMPUTE_PASS_H_

#include <optional>
#include <string>
#include <vector>

#include "compute/program.h"
#include "compute/tile_plan.h"
#include "compute/tiling.h"

namespace tfmt {

// An operand's buffer. `end` is the end of the bytes that its layout touches.
struct Buffer {
  uint8_t* data;
  const uint8_t* end;
};

class Pass {
 public:
  // Operand 0 is the destination, which writes zeros from its shape out to `padded`. The others are
  // the program's inputs. With a `fold`, the destination holds accumulators, and has stride 0 along
  // the axes that are reduced.
  Pass(absl::Span<const Operand> operands, DimSpan padded, Program program,
       const std::optional<Fold>& fold = {});

  // An input may overlap the destination only element for element.
  void Run(absl::Span<const Buffer> buffers) const;

  // For a fold, whose threads must not share accumulators: the tiles come in groups that do share
  // them, and these run some tiles on this thread.
  int64_t tile_count() const { return tiling_.tile_count(); }
  int64_t TilesPerGroup() const;
  int64_t traffic() const { return traffic_; }
  void RunTiles(absl::Span<const Buffer> buffers, int64_t begin, int64_t end) const;

  double Cycles() const;
  std::string ToString() const;

 private:
  class Worker;

  static int64_t Traffic(const Space& space);

  Program program_;
  PerOperand element_bytes_;  // In the buffers.
  Space space_;
  int64_t traffic_;  // In bytes.
  TilePolicy policy_;
  Dims tile_size_;
  Tiling tiling_;
  std::vector<TilePlan> tiles_;  // One per kind.

  // Where things lie in a thread's scratch memory.
  PerOperand buffer_at_;
  int64_t temporaries_at_ = 0;
  int64_t transfer_at_ = 0;
  int64_t lines_at_ = 0;

  int64_t scratch_bytes_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_PASS_H_
