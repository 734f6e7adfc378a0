// A tensor's bytes in another layout, a few megabytes at a time.

#ifndef TFMT_IO_SLABS_H_
#define TFMT_IO_SLABS_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "tfmt/quantization.h"

namespace tfmt {

// The fewest indices of the first axis that can be taken without any others, or 0.
int64_t SeparableRows(const Layout& layout);
// The same if they also lie together, in whole bytes of each plane, and in their order.
int64_t ContiguousRows(const Layout& stored);

// Gives the bytes of `stored` from first to last, with zeros for all that is no element.
class Slabs {
 public:
  // `stored` has the shape of `source` and starts at offset 0. Without `quantization`, stored
  // numbers are copied if the dtypes are equal, and real values are cast if not.
  Slabs(const Tensor& source, Layout stored, const Quantization* quantization = nullptr);

  // Valid until the next call; empty after the last.
  absl::StatusOr<Storage> Next();

  // Calls `use` on each of the rest.
  absl::Status ForEach(absl::FunctionRef<absl::Status(const Storage&)> use);

  // Tests lower it, while nothing runs, so that small tensors are cut.
  static int64_t& SlabBytes();

 private:
  // A digit of `stored` along which slabs are cut.
  struct Cut {
    int axis;
    int64_t size;
    int64_t stride;  // In elements, or in bytes if `stored` is encoded.
    int64_t place;   // The positions that one step of it covers.
    int64_t steps;   // How many a slab takes.
  };

  void ChooseCuts();
  void ChooseEncodedCut();
  int64_t StartByte() const;
  // Writes `count` positions from `first` on each axis into the buffer.
  absl::Status Fill(DimSpan first, DimSpan count, int64_t start_byte) const;

  Tensor source_;
  Layout stored_;
  std::optional<Quantization> quantization_;
  std::vector<Cut> cuts_;  // Outer to inner.
  Dims digits_;            // Of the next slab, one per cut.
  bool done_ = false;
  Storage buffer_;
};

}  // namespace tfmt

#endif  // TFMT_IO_SLABS_H_
