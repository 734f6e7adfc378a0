// Cutting an index space into tiles, and walking them.

#ifndef TFMT_CPU_PLAN_TILING_H_
#define TFMT_CPU_PLAN_TILING_H_

#include <vector>

#include "cpu/plan/space.h"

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
  // Cuts `box` into tiles, or a tile into panels. Within each, the destination has one stride per
  // loop, so a buffer can mirror it. They are walked in the destination's order, and those that may
  // share a place in it, as in a reduction, follow each other.
  Tiling(const Space& space, const Box& box, DimSpan tile_size);

  int64_t tile_count() const { return tile_count_; }
  int64_t kind_count() const { return kind_count_; }
  // This many tiles in a row may share places in the destination.
  int64_t sharing_tiles() const { return sharing_tiles_; }
  // A power of two that divides all of the operand's offsets from a cursor, and `limit`.
  int64_t Alignment(int operand, int64_t limit) const;
  int64_t TilesOfKind(int64_t kind) const;
  // One tile of this kind.
  Box Example(int64_t kind) const;

  class Cursor {
   public:
    Cursor(const Tiling& tiling, int64_t tile);
    // After the last tile comes the first.
    void Next();

    int64_t kind() const { return kind_; }
    // From the box's first element to the tile's, in elements, per operand.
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
  CutAxis Cut(const SpaceAxis& axis, int number, int64_t tile_size) const;

  Box whole_;
  int operands_;
  std::vector<CutAxis> cuts_;  // Inner to outer.
  int64_t tile_count_ = 1;
  int64_t kind_count_ = 1;
  int64_t sharing_tiles_ = 1;
};

// All of the space.
Box WholeBox(const Space& space);

// Equal for boxes of one kind.
Dims KindKey(const Space& space, const Box& box);

}  // namespace tfmt

#endif  // TFMT_CPU_PLAN_TILING_H_
