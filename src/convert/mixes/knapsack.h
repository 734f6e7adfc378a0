// Choosing one option for each item, so that the sum of the losses is least within a size.

#ifndef TFMT_CONVERT_MIXES_KNAPSACK_H_
#define TFMT_CONVERT_MIXES_KNAPSACK_H_

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tfmt {

struct SizeAndLoss {
  int64_t size;
  double loss;
};

// The place of the option that each item takes. Each item's options are in rising order of size,
// and all together may be `room` larger than the first ones are. The result is nearly the best.
std::vector<size_t> ChooseWithin(const std::vector<std::vector<SizeAndLoss>>& items, int64_t room);

}  // namespace tfmt

#endif  // TFMT_CONVERT_MIXES_KNAPSACK_H_
