// The port of an input that has fields.
//
// Take 4 rows of 4,096 values in q4_k. The bit mover reads the fields of the scale and the offset,
// one number for each of the 512 groups. The terms' programs turn those into two arrays of floats.
// One kernel then takes the codes from their bits, through registers, to the values.
#ifndef TFMT_CPU_FIELDS_DECODER_H_
#define TFMT_CPU_FIELDS_DECODER_H_

#include "cpu/fields/band.h"

namespace tfmt {

class Decoder final : public FieldPort {
 public:
  // It adds `shift` to each index, and gives values of `dtype`, which is f32, f16 or bf16.
  Decoder(const Planes& planes, int64_t shift, DType dtype);

  void Move(const ValueRuns& runs, const MoveArgs& args) const override;

 private:
  struct Target;
  struct Panel;

  void DecodeRect(const Rect& rect, int64_t row_step, const Target& target) const;
  AffineTerms ReadTerms(Band& band, Band& whole_rows, const Rect& panel, Arena& arena) const;
  // Chooses the quickest kernel that the formula allows.
  Panel Prepare(Band& band, const Rect& panel, AffineTerms terms, Arena& arena) const;

  Planes planes_;
  int64_t shift_;
  DType dtype_;
  int bare_field_ = -1;  // The field that holds the values just as they are wanted, if any does.
};

// If the encoding has groups, this refuses one that does not exist in the matrices of `view`.
absl::Status CheckGroups(const Planes& planes, const Layout& view);

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_DECODER_H_
