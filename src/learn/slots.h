// The ways in which a number may lie around one bit of a packer's output.

#ifndef TFMT_LEARN_SLOTS_H_
#define TFMT_LEARN_SLOTS_H_

#include "learn/trace.h"

namespace tfmt::learning {

// Bits of the output that may be one number.
struct Slot {
  // The place of the number's bit `bit`, which may also lie outside the number.
  int64_t PlaceOf(int64_t bit) const;
  // The most bits that lie side by side, wherever in its array such a number starts.
  int RunBits() const { return element_bits == 0 ? bits : 8; }
  // What it holds in `output`.
  uint32_t NumberIn(const std::vector<uint8_t>& output) const;

  int64_t first;
  DType dtype;
  int bits;
  int alignment = 8;  // Of `first`, for all numbers of its kind.
  // In an array that is transposed, a number is cut into elements that lie `element_step` apart.
  int64_t array_start = 0;
  int64_t element_bits = 0;
  int64_t element_step = 0;
  Numbers numbers = {};  // What it held in each call.
};

enum class SlotKind { kWholeBytes, kAnyBits, kTransposed };

// The slots of that kind that have `place`, the likeliest first. They may reach outside its array.
// `place` is the first bit of that array that is not yet explained.
std::vector<Slot> SlotsAround(const Trace& trace, int64_t place, SlotKind kind);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_SLOTS_H_
