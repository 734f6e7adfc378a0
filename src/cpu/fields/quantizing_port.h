// The port that takes floats into an encoding: it fits each panel, and then stores it.
#ifndef TFMT_CPU_FIELDS_QUANTIZING_PORT_H_
#define TFMT_CPU_FIELDS_QUANTIZING_PORT_H_

#include <map>

#include "cpu/fields/writing_port.h"
#include "quantize/importance.h"

namespace tfmt {

class QuantizingPort final : public WritingPort {
 public:
  // The plan of `planes` must have a quantizer. It takes values of `dtype`: f32, f16 or bf16.
  // `importance` may be null.
  QuantizingPort(const Planes& planes, int64_t shift, const Layout& view, DType dtype,
                 const Importance* importance);

  // The panels in which it must be given the values.
  static FieldGrid GridFor(const Planes& planes);

  void Move(const ValueRuns& runs, const MoveArgs& args) const override;

  const Coverage& coverage() const { return sharing_.view; }
  // Whether no panel can be fitted before a survey.
  bool needs_survey() const { return quantizer_.surveyed_cell().has_value(); }
  // These are known after a survey. If all values were in one panel, it has stored them.
  bool is_done() const { return done_; }
  bool CannotFail() const;

 private:
  absl::Status CheckWholeCells(const Rect& rect) const;
  absl::Status Survey(const Rect& rect, const PanelValues& values, Arena& arena) const;
  // The ranges of the surveyed cells in `part`.
  Ranges SurveyedIn(const Rect& part, Arena& arena) const;
  absl::Status Quantize(Patch& patch, const Rect& rect, const PanelValues& given,
                        const Cells* weights, bool stores, Prefetcher& prefetcher,
                        Arena& arena) const;

  const Layout& view_;
  DType dtype_;
  const Importance* importance_;
  const Quantizer& quantizer_;
  mutable bool done_ = false;
  mutable float largest_ = 0;
  // For each matrix, the least and the greatest value of each surveyed cell.
  mutable std::map<int64_t, std::vector<std::pair<float, float>>> surveyed_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_QUANTIZING_PORT_H_
