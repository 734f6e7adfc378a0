// The passes that write a destination with fields.
//
// A write that fails leaves the destination as it was. A small one keeps the bytes that it
// overwrites. A large one first makes a pass that stores nothing, and so needs no memory.
// Quantizing only looks at the range of the values there, and a conversion at their terms.
#ifndef TFMT_CPU_RUN_ENCODED_WRITE_H_
#define TFMT_CPU_RUN_ENCODED_WRITE_H_

#include "cpu/run/inputs.h"

namespace tfmt {

class EncodedWrite {
 public:
  // With a `source`, it converts that exactly. Otherwise it quantizes values of `dtype`, which is
  // f32, f16 or bf16.
  static absl::StatusOr<EncodedWrite> Create(const Layout& destination, const Layout* source,
                                             DType dtype);

  const FieldGrid& grid() const { return grid_; }

  // `bindings` and `buffers` are those of the destination and the inputs. A destination that
  // `is_new` needs no care after a failure. It may be filled part by part, in rising order. Then a
  // part may set a number that it shares with later parts, which must agree with it.
  absl::Status Run(const Pass& pass, absl::Span<const Binding> bindings, absl::Span<Buffer> buffers,
                   bool is_new) const;

  std::string ToString() const;

 private:
  explicit EncodedWrite(const Layout& destination) : destination_(destination) {}

  absl::Status Cast(const Pass& pass, const Layout& destination, absl::Span<Buffer> buffers) const;
  absl::Status Quantize(const Pass& pass, const Layout& destination, const Importance* importance,
                        absl::Span<Buffer> buffers, bool is_new) const;
  absl::Status Convert(const Pass& pass, const Layout& source, const Layout& destination,
                       absl::Span<Buffer> buffers, bool is_new) const;

  Layout destination_;
  std::optional<Layout> source_;
  std::shared_ptr<const FieldPlan> plan_;
  std::shared_ptr<const ExactPlan> conversion_;
  FieldGrid grid_;
  DType dtype_ = DType::kF32;
};

// Copies the planes and returns true, if that gives `destination` the values of `source` and
// changes no other. Both are encoded, and must not overlap.
bool CopyPlanesIfAlike(const Layout& source, const void* from, const Layout& destination, void* to);

// Whether the encoded view has each value of its whole tensor once.
bool HasAllValues(const Layout& view);

// The whole error of a conversion that cannot be exact for `reason`, which is any other as it is.
absl::Status ExplainInexact(const Layout& source, const Layout& destination,
                            const absl::Status& reason);

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_ENCODED_WRITE_H_
