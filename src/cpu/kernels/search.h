// The loops of the search for scales, which quantize/search.h explains.
//
// Each lane of a vector works on one group of values. All targets give the same bits, since every
// lane does the same operations in the same order. Arrays need kArraySlack.

#ifndef TFMT_CPU_KERNELS_SEARCH_H_
#define TFMT_CPU_KERNELS_SEARCH_H_

#include "cpu/kernels/groups.h"

namespace tfmt {

inline constexpr int64_t kSampleBlock = 32;
inline constexpr int kMostSearchedLevels = 256;

// Values and their weights, in blocks of kSampleBlock lanes. A block has the first value of each of
// its lanes, then the second of each, and so on.
struct Samples {
  const float* values;
  const float* weights;
  int64_t length;  // Of a lane.
  int64_t lanes;
};

// Weighted sums over a lane. For a value x, q is the level that stands for it best, and the
// residual r is x - (scale * q + offset). So `rr` is the squared error.
struct Moments {
  float* rr;
  float* qr;
  float* qq;
  float* q;  // These two are found only if there are offsets.
  float* r;
};

// A scale and an offset for each group. `offsets` is null if they must be 0.
struct Lines {
  float* scales;
  float* offsets;
};

struct SearchKernels {
  void (*moments)(const Samples& samples, const Lines& lines, const Levels& levels,
                  const Moments& out);
  // Corrects the lines that gave `moments` by least squares, and takes them into `best` where their
  // errors are then below `least`. `weights` has each group's sum. No offset exceeds `most_offset`.
  void (*keep_better)(const Lines& lines, const Moments& moments, const float* weights,
                      float most_offset, const Lines& best, float* least, int64_t groups);
};

// For the current SIMD target.
const SearchKernels& CurrentSearchKernels();

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_SEARCH_H_
