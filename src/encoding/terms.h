// What the terms of a formula say about its fields, and which fields two encodings have in common.
// This has no state, so the CPU and the devices both work from it.

#ifndef TFMT_ENCODING_TERMS_H_
#define TFMT_ENCODING_TERMS_H_

#include <optional>

#include "encoding/encoding.h"

namespace tfmt {

// A signed field's numbers are held with this added, which makes them unsigned.
inline uint32_t BiasOf(const Encoding::Field& field) {
  return IsSigned(field.dtype) && !IsFloat(field.dtype) ? uint32_t{1} << (field.bits - 1) : 0;
}

// The bits that differ between a field's number as it is stored and as it is held.
inline uint32_t FlipOf(const Encoding::Field& field) { return BiasOf(field) ^ field.inverted; }

inline bool SameType(const Encoding::Field& a, const Encoding::Field& b) {
  return a.dtype == b.dtype && a.bits == b.bits;
}

// The columns in each group of an encoding that has groups.
int64_t GroupSize(const Encoding& encoding);
// Whether the code, zero, scale or offset reads the field.
inline bool InFormula(const Encoding& encoding, const Encoding::Field& field) {
  return !field.carried && !field.is_derived() &&
         &field - encoding.fields.data() != encoding.groups;
}

// The one field that the code reads, if each value has a number of it to itself. Otherwise -1.
int SoleCodeField(const Encoding& encoding);
// The number that a field holds in padding, unless that is a zero point or a copy of the last row.
uint32_t HeldPadding(const Encoding& encoding, int field);
// Whether each value is a float field as it stands, with no other term.
bool HoldsBareFloats(const Encoding& encoding);

// A code that is a whole number plus an integer of up to 8 bits, which each value has to itself and
// no other term reads. Examples are `q` and `q - 8`.
struct ByteCode {
  int field;
  int bits;
  float lowest;  // The code of the number that is held as 0.
};
std::optional<ByteCode> ByteCodeOf(const Encoding& encoding);

// Whether a term is a small whole number, whatever its fields hold.
bool IsWholeTerm(const Encoding& encoding, int term);
// What is taken from the byte that holds a code, if that is a constant.
std::optional<float> WholeZero(const Encoding& encoding);

// For each field of a destination, the field of the source that it copies, or -1. A copy has the
// same numbers once each has its bias added, unless its type is wider.
using FieldOrigins = std::vector<int>;

// The origins of the fields that the formula does not use. It is a kFailedPrecondition error if
// `to` has no place for one.
absl::StatusOr<FieldOrigins> CarriedOrigins(const Encoding& from, const Encoding& to);
// If copying fields gives `to` the same `term`, or the same whole formula, these add those fields
// to `origins`. Otherwise they return false and change nothing.
bool CopyTermIfAlike(const Encoding& from, const Encoding& to, int term, FieldOrigins& origins);
bool CopyFormulaIfAlike(const Encoding& from, const Encoding& to, FieldOrigins& origins);

// Whether all values that share a cell of the size `inner` share one of the size `outer` too.
bool CellsNest(Extents outer, Extents inner);

// The origins of all fields that are not derived, if whole tiles of `to` get the values of `from`
// by copying fields, whatever those hold.
std::optional<FieldOrigins> CopiedOrigins(const Encoding& from, const Encoding& to);
// The same, if that only moves bits: no field is derived, or has a wider type than its origin.
std::optional<FieldOrigins> MovedOrigins(const Encoding& from, const Encoding& to);

// Where in their tile these parts have bit `bit` of the number for the value at (row, column).
int64_t BitInTile(const std::vector<Encoding::Part>& parts, int64_t row, int64_t column,
                  int64_t bit);

}  // namespace tfmt

#endif  // TFMT_ENCODING_TERMS_H_
