// An encoding: how the numbers of a quantized format lie in memory, and what they mean.
//
// It is plain data, and does not depend on a shape. A tensor is taken as a batch of matrices, whose
// columns are its last axis. Each plane is a grid of tiles, a tile holds bit fields, and a formula
// turns the fields into values. This is ggml's Q4_0:
//
//   tile 1x32 18                    A tile has 1 row of 32 values, in 18 bytes.
//   field d f16 @0                  Its first 16 bits are one f16, which all 32 share.
//   field q u4 @16 k(2:4 16:8)      Column 16a + b has 4 bits at bit 16 + 4a + 8b.
//   code q; zero 8; scale d         The value is d * (q - 8).
//
// The values that share one number of a field are a cell of that field. So a cell of `d` is 1x32,
// and a cell of `q` is 1x1.

#ifndef TFMT_ENCODING_ENCODING_H_
#define TFMT_ENCODING_ENCODING_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tfmt/dtype.h"
#include "tfmt/format.h"

namespace tfmt {

// The size of a tile or a cell that spans an axis of the matrix, however long that is.
inline constexpr int64_t kWholeAxis = 0;

struct Extents {
  int64_t rows = 1;
  int64_t columns = 1;
  friend bool operator==(const Extents&, const Extents&) = default;
};

// The value is scale * (code - zero) + offset. Archives store these numbers, and those of the
// enums below.
enum TermIndex { kCode, kZero, kScale, kOffset, kTermCount };
inline constexpr std::array<std::string_view, kTermCount> kTermNames = {"code", "zero", "scale",
                                                                        "offset"};

struct Encoding {
  // An array with one row for each row of tiles. A column-major one is stored transposed.
  struct Plane {
    std::string name;
    DType dtype = DType::kU8;
    bool column_major = false;
  };

  // If a plane has several kinds of tile, each of its rows holds all of the first kind, then all of
  // the second, and so on.
  struct Tile {
    int plane = 0;
    Extents size;
    int64_t bytes = 0;
  };

  struct BitDigit {
    int64_t size = 1;
    int64_t stride = 0;  // In bits.
  };

  // Adjacent bits of a field's number. The digits split the position in the tile, outermost first.
  struct Part {
    int64_t bits = 0;
    int64_t first = 0;
    std::vector<BitDigit> rows = {};
    std::vector<BitDigit> columns = {};
  };

  struct Field {
    std::string name;
    int tile = 0;
    DType dtype = DType::kU8;      // An integer one is the narrowest that holds `bits`.
    std::vector<Part> parts = {};  // The lowest bits first.
    int sum_of = -1;               // If it is a field, this one holds the sums of its numbers.

    // CompleteEncoding sets these.
    int bits = 0;
    Extents cell = {};
    bool carried = false;  // Neither the formula nor a sum says what it holds.
  };

  // An entry has `width` values, one for each column of its cell.
  struct Table {
    std::string name;
    int64_t width = 1;
    std::vector<float> values = {};
  };

  enum class Instruction : uint8_t {
    kNumber,
    kField,
    kLookUp,
    kNegate,
    kAdd,
    kSubtract,
    kMultiply
  };

  struct Node {
    Instruction op = Instruction::kNumber;
    int field = 0;
    int table = 0;
    float number = 0;
    bool reads_field() const { return op == Instruction::kField || op == Instruction::kLookUp; }
  };
  using Term = std::vector<Node>;  // In postfix order. Empty if the formula lacks the term.

  // docs/encodings.md gives the formula of each rule.
  enum class Rule : uint8_t {
    kNone,
    kAbsMax,
    kSignedMax,
    kSymmetricRange,
    kRange,
    kExponent,
    kSearch
  };
  enum class Rounding : uint8_t { kHalfEven, kHalfUp, kHalfAway };

  struct Fit {
    Rule rule = Rule::kNone;
    Rounding rounding = Rounding::kHalfEven;
    bool unrounded = false;  // Codes are chosen with the scale as it was before it was stored.
  };

  // The first bit of `part` for the value at (row, column) of its tile.
  static int64_t BitOf(const Part& part, int64_t row, int64_t column);
  // How many cells of `field` a tile has along each axis.
  Extents CellsPerTile(const Field& field) const;
  // -1 if there is none.
  int FindField(std::string_view name) const;

  std::vector<Plane> planes;
  std::vector<Tile> tiles;
  std::vector<Field> fields;
  std::vector<Table> tables;
  std::array<Term, kTermCount> terms;
  // If it is a field, that gives each column the number of the cell whose zero, scale and offset it
  // takes.
  int groups = -1;
  Fit fit;
  bool pad = false;   // Shapes need not fill their last tiles.
  bool flat = false;  // The whole tensor is one row.

  // The smallest box that whole tiles of every kind fill, leaving out whole axes. CompleteEncoding
  // sets it.
  Extents unit;
};

inline constexpr std::array<std::string_view, 7> kRuleNames = {
    "none", "abs_max", "signed_max", "symmetric_range", "range", "exponent", "search"};
inline constexpr std::array<std::string_view, 3> kRoundingNames = {"half_even", "half_up",
                                                                   "half_away"};

// What an encoding may hold. docs/encodings.md lists these for users.
inline constexpr size_t kMaxTiles = 8;  // And as many planes, tables, and parts of a field.
inline constexpr size_t kMaxFields = 32;
inline constexpr size_t kMaxBitDigits = 16;
inline constexpr size_t kMaxTermNodes = 32;
inline constexpr size_t kMaxTableValues = 1 << 16;
inline constexpr size_t kLongestEncodingName = 64;
inline constexpr int64_t kMaxTileBytes = 16 << 10;
inline constexpr int64_t kMaxUnitValues = 1 << 20;

// Checks all that `encoding` says, whoever wrote it, and sets the members that follow from the
// rest. Afterwards every field is known to lie inside its tile, and to share no bit with another.
absl::Status CompleteEncoding(Encoding& encoding);

// The text that docs/encodings.md defines, to a complete encoding and back.
absl::StatusOr<Encoding> ParseEncoding(std::string_view description);
std::string PrintEncoding(const Encoding& encoding);

// Whether the two give the same bytes the same meaning. They may differ in how they quantize.
bool SameMeaning(const Encoding& a, const Encoding& b);

// "u4", "s8" or "f16".
std::string TypeText(const Encoding::Field& field);
// "8x32" or "1x*".
std::string ExtentsText(Extents size);

// The lines of a picture of each kind of tile.
std::vector<std::string> DrawEncoding(const Encoding& encoding);

// A format that lowers to `encoding`, which is complete.
std::unique_ptr<TensorFormat> NewEncodedFormat(std::string kind, FormatParams params,
                                               Encoding encoding);

// Null for a format without one.
inline const Encoding* EncodingOf(const TensorFormat& format) { return format.encoding_; }
inline const Encoding* EncodingOf(Format format) { return EncodingOf(*format.operator->()); }

}  // namespace tfmt

#endif  // TFMT_ENCODING_ENCODING_H_
