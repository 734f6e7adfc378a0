// Seeded random layouts, tensors and engine settings, for property tests.

#ifndef TFMT_TESTS_SUPPORT_RANDOM_H_
#define TFMT_TESTS_SUPPORT_RANDOM_H_

#include <functional>
#include <random>

#include "support/testing.h"

namespace tfmt {

class Random {
 public:
  // Loads the example plug-ins, if they were built, so that their formats are drawn too.
  explicit Random(uint64_t seed);

  uint64_t Bits() { return engine_(); }
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(Bits() % (high - low + 1));
  }
  bool OneIn(int64_t n) { return Between(1, n) == 1; }
  template <typename Items>
  auto Pick(const Items& items) {
    return *(items.begin() + Between(0, std::ssize(items) - 1));
  }
  template <typename T>
  T Pick(std::initializer_list<T> items) {
    return Pick<std::initializer_list<T>>(items);
  }

  DType AnyDType() { return Pick(AllDTypes()); }
  std::vector<int> Permutation(int rank);
  // Of rank 0 to 5, with extents around the usual block sizes, and rarely empty.
  Dims Shape(int64_t most_elements);
  // A shape that broadcasts to `shape`.
  Dims BroadcastableTo(DimSpan shape);
  // An example of a registered kind that is not encoded, or a tag or an image drawn from the
  // grammar.
  Layout Contiguous(DType dtype, DimSpan shape);
  // Over random bytes, padding included, in a buffer with no room to spare. It may have odd
  // strides, or be a sliced, reversed or permuted view. No two elements share an address.
  Tensor AnyTensor(DType dtype, DimSpan shape);
  Tensor Over(const Layout& layout);

 private:
  std::string Tag(int rank, bool image);
  Layout WithOddStrides(const Layout& layout);

  std::mt19937_64 engine_;
};

// Runs `trial` `count` times on every SIMD target, with tile sizes, streaming and threads drawn so
// that small tensors take every route. Stops at the first failure. The environment variable
// TFMT_TRIALS multiplies the count.
void ForEachTrial(int count, const std::function<void(Random&)>& trial);

// Runs `test` once on every SIMD target.
void ForEachTarget(const std::function<void()>& test);

}  // namespace tfmt

#endif  // TFMT_TESTS_SUPPORT_RANDOM_H_
