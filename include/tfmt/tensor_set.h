// Several tensors of any formats in one buffer, as RNN libraries keep their weights. Many threads
// may read one set.

#ifndef TFMT_TENSOR_SET_H_
#define TFMT_TENSOR_SET_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt {

// An immutable value that says where each tensor lies; it holds no memory.
//
//   absl::StatusOr<TensorSet> set = TensorSet::Create({layers, directions, slots}, layouts);
//   absl::StatusOr<Storage> buffer = Storage::Allocate(set->size_bytes());
//   absl::StatusOr<Tensor> recurrent = set->Get(*buffer, {layer, direction, 1});
class TensorSet {
 public:
  // `layouts` has one entry per index of `grid`, such as (layer, direction, slot), in row-major
  // order, which is also their order in the buffer. Each starts at a multiple of `alignment` bytes;
  // 1 leaves no gaps. An absent entry, such as a bias that a layer lacks, takes no room.
  static absl::StatusOr<TensorSet> Create(DimSpan grid, std::vector<std::optional<Layout>> layouts,
                                          int64_t alignment = 64);

  DimSpan grid() const { return grid_; }
  const std::vector<std::optional<Layout>>& layouts() const { return layouts_; }
  int64_t alignment() const { return alignment_; }
  int64_t size_bytes() const { return size_bytes_; }

  // These give a NotFound error for an absent entry.
  absl::StatusOr<Layout> LayoutAt(DimSpan index) const;
  absl::StatusOr<int64_t> OffsetBytesAt(DimSpan index) const;
  // The tensor within `buffer`, which must hold size_bytes().
  absl::StatusOr<Tensor> Get(const Storage& buffer, DimSpan index) const;

 private:
  TensorSet() = default;
  absl::StatusOr<size_t> Find(DimSpan index) const;

  Dims grid_;
  std::vector<std::optional<Layout>> layouts_;
  std::vector<int64_t> offsets_;
  int64_t alignment_ = 1;
  int64_t size_bytes_ = 0;
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_TENSOR_SET_H_
