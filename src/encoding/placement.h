// Where the planes of one encoded tensor lie.
//
// The index map of an encoded layout does not lead to memory. It leads to the row-major index of a
// value in the whole tensor, which the placement then finds. So views edit it as they edit any map.

#ifndef TFMT_ENCODING_PLACEMENT_H_
#define TFMT_ENCODING_PLACEMENT_H_

#include <memory>
#include <utility>

#include "encoding/encoding.h"
#include "tfmt/index_map.h"

namespace tfmt {

inline constexpr int64_t kPlaneAlignment = 64;

struct PlanePlacement {
  // The array of one matrix in a plane, before any transposing.
  struct Plane {
    int64_t offset = 0;  // In bytes, from the start of the buffer to the first matrix.
    int64_t rows = 0;
    int64_t row_bytes = 0;
    friend bool operator==(const Plane&, const Plane&) = default;
  };

  // The tiles of one kind in a row of their plane.
  struct Run {
    int64_t offset = 0;  // In bytes.
    int64_t count = 0;
    friend bool operator==(const Run&, const Run&) = default;
  };

  // The planes in order, each aligned. `format` is encoded. Refuses a shape that it does not take.
  static absl::StatusOr<PlanePlacement> Contiguous(Format format, DimSpan shape);

  const Encoding& encoding() const { return *EncodingOf(format); }
  int64_t PlaneBytes(int plane) const {
    return matrices * planes[plane].rows * planes[plane].row_bytes;
  }
  // The shape of a plane as an array of its dtype.
  Dims PlaneShape(int plane) const;
  // The bytes [first, second) of the buffer that hold the planes.
  std::pair<int64_t, int64_t> ByteRange() const;
  // Whether the planes are as far apart as Contiguous puts them.
  bool IsContiguous() const;
  // The same planes, `bytes` later in the buffer.
  PlanePlacement Shifted(int64_t bytes) const;

  friend bool operator==(const PlanePlacement&, const PlanePlacement&) = default;

  Format format;
  Dims shape;
  int64_t matrices = 1;
  Extents size;  // Of a matrix.
  absl::InlinedVector<Plane, 4> planes;
  absl::InlinedVector<Run, 4> runs;  // One per kind of tile.
};

// Whether the two differ only in where their planes start.
inline bool SameGeometry(const PlanePlacement& a, const PlanePlacement& b) {
  return a.format == b.format && a.matrices == b.matrices && a.size == b.size;
}

// Whether two tensors with these placements hold each value at the same distance from their first
// bytes. Either may be null.
inline bool SamePlanes(const PlanePlacement* a, const PlanePlacement* b) {
  if (a == nullptr || b == nullptr || a == b) return a == b;
  if (!SameGeometry(*a, *b)) return false;
  for (size_t i = 1; i < a->planes.size(); ++i) {
    if (a->planes[i].offset - a->planes[0].offset != b->planes[i].offset - b->planes[0].offset) {
      return false;
    }
  }
  return true;
}

// Whether `map` visits all values of its placement, in order and in its shape.
bool IsWholeTensor(const IndexMap& map);

// A view that is a run of whole tiles, such as some rows of a q4_0 matrix, becomes a whole tensor
// with a placement of its own. Any other is returned as it is.
IndexMap Rebased(IndexMap view);

}  // namespace tfmt

#endif  // TFMT_ENCODING_PLACEMENT_H_
