// Finding the bit of the input that each bit of a packer's output copies.
//
// Each bit of the input gets a signature of 64 bits, which is made from its number and can be
// turned back into it. In call i, the bit is set to bit i of its signature. So over 64 calls, a bit
// of the output spells the signature of its origin, or the inverse of that. One that spells
// anything else is constant, or is computed from several bits.

#ifndef TFMT_LEARN_TRACE_H_
#define TFMT_LEARN_TRACE_H_

#include "learn/black_box.h"

namespace tfmt::learning {

// The input bits are numbered field by field, then cell by cell, and then from the lowest up.
struct Trace {
  static constexpr int32_t kConstant = -1;
  static constexpr int32_t kComputed = -2;

  static absl::StatusOr<Trace> Of(BlackBox& box, Extents shape);

  int FieldOf(int32_t input_bit) const;
  bool IsConstantByte(int64_t byte) const;

  Extents shape;
  Packed packed;                // Of one of the calls, so it has the constants.
  std::vector<int32_t> firsts;  // The first input bit of each field, and the count of all.
  // For each place, the input bit that it copies or one of the two constants above.
  std::vector<int32_t> origins;
  std::vector<bool> inverted;  // For each place.
};

// A probe may have this many values, bits of input, and bytes of output.
inline constexpr int64_t kMaxProbeValues = 1 << 22;
inline constexpr int64_t kMaxProbeBits = 1 << 25;
inline constexpr int64_t kMaxProbeBytes = 1 << 24;

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_TRACE_H_
