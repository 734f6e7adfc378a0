// Running a formula backwards: choosing the numbers of fields so that a term has a wanted value.

#ifndef TFMT_QUANTIZE_DIAL_H_
#define TFMT_QUANTIZE_DIAL_H_

#include <optional>
#include <vector>

#include "quantize/formula_routine.h"

namespace tfmt {

// A dial is an expression of one field, which can be set by choosing that field's number. Examples
// are `d`, `s - 32` and `T[q]`.
class Dial {
 public:
  // Nothing if `nodes` read several fields or none, or cannot be run backwards.
  static std::optional<Dial> For(const Encoding& encoding, Nodes nodes);

  int field() const { return field_; }
  const TermRoutine& routine() const { return routine_; }
  // Its values are listed unless they are whole numbers in a row, or those of a wide float.
  Levels levels() const;
  // Whether its value is the number that the field holds, plus a constant.
  bool counts() const { return counts_; }
  // The value of the greatest magnitude. If two tie, it is the positive one.
  float extreme() const { return -lowest_ > highest_ ? lowest_ : highest_; }

  // Whether it is a float field as it stands.
  bool casts() const { return casts_; }
  // Whether that float has 16 bits or more.
  bool is_wide_float() const { return values_.empty(); }

  // The numbers whose values are nearest to `wanted`.
  Cells Set(const Cells& wanted, Arena& arena) const;
  // The same, but a value beyond the ends never becomes an infinity or NaN. `range` is
  // RangeOf(wanted).
  Cells SetWithin(Cells wanted, std::pair<float, float> range, Arena& arena) const;
  // The numbers whose values come `step` places after those of `numbers`, or are the last there
  // are. Requires that it is no wide float.
  Cells Step(const Cells& numbers, int step, Arena& arena) const;

 private:
  Dial(const Encoding& encoding, Nodes nodes, int field)
      : own_(&encoding.fields[field]), routine_(encoding, nodes), field_(field) {}

  const Encoding::Field* own_;
  TermRoutine routine_;
  int field_;
  bool counts_ = false;
  bool casts_ = false;
  float lowest_ = 0;
  float highest_ = 0;
  std::vector<float> values_;      // Rising.
  std::vector<uint16_t> numbers_;  // For each of those.
  std::vector<uint16_t> places_;   // For each number, where `values_` has its value.
};

// A term that is a constant times any number of dials, such as `-(dm * m)`.
class DialProduct {
 public:
  static std::optional<DialProduct> For(const Encoding& encoding, int term);

  // The dial with the smallest cells, or null if the term is a constant.
  const Dial* finest() const { return dials_.empty() ? nullptr : &dials_.back(); }
  const Dial* coarsest() const { return dials_.empty() ? nullptr : &dials_.front(); }
  bool has_two_levels() const { return dials_.size() > 1; }

  // Sets the fields that are not yet set, so that the term is near `wanted` over a rectangle of
  // `size`. A dial with larger cells takes the value with which the finer ones just reach the
  // largest that is wanted. False if that is too large for them.
  bool Approach(const Cells& wanted, Extents size, FieldCells& fields, Arena& arena) const;
  // The same in the cells of `wanted`, with all dials but the finest at 1. False unless `term` is
  // then exactly as wanted.
  bool Match(const Cells& wanted, const TermRoutine& term, FieldCells& fields, Arena& arena) const;

 private:
  bool AddFactors(Nodes nodes);
  // What `dial` should be, given the `largest` that it and the finer dials must reach together.
  Cells ShareOf(const Dial& dial, Cells largest, Arena& arena) const;
  // `wanted`, divided by the constant and by the dials whose fields are set.
  Cells Rest(const Cells& wanted, const FieldCells& fields, Arena& arena) const;

  const Encoding* encoding_ = nullptr;
  float constant_ = 1;
  std::vector<Dial> dials_;  // The largest cells first.
};

// How each part of a formula is run backwards.
struct Dials {
  static std::optional<Dials> For(const Encoding& encoding);

  // Whether an EncodeKernel can choose the codes.
  bool has_byte_codes() const { return code.counts() && code.levels().count <= 256; }
  // What that kernel takes, for a rectangle of `size` whose formula has `terms`.
  GroupTerms EncodingTerms(AffineTerms terms, Extents size, Arena& arena) const;
  // The numbers of the code's field, with which the formula gives the values nearest to `values`.
  // Those need no slack if their count is a multiple of kCodeStep.
  Cells CodesFor(const PanelValues& values, AffineTerms terms, Encoding::Rounding rounding,
                 Prefetcher& prefetcher, Arena& arena) const;

  Dial code;
  DialProduct zero;
  DialProduct scale;
  DialProduct offset;
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_DIAL_H_
