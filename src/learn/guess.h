// Guessing how a packer computed one number of its output.

#ifndef TFMT_LEARN_GUESS_H_
#define TFMT_LEARN_GUESS_H_

#include "learn/expression.h"
#include "learn/slots.h"

namespace tfmt::learning {

// The number `factor * base + addend` for each cell, or the same with the sum of `base` over it.
struct Quantity {
  Term Expression() const;
  std::vector<double> Values(const Encoding& encoding, const Sample& sample, Extents shape) const;

  Term base;
  Extents cell = {};
  bool sums = false;
  double factor = 1;
  std::optional<double> addend = {};  // Adding 0 is not nothing, since it turns -0 into 0.
  Term weight = {};                   // Multiplies a sum. Inside the sum, it would never give -0.
};

struct Guess {
  int slot;
  DType dtype;  // That of the slot, but an integer is signed only if it must be.
  Quantity quantity;
};

// The quantities that a slot held in all calls, for one cell that starts inside `corner`. The more
// likely ones come first, and so do earlier slots. `samples` are the rows of that corner in each
// call, with all `columns`.
std::vector<Guess> GuessQuantities(const Encoding& encoding, const std::vector<Slot>& slots,
                                   const std::vector<Sample>& samples, int64_t columns,
                                   Extents corner);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_GUESS_H_
