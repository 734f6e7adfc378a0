// Sequences of moves.

#ifndef TFMT_COMPUTE_TRANSFER_H_
#define TFMT_COMPUTE_TRANSFER_H_

#include <string>
#include <vector>

#include "compute/kernels/move.h"
#include "compute/nest.h"

namespace tfmt {

// The moves that carry one tile between two places. 4-bit elements take a byte each in a buffer.
class Transfer {
 public:
  enum class Mode {
    kCopy,
    kStream,  // Past the cache, where runs in the destination are a line or more.
    kUnpack,  // From nibbles to bytes.
    kPack,    // From bytes to nibbles.
  };

  // Adds a simplified nest whose offsets count elements of `bytes` each.
  void Add(const Nest& nest, int64_t bytes, Mode mode);

  void Add(Move move) { moves_.push_back(std::move(move)); }

  // `scratch` has scratch_bytes().
  void Run(const MoveArgs& args, uint8_t* scratch) const {
    for (const Move& move : moves_) {
      MoveArgs own = args;
      if (move.to_scratch) own.to = scratch;
      if (move.from_scratch) {
        own.from = scratch;
        own.from_end = scratch + scratch_bytes_;
      }
      move.kernel(move, own);
    }
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }
  // The bytes that a run reports to its prefetcher.
  int64_t work() const { return work_; }
  double Cycles() const;
  std::string ToString() const;

 private:
  // Moves `in` to the scratch buffer, and `out` on from there.
  void AddThroughScratch(Move in, const Nest& out, int64_t bytes, Mode mode);

  std::vector<Move> moves_;
  int64_t scratch_bytes_ = 0;
  int64_t work_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_TRANSFER_H_
