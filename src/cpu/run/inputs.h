// The inputs of a pass, from their layouts to its operands, and from their memory to its buffers.
#ifndef TFMT_CPU_RUN_INPUTS_H_
#define TFMT_CPU_RUN_INPUTS_H_

#include "cpu/fields/decoder.h"
#include "cpu/run/pass.h"
#include "quantize/importance.h"
#include "tfmt/tensor.h"

namespace tfmt {

// The memory of an operand for one run.
struct Binding {
  Binding(void* data, const Layout* layout = nullptr)  // NOLINT(google-explicit-constructor)
      : data(data), layout(layout) {}

  const Layout& LayoutOr(const Layout& planned) const {
    return layout != nullptr ? *layout : planned;
  }

  void* data;
  // An operand with fields may lie elsewhere than was planned. It must have the SameDistances and
  // the SameGeometry.
  const Layout* layout;
  // For a destination that is quantized, the weights of its whole tensor's values.
  const Importance* importance = nullptr;
};
using Bindings = absl::InlinedVector<Binding, 8>;

// Appends those of the tensor's parts.
void AppendBindings(const Tensor& tensor, Bindings& bindings);

// Whether two layouts of one shape have each value as far from the first, in addresses or indices.
bool SameDistances(const Layout& a, const Layout& b);

// The inputs that have fields.
class FieldInputs {
 public:
  // Appends the operand of each input, which is valid while this object is. An input with fields
  // gives values of `dtype`.
  FieldInputs(absl::Span<const Layout> inputs, DType dtype,
              absl::InlinedVector<Operand, 4>& operands);
  FieldInputs() = default;

  // Gives each such input's buffer a port, which `decoders` holds. Both spans start with the
  // destination.
  using Decoders = absl::InlinedVector<Decoder, 2>;
  absl::Status Open(absl::Span<const Binding> bindings, absl::Span<Buffer> buffers,
                    Decoders& decoders, bool check_groups = true) const;

  std::string ToString() const;

 private:
  struct Input {
    size_t operand;
    Layout layout;
    std::shared_ptr<const FieldPlan> plan;
    FieldGrid grid;
  };

  std::vector<Input> inputs_;
  DType dtype_ = DType::kF32;
};

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_INPUTS_H_
