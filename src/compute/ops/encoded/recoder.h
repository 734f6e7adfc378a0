// From the fields of one encoding to those of another, with exactly the same values.
//
// A term that both formulas spell alike has its fields copied, so a repack changes no bit. The
// others are computed, and the destination's fields are set to match. Take AWQ to Q5_0, which is
// s * (q - z) to d * (q - 16). The scales are copied. Q5_0 has no zero to set, so each code gains
// 16 - z, and must then still fit. Where algebra cannot show that the values are the same, both
// sides are decoded and compared.

#ifndef TFMT_COMPUTE_OPS_ENCODED_RECODER_H_
#define TFMT_COMPUTE_OPS_ENCODED_RECODER_H_

#include "compute/ops/encoded/dial.h"

namespace tfmt {

// Many threads may run one.
class Recoder {
 public:
  // Both formats are encoded. Every error here is a kFailedPrecondition that says what differs.
  static absl::StatusOr<Recoder> Create(Format from, Format to);

  // `fields` are those of a rectangle of `size`. The result may have smaller cells than the
  // destination.
  absl::StatusOr<FieldCells> Run(const FieldCells& fields, Extents size, Arena& arena) const;

  // If every field of the destination is a copy of a field of the source, this says which.
  // Otherwise it gives nothing. A copy has the same numbers as Cells hold them, with their bias.
  std::optional<std::vector<int>> Copies() const;

 private:
  Recoder(const Encoding& from, const Encoding& to) : from_(from), to_(to) {}

  absl::Status ConvertGroups(const FieldCells& in, Extents size, FieldCells& out,
                             Arena& arena) const;
  absl::Status ConvertTerms(const FieldCells& in, Extents size, FieldCells& out,
                            Arena& arena) const;
  // Sets the zero and the offset. Returns what must then be added to the codes as they are held,
  // if algebra shows that this keeps the values.
  absl::StatusOr<std::optional<Cells>> ConvertShift(const AffineTerms& terms, FieldCells& out,
                                                    Arena& arena) const;
  absl::Status ShiftCodes(const Cells& codes, const Cells& shift, FieldCells& out,
                          Arena& arena) const;
  absl::Status ConvertByValue(const FieldCells& in, Extents size, FieldCells& out,
                              Arena& arena) const;

  const Encoding& from_;
  const Encoding& to_;
  FieldOrigins origins_;
  bool copies_scale_ = false;
  std::optional<Dials> dials_;  // Of the destination, unless all terms are copied.
  float scale_factor_ = 1;      // For tables of which one is a multiple of the other.
};

// "; ..." with the ways out of a conversion from `from` that is not exact. It names another
// encoding only if `from` is one.
std::string ExactAlternatives(Format from);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_RECODER_H_
