// All that is worked out once about an encoding, or about a pair of them.
#ifndef TFMT_CPU_FIELDS_FIELD_PLAN_H_
#define TFMT_CPU_FIELDS_FIELD_PLAN_H_

#include <memory>
#include <mutex>

#include "cpu/fields/bit_mover.h"
#include "cpu/fields/code_access.h"
#include "quantize/exactness.h"
#include "quantize/quantizer.h"

namespace tfmt {

// A value that is made when it is first needed. Many threads may ask for it.
template <typename T>
class Lazy {
 public:
  template <typename Make>
  const T& Get(Make make) const {
    std::call_once(once_, [&] { value_ = std::make_unique<T>(make()); });
    return *value_;
  }

 private:
  mutable std::once_flag once_;
  mutable std::unique_ptr<T> value_;
};

// It serves the SIMD target that was current when it was made. Many threads may use one.
class FieldPlan {
 public:
  // Recent plans are kept. `format` is encoded.
  static std::shared_ptr<const FieldPlan> For(Format format);
  explicit FieldPlan(Format format);

  // Takes a field from its tiles to rows of cells, each of `cell_columns`.
  const BitMover& Reader(int field, int64_t cell_columns) const;
  // Takes the cells of all fields of a kind of tile to those tiles.
  const BitMover& Writer(int tile) const;
  // These take the smaller tiles of a plane's rest to whole tiles, and back. Each row of the
  // smaller tiles in a whole one is an array.
  const BitMover& RestReader(int tile) const;
  const BitMover& RestWriter(int tile) const;
  const absl::StatusOr<Quantizer>& quantizer() const;
  // Whether a tile has just one number of the field, in whole bytes that need no change.
  bool IsPlain(const Encoding::Field& field) const;
  // The columns of the cells in which to read a field of a term. Repeating a number for each of its
  // groups costs nothing while its bits are moved anyway.
  int64_t GroupColumns(const Encoding::Field& field) const;
  // Whether a kind of tile spans the whole axis.
  bool Spans(int64_t Extents::*axis) const;

  Format format;
  const Encoding& encoding;
  FormulaRoutine formula;
  int64_t lanes;
  // The code, if taking the zero from its number cannot round.
  std::optional<ByteCode> whole_code;
  // What each number of the code's field stands for, if it has at most 4 bits.
  std::optional<std::array<float, 16>> levels;
  int code_field = -1;  // If it is the only one that the code reads, and has up to 8 bits.
  std::optional<CodeAccess> loader;
  std::optional<CodeAccess> storer;  // Only if plain fields fill the rest of its tile.
  bool transposed = false;           // Whether any plane does not lie by rows.
  bool all_in_rows = false;          // Whether no tile of any tensor must be copied to be used.
  bool has_derived = false;
  bool sums_whole_rows = false;

 private:
  void PickCodeAccess();
  BitMover NewRestMover(int tile, bool reads) const;

  int64_t group_columns_ = 0;
  std::array<Lazy<BitMover>, 2 * kMaxFields> readers_;
  std::array<Lazy<BitMover>, kMaxTiles> writers_;
  std::array<Lazy<BitMover>, 2 * kMaxTiles> rest_movers_;
  Lazy<absl::StatusOr<Quantizer>> quantizer_;
};

// The same for an exact conversion.
struct ExactPlan {
  // Every error is a kFailedPrecondition that says what differs.
  static absl::StatusOr<std::shared_ptr<const ExactPlan>> For(Format from, Format to);

  std::shared_ptr<const FieldPlan> from;
  std::shared_ptr<const FieldPlan> to;
  ExactConversion exact;
  Extents unit;      // Whole tiles of both, or of the destination if that would be too large.
  bool cannot_fail;  // Whole tiles convert whatever they hold.
  // If the fields also have the same cells, this moves bits straight from tiles to tiles. A record
  // is one unit, and each row of tiles in a unit is an array.
  std::optional<BitMover> repacker;
};

}  // namespace tfmt

#endif  // TFMT_CPU_FIELDS_FIELD_PLAN_H_
