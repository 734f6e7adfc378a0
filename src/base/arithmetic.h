// Integer helpers for sizes and offsets.

#ifndef TFMT_BASE_ARITHMETIC_H_
#define TFMT_BASE_ARITHMETIC_H_

#include <cstdint>

namespace tfmt {

// No count of elements, stride or offset in a Layout is larger, so sums of a few of them, and their
// sizes in bits, fit in 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 54;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }
constexpr bool InLimit(int64_t a) { return a >= -kMaxElements && a <= kMaxElements; }

// The magnitude of a * b, or kMaxElements + 1 if that is past the limit.
constexpr int64_t CappedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || !InLimit(product)) return kMaxElements + 1;
  return product < 0 ? -product : product;
}

// The byte that holds element `offset`, and the first byte wholly after the elements before it.
constexpr int64_t FloorBytes(int64_t offset, int bits) { return (offset * bits) >> 3; }
constexpr int64_t CeilBytes(int64_t offset, int bits) { return (offset * bits + 7) >> 3; }

}  // namespace tfmt

#endif  // TFMT_BASE_ARITHMETIC_H_
