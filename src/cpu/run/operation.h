// A program bound to layouts: its pass, the gaps to clear, and the copies that overlapping operands
// need.

#ifndef TFMT_CPU_RUN_OPERATION_H_
#define TFMT_CPU_RUN_OPERATION_H_

#include <optional>
#include <string>
#include <vector>

#include "cpu/run/encoded_write.h"
#include "tfmt/tensor.h"

namespace tfmt {

class Operation {
 public:
  // `inputs` are the program's, each of the destination's shape. Refuses a destination that
  // overlaps itself. If it `reorders` one encoded input into an encoded destination, the values
  // must stay exact.
  static absl::StatusOr<Operation> Create(const Layout& destination,
                                          absl::Span<const Layout> inputs, const Program& program,
                                          bool reorders = false);

  // `bindings` are those of the destination and then the inputs. The result is as if all inputs
  // were read first. `upcoming` is memory that the caller will read next. EncodedWrite::Run
  // explains `is_new`.
  absl::Status Run(absl::Span<const Binding> bindings, AddressRange upcoming = {},
                   bool is_new = false) const;

  double Cycles() const;
  std::string ToString() const;

 private:
  struct Footprint {
    int64_t low;
    int64_t high;
    int64_t first_bit;
    bool like_destination;  // Its elements lie as the destination's do, if it starts where that
                            // does.
  };

  std::vector<Footprint> footprints_;
  std::optional<Pass> pass_;  // None if there are no elements.
  std::vector<Pass> gaps_;
  FieldInputs inputs_;
  std::shared_ptr<const EncodedWrite> write_;  // If the destination has fields.
  bool converts_ = false;
};

// Appends the layouts of the parts of `tensor`, from part `first` on, each broadcast to `shape`.
absl::Status AppendOperands(const Tensor& tensor, size_t first, DimSpan shape,
                            std::vector<Layout>& operands);

// The error of a reorder between different shapes.
absl::Status CheckSameShape(const Layout& source, const Layout& destination);

absl::Status CheckWritable(const Tensor& destination);
// Refuses a destination in which two of the indices below `counts` have one address.
absl::Status CheckDistinctAddresses(const Layout& destination, DimSpan counts);

// The slots of a contiguous layout that are neither elements nor padded positions, such as the ends
// of an image's rows, as maps into the same buffer.
std::vector<IndexMap> GapsOf(const Layout& layout);

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_OPERATION_H_
