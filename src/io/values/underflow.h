// Finding values that are too small for an encoding's scales.
//
// Take weights near 1e-5 in q6_k. Each block wants an f16 scale near 1e-8, which rounds to 0, so
// the block decodes to zeros. The same weights times 2^19 keep an error of 2%. That comparison
// needs no knowledge of the encoding: values underflow if enlarging them would more than halve
// their error.

#ifndef TFMT_IO_VALUES_UNDERFLOW_H_
#define TFMT_IO_VALUES_UNDERFLOW_H_

#include <optional>

#include "tfmt/tensor.h"

namespace tfmt {

// Relative RMS errors of quantizing.
struct Underflow {
  // Whether the first is beyond the ordinary.
  bool is_harmful() const { return error > 2 * usual_error + 0.01; }

  double error;
  double usual_error;  // With values of a size that suits the scales.
};

// Nothing if `source` does not underflow in `encoding`. It quantizes a few thousand values, and all
// only if those underflow. Values that cannot be quantized at all are left for the quantizer to
// refuse.
std::optional<Underflow> FindUnderflow(const Tensor& source, Format encoding);

}  // namespace tfmt

#endif  // TFMT_IO_VALUES_UNDERFLOW_H_
