// The port that takes floats into an encoding which stores them as they are.
#ifndef TFMT_CPU_FIELDS_CASTING_PORT_H_
#define TFMT_CPU_FIELDS_CASTING_PORT_H_

#include "cpu/fields/writing_port.h"

namespace tfmt {

// Each value is cast as it would be to a plain tensor of the field's dtype, so no write can fail.
class CastingPort final : public WritingPort {
 public:
  // The encoding must hold bare floats. It takes values of `dtype`: f32, f16 or bf16.
  CastingPort(const Planes& planes, int64_t shift, const Coverage& view, DType dtype)
      : WritingPort(planes, shift, {view}), dtype_(dtype) {}

  // The panels in which it must be given the values.
  static FieldGrid GridFor(const Planes& planes);

  void Move(const ValueRuns& runs, const MoveArgs& args) const override;

 private:
  DType dtype_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_CASTING_PORT_H_
