// Whether, and how, the fields of one encoding become those of another with exactly the same
// values.
//
// The route is chosen once, from the two formulas. Take AWQ to Q5_0, which is s * (q - z) to
// d * (q - 16). The scales are copied. Q5_0 has no zero to set, so each code gains 16 - z, and
// must then still fit. Whether a number fits depends on the data, so each panel checks that.
#ifndef TFMT_QUANTIZE_EXACTNESS_H_
#define TFMT_QUANTIZE_EXACTNESS_H_

#include <string>

#include "quantize/dial.h"
#include "quantize/slices.h"

namespace tfmt {

enum class Route { kCopyFields, kShiftCodes, kZeroIntoOffset, kDecodeAndCompare };

struct RouteChoice {
  Route route;
  std::string_view name;
  std::string_view reason;
};

// Many threads may run one. Every error here is a kFailedPrecondition that says what differs.
class ExactConversion {
 public:
  // The formulas must outlive the result.
  static absl::StatusOr<ExactConversion> Create(const Encoding& from, const FormulaRoutine& source,
                                                const Encoding& to, const FormulaRoutine& target);

  const RouteChoice& choice() const { return choice_; }
  // The fields of the codes, if ConvertTerms leaves them alone. Otherwise these are -1.
  int source_code() const { return source_code_ ? source_code_->field : -1; }
  int target_code() const { return target_code_ ? target_code_->field : -1; }

  // Sets the fields of a rectangle of `size`, but for the codes. They may have smaller cells than
  // the destination. If the codes need only a shift, this returns it for each group.
  absl::StatusOr<std::optional<Cells>> ConvertTerms(const FieldCells& in, Extents size,
                                                    FieldCells& out, Arena& arena) const;
  // Whether any code still fits the destination after `shift`.
  bool AlwaysFits(const Cells& shift) const;
  // Whether it only shifts the codes of whole tiles by a constant, and then all of them fit.
  bool ShiftsWithoutFail() const;
  // Sets the codes, once `in` has them too.
  absl::Status ConvertCodes(const FieldCells& in, Extents size, const std::optional<Cells>& shift,
                            FieldCells& out, Arena& arena) const;

 private:
  ExactConversion(const Encoding& from, const FormulaRoutine& source, const Encoding& to,
                  const FormulaRoutine& target);

  RouteChoice ChooseRoute() const;
  void CopyFields(FieldCells in, FieldCells& out, Arena& arena) const;
  absl::Status ConvertGroups(const FieldCells& in, Extents size, FieldCells& out,
                             Arena& arena) const;
  // Sets the zero as near as it can. Returns what the codes would have to gain to make up the rest.
  Cells SetZero(const AffineTerms& terms, FieldCells& out, Arena& arena) const;
  bool ShiftCodes(const Cells& codes, const Cells& shift, FieldCells& out, Arena& arena) const;
  bool DecodeAndCompare(const FieldCells& in, Extents size, FieldCells& out, Arena& arena) const;

  const Encoding& from_;
  const Encoding& to_;
  const FormulaRoutine& source_;
  const FormulaRoutine& target_;
  std::optional<ByteCode> source_code_;  // Both encodings have one, or these are empty.
  std::optional<ByteCode> target_code_;
  SlicedEncoding sliced_from_;
  SlicedEncoding sliced_to_;
  RouteChoice choice_ = {};
  FieldOrigins origins_;
  std::optional<Dials> dials_;  // Of the destination, unless all terms are copied.
  bool copies_scale_ = false;
  bool whole_zeros_ = false;
  float scale_factor_ = 1;  // For tables of which one is a multiple of the other.
};

// The shifts as a ShiftKernel takes them, for a rectangle of `size`.
struct GroupShifts {
  // Nothing if their groups are too short.
  static std::optional<GroupShifts> Of(const Cells& shift, Extents size, Arena& arena);

  const int16_t* shifts;
  int64_t per_row;  // 0 if all groups have the first.
  int64_t group_size;
};

// "; ..." with the ways out of a conversion from `from` that is not exact. It names another
// encoding only if `from` is one.
std::string ExactAlternatives(Format from);

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_EXACTNESS_H_
