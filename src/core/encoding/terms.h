// What the terms of a formula say about its fields, and which fields two encodings have in common.
// This has no state, so the CPU and the devices both work from it.

#ifndef TFMT_CORE_ENCODING_TERMS_H_
#define TFMT_CORE_ENCODING_TERMS_H_

#include <optional>

#include "core/encoding/encoding.h"

namespace tfmt {

// A signed field's numbers are held with this added, which makes them unsigned.
inline uint32_t BiasOf(const Encoding::Field& field) {
  return IsSigned(field.dtype) && !IsFloat(field.dtype) ? uint32_t{1} << (field.bits - 1) : 0;
}

inline bool SameType(const Encoding::Field& a, const Encoding::Field& b) {
  return a.dtype == b.dtype && a.bits == b.bits;
}

// The columns in each group of an encoding that has groups.
int64_t GroupSize(const Encoding& encoding);
// The field that is the code as it stands, if that is an integer of up to 8 bits for each value.
const Encoding::Field* ByteCodeField(const Encoding& encoding);
// Whether a term is a small whole number, whatever its fields hold.
bool IsWholeTerm(const Encoding& encoding, int term);
// What is taken from the byte that holds a code, if that is a constant.
std::optional<float> WholeZero(const Encoding& encoding);

// For each field of a destination, the field of the source that it copies, or -1. A copy has the
// same numbers once each has its bias added.
using FieldOrigins = std::vector<int>;

// The origins of the fields that the formula does not use. It is a kFailedPrecondition error if
// `to` has no place for one.
absl::StatusOr<FieldOrigins> CarriedOrigins(const Encoding& from, const Encoding& to);
// If copying fields gives `to` the same `term`, or the same whole formula, these add those fields
// to `origins`. Otherwise they return false and change nothing.
bool CopyTermIfAlike(const Encoding& from, const Encoding& to, int term, FieldOrigins& origins);
bool CopyFormulaIfAlike(const Encoding& from, const Encoding& to, FieldOrigins& origins);

}  // namespace tfmt

#endif  // TFMT_CORE_ENCODING_TERMS_H_
