// The last step of a reduction's tile: combining its values with the accumulators.

#ifndef TFMT_COMPUTE_FOLD_H_
#define TFMT_COMPUTE_FOLD_H_

#include <cstdint>

#include "compute/kernels/fold.h"
#include "compute/transfer.h"

namespace tfmt {

struct Fold {
  FoldKernel values;        // Of the program's results.
  FoldKernel accumulators;  // Of accumulators into accumulators.
  int64_t value_bytes;
  int64_t accumulator_bytes;
  uint64_t identity;  // The bits of an accumulator that has seen nothing.
};

// The tile is rows of values, one value per accumulator in each.
class TileFold {
 public:
  // `nest` pairs the tile's buffer with the accumulators, its still loops outermost.
  TileFold(const Fold& fold, Nest nest);

  void Run(const uint8_t* values, uint8_t* accumulators, uint8_t* scratch) const;
  int64_t scratch_bytes() const;
  int64_t value_bytes() const { return fold_.value_bytes; }

 private:
  Fold fold_;
  int64_t count_;
  int64_t width_;
  std::vector<uint8_t> partials_;  // Identities. Narrow rows are folded several at a time.
  Transfer load_;
  Transfer store_;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_FOLD_H_
