// The port that takes the fields of one encoding to those of another, with the same values.
#ifndef TFMT_CPU_FIELDS_CONVERTING_PORT_H_
#define TFMT_CPU_FIELDS_CONVERTING_PORT_H_

#include "cpu/fields/writing_port.h"

namespace tfmt {

class ConvertingPort final : public WritingPort {
 public:
  // `shifts` are added to the indices of each side.
  ConvertingPort(const ExactPlan& plan, const Planes& from, const Planes& to, Offsets shifts,
                 const Sharing& sharing);

  // The panels in which it must be given the destination.
  static FieldGrid GridFor(const ExactPlan& plan, const Planes& to);

  void Move(const ValueRuns& runs, const MoveArgs& args) const override;

 private:
  struct Work;

  void Repack(Work& work) const;
  // The field's numbers for the part of `panel` that is being written.
  absl::StatusOr<Cells> ReadSource(Work& work, int field, const Rect& panel, Arena& arena) const;
  // Takes the codes through registers. Returns the field that it has stored, or -1 if it left them
  // in `out`.
  int ShiftCodes(Work& work, const Rect& panel, const GroupShifts& shifts, FieldCells& out,
                 Arena& arena) const;
  absl::Status ConvertPanel(Work& work, const Rect& panel, Arena& arena) const;
  absl::Status Convert(const Rect& from, const Rect& to, Offsets row_steps) const;

  const ExactPlan& plan_;
  Planes from_;
  int64_t source_shift_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_CONVERTING_PORT_H_
