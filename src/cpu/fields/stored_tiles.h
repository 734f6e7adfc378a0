// The tiles of one kind, where they lie in memory.
//
// The ports work on rows of whole tiles that follow each other. Tiles that lie in any other way are
// copied to that form and back: those of a transposed plane, the smaller tiles of a plane's rest,
// and tiles with padding between the runs of their rows.
#ifndef TFMT_CPU_FIELDS_STORED_TILES_H_
#define TFMT_CPU_FIELDS_STORED_TILES_H_

#include "cpu/fields/planes.h"

namespace tfmt {

// Lines of bytes, `pitch` apart.
struct ByteLines {
  uint8_t* first;
  int64_t pitch;
  int64_t count;
  int64_t bytes;
};

// Each rectangle here counts tiles, as if the tensor had no rest and no padding between runs.
class StoredTiles {
 public:
  StoredTiles(const Planes& planes, int kind)
      : planes_(planes),
        kind_(kind),
        tile_(planes.encoding().tiles[kind]),
        plane_(planes.encoding().planes[tile_.plane]),
        grids_(planes.placement->tiles[kind]) {}

  // Whether the ports can use these tiles where they lie.
  bool LieInRows(const Rect& tiles) const {
    return plane_.by_rows() && !HasHoles() && !ReachRest(tiles);
  }
  // The rows of tiles for which that is true.
  ByteLines RowsOf(const Rect& tiles) const { return LinesIn(grids_.whole, tile_.bytes, tiles); }
  // All bytes that Store changes.
  absl::InlinedVector<ByteLines, 2> LinesOf(const Rect& tiles) const;

  // These copy between the tensor and `copy`, which has the tiles in row-major order.
  void Load(const Rect& tiles, uint8_t* copy, Arena& arena) const;
  void Store(const Rect& tiles, uint8_t* copy, Arena& arena) const;

 private:
  enum class Way { kLoad, kStore };

  bool HasHoles() const {
    return planes_.placement->has_holes() && tile_.size.columns != kWholeAxis;
  }
  bool ReachRest(const Rect& tiles) const {
    return grids_.rest.count.rows > 0 && tiles.End(&Extents::rows) > grids_.whole.count.rows;
  }
  // The stored tiles that hold the columns of `tiles`, and the padding that follows those.
  Rect WithHoles(const Rect& tiles) const;
  // The tiles of the rest that lie below `tiles`.
  Rect RestBelow(const Rect& tiles) const;
  ByteLines LinesIn(const PlanePlacement::Grid& grid, int64_t bytes, const Rect& tiles) const;

  void CopyGrid(bool of_rest, const Rect& tiles, uint8_t* copy, Way way, Arena& arena) const;
  void CopyWithRest(const Rect& tiles, uint8_t* copy, Way way, Arena& arena) const;
  void CopyAroundHoles(const Rect& tiles, uint8_t* copy, Way way, Arena& arena) const;

  const Planes& planes_;
  int kind_;
  const Encoding::Tile& tile_;
  const Encoding::Plane& plane_;
  const PlanePlacement::Tiles& grids_;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_STORED_TILES_H_
