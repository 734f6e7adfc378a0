// From floats to the fields of an encoding, by its fit rule. docs/encodings.md gives the rules.

#ifndef TFMT_COMPUTE_OPS_ENCODED_QUANTIZER_H_
#define TFMT_COMPUTE_OPS_ENCODED_QUANTIZER_H_

#include "compute/ops/encoded/dial.h"
#include "compute/ops/encoded/search.h"

namespace tfmt {

// Many threads may run one.
class Quantizer {
 public:
  // Refuses an encoding that is read-only.
  static absl::StatusOr<Quantizer> Create(Format format);

  // `values` fill whole cells of every field, and need slack unless their count is a multiple of
  // kAffineStep. Carried fields and sums are left out. Refuses values that are not finite, or too
  // large for the encoding's scales.
  absl::StatusOr<FieldCells> Run(const Cells& values, Prefetcher prefetcher, Arena& arena) const;

 private:
  struct Ranges {
    Cells lows;
    Cells highs;
  };

  Quantizer(Format format, Dials dials);

  // How many groups a rectangle of `size` has. Each takes one scale, zero and offset.
  Extents GroupCount(Extents size) const;
  absl::StatusOr<Ranges> FindRanges(const Cells& values, Arena& arena) const;
  // The terms with which the levels cover the ranges.
  AffineTerms Cover(const Cells& values, const Ranges& ranges, Arena& arena) const;
  // Tries the neighbours of the finest numbers of the scale and the offset.
  void Polish(ScaleSearch& search, FieldCells& fields, Arena& arena) const;
  Levels levels() const;

  Format format_;
  const Encoding& encoding_;
  Dials dials_;
  Encoding::Rule rule_;  // For a search, the one that it starts from.
  bool searches_;
  ScaleSearch::OffsetRule offsets_ = ScaleSearch::OffsetRule::kNone;
  float zero_;                 // The constant one, or the middle of the codes.
  std::vector<float> listed_;  // The values of code - zero, if the code lists them.
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_QUANTIZER_H_
