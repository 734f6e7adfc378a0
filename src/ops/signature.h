// What a tensor must be like to take another's place in a plan.
#ifndef TFMT_OPS_SIGNATURE_H_
#define TFMT_OPS_SIGNATURE_H_

#include "cpu/run/inputs.h"
#include "tfmt/quantization.h"

namespace tfmt {

class Signature {
 public:
  explicit Signature(const Layout& layout) : parts_(1, layout) {}
  explicit Signature(const Tensor& tensor);

  bool quantized() const { return parts_.size() > 1; }
  const Layout& layout() const { return parts_[0]; }

  // Refuses a tensor that differs in more than where it starts, as two slices of one tensor do.
  // Appends the bindings of its parts, and returns whether the plan's kernels can run on those.
  absl::StatusOr<bool> Bind(const Tensor& tensor, bool written, Bindings& bindings) const;

 private:
  absl::InlinedVector<Layout, 1> parts_;
  std::optional<Groups> groups_;
};

}  // namespace tfmt

#endif  // TFMT_OPS_SIGNATURE_H_
