// Cutting an index space into tiles, and walking them.

#ifndef TFMT_COMPUTE_TILING_H_
#define TFMT_COMPUTE_TILING_H_

#include <vector>

#include "compute/space.h"

namespace tfmt {

// A tile's share of one axis: `count` indices from `start`, of which the first `valid` hold values.
struct Range {
  int64_t start;
  int64_t count;
  int64_t valid;
};

// A range per axis of the space.
using Box = absl::InlinedVector<Range, 8>;

// Tiles whose operands lie alike, relative to the tile's first element, are of one kind. Edges and
// blocks that the tiles cut unevenly make a few kinds; each is planned once.
class Tiling {
 public:
  // Within each tile the destination has one stride per loop, so a buffer can mirror it. `order`
  // lists the axes as they are walked, outer to inner.
  Tiling(const Space& space, DimSpan tile_size, absl::Span<const int> order);

  int64_t tile_count() const { return tile_count_; }
  int64_t kind_count() const { return kind_count_; }
  // The number of tiles along `axis` of the space.
  int64_t TilesAlong(int axis) const;
  int64_t TilesOfKind(int64_t kind) const;
  // One tile of this kind.
  Box Example(int64_t kind) const;

  class Cursor {
   public:
    Cursor(const Tiling& tiling, int64_t tile);
    // After the last tile comes the first.
    void Next();

    int64_t kind() const { return kind_; }
    // Of the tile's first element, in elements, per operand.
    const PerOperand& offsets() const { return offsets_; }

   private:
    struct Position {
      size_t segment;
      int64_t tile;
    };
    void Locate();

    const Tiling* tiling_;
    absl::InlinedVector<Position, 8> positions_;
    int64_t kind_ = 0;
    PerOperand offsets_;
  };

 private:
  // Neighbouring tiles of one kind, evenly spaced in every operand.
  struct Segment {
    int64_t tiles;
    int64_t kind;  // Its term of the tile's kind.
    PerOperand offsets;
    PerOperand strides;
  };
  // An axis with more than one tile.
  struct CutAxis {
    int axis;
    int64_t tiles = 0;
    std::vector<Segment> segments = {};
    std::vector<Range> kinds = {};
  };
  static CutAxis Cut(const SpaceAxis& axis, int number, int64_t tile_size, int64_t kind_radix);

  Box whole_;
  PerOperand first_;
  std::vector<CutAxis> cuts_;  // Inner to outer.
  int64_t tile_count_ = 1;
  int64_t kind_count_ = 1;
};

// The axes, outer to inner, by how far `operand` moves from one tile to the next.
absl::InlinedVector<int, 8> WalkOrder(const Space& space, DimSpan tile_size, int operand);

}  // namespace tfmt

#endif  // TFMT_COMPUTE_TILING_H_
