#include "tfmt/tensor_set.h"

#include <bit>

#include "base/arithmetic.h"
#include "base/status.h"
#include "tensor/host.h"

namespace tfmt {

absl::StatusOr<TensorSet> TensorSet::Create(DimSpan grid,
                                            std::vector<std::optional<Layout>> layouts,
                                            int64_t alignment) {
  TFMT_ASSIGN_OR_RETURN(const Layout cells, Within("TensorSet", Layout::Create(DType::kU8, grid)));
  if (cells.element_count() != std::ssize(layouts)) {
    return Invalid("TensorSet: a grid of ", grid, " needs ", cells.element_count(),
                   " layouts, not ", layouts.size());
  }
  if (alignment < 1 || !InLimit(alignment) ||
      !std::has_single_bit(static_cast<uint64_t>(alignment))) {
    return Invalid("TensorSet: the alignment must be a power of two, not ", alignment);
  }
  TensorSet set;
  set.alignment_ = alignment;
  set.grid_.assign(grid.begin(), grid.end());
  for (const std::optional<Layout>& layout : layouts) {
    set.offsets_.push_back(RoundUp(set.size_bytes_, alignment));
    if (!layout) continue;
    if (layout->byte_range().first < 0) {
      return Invalid("TensorSet: ", layout->ToString(), " starts before its buffer");
    }
    set.size_bytes_ = set.offsets_.back() + layout->byte_range().second;
    if (!InLimit(set.size_bytes_)) return Invalid("TensorSet: the buffer would be over 2^54 bytes");
  }
  set.layouts_ = std::move(layouts);
  return set;
}

absl::StatusOr<size_t> TensorSet::Find(DimSpan index) const {
  TFMT_ASSIGN_OR_RETURN(const Layout cells, Layout::Create(DType::kU8, grid_));
  TFMT_ASSIGN_OR_RETURN(const int64_t cell, Within("TensorSet", cells.OffsetOf(index)));
  if (!layouts_[cell]) return absl::NotFoundError(Cat("TensorSet: no tensor is at ", index));
  return cell;
}

absl::StatusOr<Layout> TensorSet::LayoutAt(DimSpan index) const {
  TFMT_ASSIGN_OR_RETURN(const size_t cell, Find(index));
  return *layouts_[cell];
}

absl::StatusOr<int64_t> TensorSet::OffsetBytesAt(DimSpan index) const {
  TFMT_ASSIGN_OR_RETURN(const size_t cell, Find(index));
  return offsets_[cell];
}

absl::StatusOr<Tensor> TensorSet::Get(const Storage& buffer, DimSpan index) const {
  TFMT_ASSIGN_OR_RETURN(const size_t cell, Find(index));
  TFMT_RETURN_IF_ERROR(CheckHost(buffer));
  if (buffer.size_bytes < size_bytes_ || (buffer.data == nullptr && size_bytes_ > 0)) {
    return absl::OutOfRangeError(Cat("TensorSet: the set takes ", size_bytes_,
                                     " bytes, and the buffer has ", buffer.size_bytes));
  }
  // Its storage ends where it does, so that Resize cannot grow into its neighbour.
  const Layout& layout = *layouts_[cell];
  return Tensor::Wrap(layout, {buffer.data + offsets_[cell], layout.byte_range().second,
                               buffer.writable, buffer.owner});
}

}  // namespace tfmt
