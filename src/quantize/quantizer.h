// Fitting an encoding's terms to a panel of floats, by its rule. docs/encodings.md gives the rules.
#ifndef TFMT_QUANTIZE_QUANTIZER_H_
#define TFMT_QUANTIZE_QUANTIZER_H_

#include "quantize/dial.h"
#include "quantize/fit_rules.h"
#include "quantize/search.h"

namespace tfmt {

// The fields of a panel but for its codes, and the terms with which to choose those.
struct Fitted {
  FieldCells fields;
  AffineTerms terms;
  PanelValues values;  // Those to choose the codes for.
};

// Many threads may run one.
class Quantizer {
 public:
  // Refuses an encoding that is read-only. `formula` must outlive the result.
  static absl::StatusOr<Quantizer> Create(Format format, const FormulaRoutine& formula);

  const Dials& dials() const { return dials_; }

  // The cell of the fields that all rows of a matrix share, if the ranges of those cells are all
  // that a panel must know about other rows. Without one, a panel must have whole cells of every
  // field.
  std::optional<Extents> surveyed_cell() const { return surveyed_cell_; }

  // Whether Fit and an EncodeKernel can take rows of `columns` as 16-bit floats, if no weights are
  // given.
  bool TakesShortFloats(int64_t columns) const;

  // `values` need slack unless their count is a multiple of kCodeStep. `surveyed` has the ranges of
  // the panel's surveyed cells, or is null. `weights` has one for each value, or is null. Carried
  // fields, sums and groups are left out. Refuses values that are not finite, or too large for the
  // encoding's scales.
  absl::StatusOr<Fitted> Fit(const PanelValues& values, const Ranges* surveyed,
                             const Cells* weights, Arena& arena) const;

  // Whether Fit takes any values up to this size, with a wide margin.
  bool SurelyHolds(float size, Arena& arena) const;

 private:
  Quantizer(Format format, const FormulaRoutine& formula, Dials dials);

  void ChooseRule();
  void ChooseSurvey();
  // Sets the fields that are not yet set, so that the terms are near those `wanted`.
  absl::Status SetTerms(const Ranges& ranges, Extents size, AffineTerms& wanted, FieldCells& fields,
                        Arena& arena) const;
  // The values of code - zero that a search may use.
  Levels SearchedLevels() const;
  // Replaces `fitted`, which follows the rule, by the best that a search finds. `fixed` has the
  // fields that a survey has set.
  void Search(const Ranges& ranges, const Cells* weights, const FieldCells& fixed, Fitted& fitted,
              Arena& arena) const;

  Format format_;
  const Encoding& encoding_;
  const FormulaRoutine& formula_;
  Dials dials_;
  FitRule rule_;  // For a search, the one that it starts from.
  bool can_search_ = false;
  bool searches_ = false;  // Even without weights.
  Extents group_;          // The values that take one scale, zero and offset.
  // The values of code - zero that a search may use, unless they are whole numbers in a row.
  std::vector<float> listed_;
  std::optional<Extents> surveyed_cell_;
};

}  // namespace tfmt

#endif  // TFMT_QUANTIZE_QUANTIZER_H_
