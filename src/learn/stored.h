// Accounting for every bit of a packer's output, as a constant or as part of a stored number.

#ifndef TFMT_LEARN_STORED_H_
#define TFMT_LEARN_STORED_H_

#include "learn/guess.h"
#include "learn/trace.h"

namespace tfmt::learning {

// A quantity that the packer stores once for each of its cells. It becomes a field.
struct Stored {
  // Bits of the number that lie side by side.
  struct Run {
    int bits;
    std::vector<int32_t> places;  // Of the lowest, for each cell in row-major order.
  };

  int bits() const;

  Quantity quantity;
  DType dtype;
  Extents cell;                // It is smaller than the quantity's if that is stored repeatedly.
  std::vector<Run> runs = {};  // The lowest bits first.
  uint32_t inverted = 0;
  int array = 0;
  int lowest_bit = -1;  // If it is a slice of an integer field, the bit at which that starts.
};

// All that the packer stores. `unit` divides the shape of the trace, or has all of its rows.
absl::StatusOr<std::vector<Stored>> FindStored(BlackBox& box, const Trace& trace, Extents unit);

// The first step of that: the numbers that the packer computes, widens or repeats.
// Their places become constant in `origins`, which are those of the trace, and no computed bit is
// left there.
absl::StatusOr<std::vector<Stored>> FindNumbers(BlackBox& box, const Trace& trace, Extents unit,
                                                std::vector<int32_t>& origins);

// Turns `copies` of one quantity into one that has smaller cells, if there are too many of them for
// a field each. The cells take the copies in order, along the rows first.
void JoinCopies(std::vector<Stored>& copies, Extents shape);

// Cuts each integer that is copied in several runs into slices, which become fields of their own.
// Neighbouring runs stay together if `together` says so. Returns whether it cut any.
bool CutIntoSlices(std::vector<Stored>& all,
                   absl::FunctionRef<bool(const Stored::Run&, const Stored::Run&)> together,
                   const Packed& packed);

// Names the bytes that hold `stored`.
std::string BytesOf(const Stored& stored, const Packed& packed);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_STORED_H_
