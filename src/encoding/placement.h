// Where the planes of one encoded tensor lie.
//
// The index map of an encoded layout does not lead to memory. It leads to the row-major index of a
// value in the tensor's batch of matrices, which the placement then finds. So views edit it as they
// edit any map.

#ifndef TFMT_ENCODING_PLACEMENT_H_
#define TFMT_ENCODING_PLACEMENT_H_

#include <memory>
#include <utility>

#include "encoding/encoding.h"
#include "tfmt/index_map.h"

namespace tfmt {

inline constexpr int64_t kPlaneAlignment = 64;

struct PlanePlacement {
  // The array of one matrix in a plane. A column-major one is stored transposed.
  struct Plane {
    int64_t offset = 0;  // In bytes, from the start of the buffer to the first matrix.
    int64_t rows = 0;
    int64_t row_bytes = 0;
    friend bool operator==(const Plane&, const Plane&) = default;
  };

  // Where tiles of one kind lie in that array: tile (i, j) starts at byte
  // offset + i * steps.rows + j * steps.columns.
  struct Grid {
    int64_t offset = 0;
    Extents count = {0, 0};
    Extents steps = {0, 0};
    friend bool operator==(const Grid&, const Grid&) = default;
  };

  struct Tiles {
    Grid whole;
    Grid rest;  // The smaller tiles of the rows after those. It may have no rows.
    friend bool operator==(const Tiles&, const Tiles&) = default;
  };

  // The planes in order, each aligned. `format` is encoded. Refuses a shape that it does not take.
  static absl::StatusOr<PlanePlacement> Contiguous(Format format, DimSpan shape);

  const Encoding& encoding() const { return *EncodingOf(format); }
  int64_t MatrixBytes(int plane) const { return planes[plane].rows * planes[plane].row_bytes; }
  int64_t PlaneBytes(int plane) const { return matrices * MatrixBytes(plane); }
  // Whether there is padding between the runs of a row.
  bool has_holes() const { return run != run_pitch; }
  // The column of the tiles that holds `column` of the matrix.
  int64_t StoredColumn(int64_t column) const {
    return has_holes() ? column / run * run_pitch + column % run : column;
  }
  // Whether every tile is whole, and has no padding.
  bool FillsUnits() const;
  // The shape as a batch of matrices. It is `shape`, unless the encoding is flat or names axes.
  Dims MatrixShape() const;
  // The fewest indices of the first axis that make a tensor of their own in the same format, with
  // the same numbers. It is 0 if there are none.
  int64_t SeparableIndices() const;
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
  absl::InlinedVector<Tiles, 4> tiles;  // By kind.
  // In an aligned encoding, each `run` columns of the matrix take `run_pitch` columns of its tiles.
  int64_t run = 1;
  int64_t run_pitch = 1;
};

// Whether the two differ only in where their planes start.
inline bool SameGeometry(const PlanePlacement& a, const PlanePlacement& b) {
  return a.format == b.format && a.matrices == b.matrices && a.size == b.size && a.run == b.run;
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

// The map of a whole tensor of this shape, which must have the encoding's rank. It is row-major,
// unless the encoding names axes.
absl::StatusOr<IndexMap> MapOfWhole(const Encoding& encoding, DimSpan shape);

// A shape with the encoding's rank whose matrices have `size`. Any further axes have the extent 1.
Dims ShapeOfMatrix(const Encoding& encoding, Extents size);

// Whether `map` visits all values of its placement, in order and in its shape.
bool IsWholeTensor(const IndexMap& map);

// A view that is a run of whole tiles, such as some rows of a q4_0 matrix, becomes a whole tensor
// with a placement of its own. Any other is returned as it is.
IndexMap Rebased(IndexMap view);

}  // namespace tfmt

#endif  // TFMT_ENCODING_PLACEMENT_H_
