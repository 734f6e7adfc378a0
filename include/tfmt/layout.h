// Where a tensor's elements lie, without the elements. Many threads may read one layout.

#ifndef TFMT_LAYOUT_H_
#define TFMT_LAYOUT_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "tfmt/dtype.h"
#include "tfmt/format.h"
#include "tfmt/index_map.h"

#pragma GCC visibility push(default)
namespace tfmt {

// What Layout::SameStructure compares besides extents, blocks and strides.
struct StructureOptions {
  int from_axis = 0;
  bool dtype = true;
  bool padding = true;
};

// An immutable value. Every Layout is valid: its sizes and offsets are known not to overflow.
// Shapes are logical: (N, C, H, W) stays (N, C, H, W) in every format.
class Layout {
 public:
  // The contiguous layout of `shape` in `format`.
  //
  //   absl::StatusOr<Layout> layout = Layout::Create(DType::kF32, {2, 17, 5, 3}, format);
  static absl::StatusOr<Layout> Create(DType dtype, DimSpan shape, Format format = {});

  // The same with the given stride for each axis's outermost digit. The first element lies `offset`
  // elements into the buffer, so negative strides need a positive offset.
  static absl::StatusOr<Layout> Create(DType dtype, DimSpan shape, Format format, DimSpan strides,
                                       int64_t offset = 0);

  // The layout with the addresses of `map`. Its format is `hint`, or what `hint` gives for a view,
  // if that describes the map. Otherwise it is `strided` or `mapped`.
  static absl::StatusOr<Layout> FromMap(DType dtype, const IndexMap& map, Format hint,
                                        bool owns_padding);

  DType dtype() const { return dtype_; }
  Format format() const { return format_; }
  const IndexMap& map() const { return map_; }
  int rank() const { return map_.rank(); }
  DimSpan shape() const { return map_.shape; }
  Dims padded_shape() const { return map_.PaddedShape(); }
  // The stride of each axis's outermost digit.
  Dims strides() const { return map_.Strides(); }
  // From the start of the buffer to the first element, in elements.
  int64_t offset() const { return first_; }

  int64_t element_count() const { return element_count_; }
  int64_t padded_element_count() const;
  Span span() const;
  // The size of the span.
  int64_t size_bytes() const;
  // The bytes [first, second) of the buffer that an operation may touch. For a view of an image
  // this is less than the span.
  std::pair<int64_t, int64_t> byte_range() const { return byte_range_; }

  // Whether the strides are the format's own, ignoring axes of extent 1.
  bool is_contiguous() const { return contiguous_; }
  // Whether elements and padded positions fill the span, each slot once.
  bool is_dense() const;
  // Whether strides alone describe it: no axis is split into blocks.
  bool is_plain() const;
  // Whether it holds quantized blocks, and so is neither plain nor dense. Its elements have no
  // offsets, and its span and size are those of its planes. See tfmt/encoding.h.
  bool is_encoded() const { return map_.placement != nullptr; }
  bool is_padded(int axis) const;
  // Whether operations write zeros to its padding. In a contiguous layout, that includes the gaps
  // between rows. A view that drops elements does not own its padding, since other elements may lie
  // there.
  bool owns_padding() const { return owns_padding_; }

  // Offsets count elements from the start of the buffer. Negative indices are refused.
  absl::StatusOr<int64_t> OffsetOf(DimSpan index) const;
  // `position` may lie in the padding.
  absl::StatusOr<int64_t> OffsetOfPadded(DimSpan position) const;
  // `block` counts each axis's outermost digit; axes left out at the end are 0.
  absl::StatusOr<int64_t> OffsetOfBlock(DimSpan block) const;
  // `flat` counts elements in row-major logical order.
  absl::StatusOr<int64_t> OffsetOfFlat(int64_t flat) const;
  absl::StatusOr<Dims> IndexOfFlat(int64_t flat) const;

  // The fewest axes that visit the same addresses in the same order, under the format's rules.
  // nChw16c (2,17,5,3) gives aBc16b (2,17,15).
  Layout Collapse() const { return format_->Collapse(*this); }

  // Whether the axes from `options.from_axis` on have the same extents and addresses.
  bool SameStructure(const Layout& other, const StructureOptions& options = {}) const;

  // "f32 [2,17,5,3] nChw16c", with strides and offset where they are not implied.
  std::string ToString() const;

  friend bool operator==(const Layout&, const Layout&) = default;

 private:
  Layout(DType dtype, Format format, IndexMap map, bool owns_padding, bool contiguous);

  DType dtype_;
  Format format_;
  IndexMap map_;
  bool owns_padding_;
  bool contiguous_;
  int64_t element_count_ = 1;
  int64_t first_ = 0;
  std::pair<int64_t, int64_t> span_;  // In elements, from the first one.
  std::pair<int64_t, int64_t> byte_range_;
};

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_LAYOUT_H_
