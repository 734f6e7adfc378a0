// Picking a loader or a storer of kernels/codes.h from the digits of a field.
#ifndef TFMT_CPU_FIELDS_CODE_ACCESS_H_
#define TFMT_CPU_FIELDS_CODE_ACCESS_H_

#include <optional>
#include <vector>

#include "cpu/kernels/codes.h"

namespace tfmt {

// How a field's codes lie in a record, which is the fewest tiles of a row that have whole steps.
struct CodeAccess {
  CodeShape shape = CodeShape::kBytes;
  int64_t record_columns = 0;
  int64_t record_bytes = 0;
  std::vector<CodePiece> pieces = {};  // For each row of a tile, those of each step.
  std::array<uint16_t, 2> masks = {};
  uint16_t flip = 0;
};

// Both need a field that has up to 8 bits for each value, and serve a target whose vectors have
// `lanes` floats. They give nothing if only the bit mover can reach the field.
std::optional<CodeAccess> PickLoader(const Encoding& encoding, const Encoding::Field& field,
                                     int64_t lanes);
std::optional<CodeAccess> PickStorer(const Encoding& encoding, const Encoding::Field& field,
                                     int64_t lanes);

std::string_view NameOf(CodeShape shape);

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_CODE_ACCESS_H_
