// Reading and writing the fields of an encoded tensor, a region at a time.

#ifndef TFMT_COMPUTE_OPS_ENCODED_TILES_H_
#define TFMT_COMPUTE_OPS_ENCODED_TILES_H_

#include <memory>

#include "compute/kernels/prefetch.h"
#include "compute/ops/encoded/bit_mover.h"
#include "compute/ops/encoded/cells.h"
#include "core/encoding/placement.h"
#include "tfmt/tensor.h"

namespace tfmt {

// The whole tensor that an encoded one is a view of. Many threads may use one.
class Tiles {
 public:
  explicit Tiles(const Tensor& tensor);

  const Encoding& encoding() const { return placement_.encoding(); }
  Format format() const { return placement_.format; }
  // The size of one matrix. A batch counts as one tall matrix if its tiles lie in the same way.
  Extents size() const { return placement_.size; }
  int64_t matrices() const { return placement_.matrices; }
  bool has_column_major_plane() const;
  // Whether some number is shared by a whole row, or by a whole column.
  bool Spans(int64_t Extents::*axis) const;

 private:
  friend class Band;
  struct Movers;

  PlanePlacement placement_;
  uint8_t* buffer_;
  std::shared_ptr<Movers> movers_;
};

// A part of a matrix that one thread works on. Its edges, and those of its regions, are multiples
// of the encoding's unit. Column-major planes are transposed a band at a time, since a region has
// too few rows to use their cache lines well.
class Band {
 public:
  // `arena` is for those transposed copies.
  Band(const Tiles& tiles, const Rect& area, Arena& arena);

  // Call Load before reading, and Store after writing.
  absl::Status Load() const { return Transpose(true); }
  absl::Status Store() const { return Transpose(false); }

  // Cells beyond the tensor's last tiles are 0.
  Cells Read(int field, const Rect& region, Arena& arena) const {
    Prefetcher idle;
    return Read(field, region, idle, arena);
  }
  // All fields, or all but the carried ones and the sums. It reports about one for each 16 values
  // to the prefetcher.
  FieldCells ReadAll(const Rect& region, bool only_formula, Prefetcher& prefetcher,
                     Arena& arena) const;
  // Each field has the cells of its CellCount.
  void Write(const FieldCells& fields, const Rect& region) const;

  // The tiles of one kind that a region has.
  struct Grid {
    uint8_t* first;
    int64_t pitch;  // In bytes.
    Extents count;
  };
  Grid GridOf(int tile, const Rect& region) const;

 private:
  friend class Upcoming;

  Cells Read(int field, const Rect& region, Prefetcher& prefetcher, Arena& arena) const;
  // Counts tiles, not values.
  Rect TilesOf(int tile, const Rect& rect) const;
  absl::Status Transpose(bool load) const;

  const Tiles& tiles_;
  Rect area_;
  std::array<uint8_t*, kMaxTiles> copies_ = {};  // By kind of tile.
};

// The bytes that follow those of one or two regions, which the next regions will use.
class Upcoming {
 public:
  void Add(const Band& band, const Rect& region);
  int64_t bytes() const { return bytes_; }
  // Fetches them while `work` is reported. This object must outlive the result.
  Prefetcher During(int64_t work);

 private:
  absl::InlinedVector<AddressRange, 2 * kMaxTiles + 1> ranges_;
  int64_t bytes_ = 0;
};

}  // namespace tfmt

#endif  // TFMT_COMPUTE_OPS_ENCODED_TILES_H_
