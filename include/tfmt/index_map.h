// The common form that every format lowers to: where each element of a tensor lies. These are plain
// values: many threads may read one.

#ifndef TFMT_INDEX_MAP_H_
#define TFMT_INDEX_MAP_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tfmt/abseil.h"

namespace tfmt {
struct PlanePlacement;  // Internal.
struct Swizzle;         // Internal.
}  // namespace tfmt

#pragma GCC visibility push(default)
namespace tfmt {

inline constexpr int kMaxRank = 32;

// One number per axis: a shape, strides or an index.
using Dims = absl::InlinedVector<int64_t, 8>;
using DimSpan = absl::Span<const int64_t>;

// One mixed-radix digit of a position along `axis`. The stride counts elements.
struct Digit {
  int axis = 0;
  int64_t size = 1;
  int64_t stride = 0;
  friend bool operator==(const Digit&, const Digit&) = default;
};

// Index i along an axis is at position `origin + step * i`. Slices edit this.
struct Window {
  int64_t origin = 0;
  int64_t step = 1;
  friend bool operator==(const Window&, const Window&) = default;
};

// `size` neighbouring indices of `axis` that lie together.
struct Block {
  int axis = 0;
  int64_t size = 1;
  friend bool operator==(const Block&, const Block&) = default;
};

// XORs `bits` bits of an offset, from bit `source` up, into as many bits from bit `target` up. The
// two ranges must not overlap, and must lie in bits 0 to 31. Offsets count elements, not bytes.
// CuTe's Swizzle<B, M, S> with a positive S is {B, M + S, M}.
struct XorTerm {
  int bits = 1;
  int source = 0;
  int target = 0;
  friend bool operator==(const XorTerm&, const XorTerm&) = default;
};

// An element's offset is `offset` plus, over all axes, each digit of its position times that
// digit's stride. Any XOR terms are then applied to that sum, in order. Positions that no index
// reaches are padding.
//
// This is plain data. A Layout holds one that has been checked; the member functions assume that.
struct IndexMap {
  // Packs `shape` with no gaps: the axes in `order`, outer to inner, then `blocks`, outer to inner.
  // A blocked axis is padded to whole blocks.
  //
  //   IndexMap::Dense({2, 17, 5, 3}, {0, 1, 2, 3}, {{1, 16}})  // nChw16c
  static absl::StatusOr<IndexMap> Dense(DimSpan shape, absl::Span<const int> order,
                                        absl::Span<const Block> blocks = {});

  // Returns this map with `terms`, at most 32, in place of any that it has.
  //
  //   tiles.WithXorTerms({{.bits = 3, .source = 3, .target = 0}})  // offset ^ (offset >> 3 & 7)
  absl::StatusOr<IndexMap> WithXorTerms(absl::Span<const XorTerm> terms) const;
  absl::Span<const XorTerm> xor_terms() const;

  int rank() const { return static_cast<int>(shape.size()); }
  // The product of each axis's digit sizes.
  Dims PaddedShape() const;
  // The stride of each axis's outermost digit.
  Dims Strides() const;
  // `index` must have one entry per axis, each within the shape or the padding.
  int64_t OffsetOf(DimSpan index) const;
  // "(a,2,480) (b,2,240) (c,5,48) (d,3,16) (b,16,1)"
  std::string ToString() const;

  friend bool operator==(const IndexMap& a, const IndexMap& b);

  Dims shape;
  absl::InlinedVector<Window, 8> windows;  // One per axis.
  absl::InlinedVector<Digit, 12> digits;   // At least one per axis, the most significant first.
  int64_t offset = 0;
  // Holds the XOR terms, or the format's offset function. It is null if there are neither, and only
  // tfmt sets it.
  const Swizzle* swizzle = nullptr;
  // Set by tfmt for a format with an encoding. The sum is then not an address: it is the row-major
  // index of the value in the tensor that this is a view of.
  std::shared_ptr<const PlanePlacement> placement = {};
};

bool operator==(const IndexMap& a, const IndexMap& b);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_INDEX_MAP_H_
