// Reading and writing the fields of a rectangle of an encoded tensor.
#ifndef TFMT_CPU_FIELDS_BAND_H_
#define TFMT_CPU_FIELDS_BAND_H_

#include "cpu/fields/stored_tiles.h"

namespace tfmt {

// This thread's memory for a band and for one of its panels. Getting one takes back all that it
// has handed out.
Arena& FreshBandArena();
Arena& FreshPanelArena();

// The codes of each row of a panel, in its tiles or in an array.
struct CodeRows {
  static CodeRows Of(const Cells& array);

  CodeRow operator[](int64_t row) const;

  CodeShape shape;
  CodeRow first;
  int64_t pitch;  // From one row of tiles to the next.
  int64_t tile_rows = 1;
  bool adjacent = true;  // The rows follow each other as the records of one row do.
};

// A band is the rectangle of one call to a port, widened to the encoding's unit. It is worked on in
// panels, which are whole units too. Tiles that do not lie in rows are copied a band at a time,
// since a panel has too few rows to use the cache lines of a transposed plane well.
class Band {
 public:
  // The rows of `area` are `row_step` rows apart. `arena` is for those copies. If the band
  // is `overwritten`, all tiles that it writes get all their numbers.
  Band(const Planes& planes, const Rect& area, int64_t row_step, Arena& arena,
       bool overwritten = false);

  const Planes& planes() const { return planes_; }
  const Rect& area() const { return area_; }

  // Cells beyond the tensor's last tiles are 0. With `by_group`, they may be smaller than the
  // field's.
  Cells Read(int field, const Rect& panel, Arena& arena, bool by_group = false);
  // The codes where they lie, if the plan's loader, or its storer, can reach all of the panel's.
  std::optional<CodeRows> CodesToLoad(const Rect& panel);
  std::optional<CodeRows> CodesToStore(const Rect& panel);

  // Writes the tiles of one kind, from the whole cells of all their fields. If the storer has
  // written the codes, those have no cells.
  void Write(int tile, const FieldCells& fields, const Rect& panel);
  // Call this after writing.
  void Flush();

  // The tiles of one kind that a panel has.
  struct Grid {
    uint8_t* first;
    int64_t pitch;  // In bytes.
    Extents count;
  };
  Grid GridToRead(int tile, const Rect& panel);
  Grid GridToWrite(int tile, const Rect& panel);

  // Where the band's tiles of one kind lie in their plane.
  absl::InlinedVector<ByteLines, 2> LinesOf(int tile) const;
  // Adds the bytes of the band that is likely to come next, unless the tensor fits the cache.
  void AddUpcoming(std::vector<AddressRange>& ranges) const;

 private:
  // Counts tiles, not values.
  Rect TilesOf(int tile, const Rect& rect) const;
  // The rows of tiles that lie in rows.
  ByteLines RowsOf(int tile, const Rect& rect) const;
  Grid GridOf(int tile, const Rect& panel, bool load);
  std::optional<CodeRows> CodesBy(const std::optional<CodeAccess>& access, const Rect& panel,
                                  bool store);

  const Planes& planes_;
  Rect area_;
  int64_t row_step_;
  Arena& arena_;
  bool overwritten_;
  std::array<uint8_t*, kMaxTiles> copies_ = {};  // By kind of tile.
  std::array<bool, kMaxTiles> written_ = {};
};

// Fetches what comes after `bands` while `work` is reported. It is valid until this thread's next
// call.
Prefetcher PrefetchAfter(absl::Span<const Band* const> bands, int64_t work);

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_BAND_H_
