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
  enum class Order : uint8_t {
    kByRows,       // The array has one row for each row of tiles.
    kColumnMajor,  // That array is stored transposed, element by element.
    kByColumns,    // The array has one row for each column of tiles.
  };

  struct Plane {
    bool by_rows() const { return order == Order::kByRows; }

    std::string name;
    DType dtype = DType::kU8;
    Order order = Order::kByRows;
    // Unless this is 0, the rows after the last whole row of tiles are the plane's rest. They lie
    // in tiles that have only this many rows, and fewer bytes in proportion.
    int64_t rest_rows = 0;
    // The rest has all tiles of one kind, column by column, and then those of the next kind.
    bool rest_by_columns = false;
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

  enum class Instruction : uint8_t {
    kNumber,
    kField,
    kLookUp,
    kNegate,
    kAdd,
    kSubtract,
    kMultiply,
    kSum  // Adds up its operand over the cell of a derived field.
  };

  struct Node {
    bool reads_field() const { return op == Instruction::kField || op == Instruction::kLookUp; }
    bool is_sum() const { return op == Instruction::kSum; }
    int operands() const {
      if (op < Instruction::kNegate) return 0;
      return op == Instruction::kNegate || is_sum() ? 1 : 2;
    }

    Instruction op = Instruction::kNumber;
    int field = 0;
    int table = 0;
    float number = 0;
  };
  using Term = std::vector<Node>;  // In postfix order. Empty if the formula lacks the term.

  struct Field {
    bool is_derived() const { return !derivation.empty(); }

    std::string name;
    int tile = 0;
    DType dtype = DType::kU8;           // An integer one is the narrowest that holds `bits`.
    std::vector<Part> parts = {};       // The lowest bits first.
    std::vector<Part> rest_parts = {};  // The same in a tile of its plane's rest.
    uint32_t inverted = 0;              // These bits of its number are stored inverted.
    Term derivation = {};               // If it is not empty, every write sets the field to this.

    // CompleteEncoding sets these.
    int bits = 0;
    Extents cell = {};
    bool carried = false;  // The formula does not read it, and it is not derived.
  };

  // An entry has `width` values, one for each column of its cell.
  struct Table {
    std::string name;
    int64_t width = 1;
    std::vector<float> values = {};
  };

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

  // What the padding holds. All that is not named here is 0.
  struct Filling {
    friend bool operator==(const Filling&, const Filling&) = default;

    int32_t code = 0;         // The number of the code's field.
    bool zero_point = false;  // Each code equals its zero.
    bool last_row = false;    // The rows of padding repeat the last row, in all fields.
  };

  // The axes of a tensor that make the rows and the columns of its matrices, outermost first. All
  // other axes make the batch.
  struct Axes {
    // Without axes, the rows and the columns are the last two axes of any tensor.
    bool empty() const { return columns.empty(); }
    // All axes of the tensor: those of the batch, then of the rows, then of the columns.
    std::vector<int> InOrder() const;

    std::vector<int> rows;
    std::vector<int> columns;
    bool aligned = false;  // Each run of the last axis in `columns` starts new tiles.
  };

  // The first bit of `part` for the value at (row, column) of its tile.
  static int64_t BitOf(const Part& part, int64_t row, int64_t column);
  // How many cells of `field` a tile has along each axis.
  Extents CellsPerTile(const Field& field) const;
  // The smaller tile that stands for `tile` in its plane's rest, which must exist.
  Tile RestOf(const Tile& tile) const;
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
  bool pad = false;  // Shapes need not fill their last tiles.
  Filling filling;
  Axes axes;
  bool flat = false;  // The whole tensor is one row.

  // CompleteEncoding sets these. Both leave out whole axes.
  Extents unit;   // The smallest box that whole tiles of every kind fill.
  Extents least;  // The smallest matrix without padding, which a rest can make lower than a unit.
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
inline constexpr size_t kLongestDescription = 4 << 20;
inline constexpr int64_t kMaxTileBytes = 16 << 10;
inline constexpr int64_t kMaxUnitValues = 1 << 20;

// Checks all that `encoding` says, whoever wrote it, and sets the members that follow from the
// rest. Afterwards every field is known to lie inside its tile, and to share no bit with another.
absl::Status CompleteEncoding(Encoding& encoding);

// The text that docs/encodings.md defines, to a complete encoding and back.
absl::StatusOr<Encoding> ParseEncoding(std::string_view description);
std::string PrintEncoding(const Encoding& encoding);

// The field that `field` sums, if it is a sum of the kind that a file stores as `sum_of`, or -1.
int PlainSumOf(const Encoding& encoding, const Encoding::Field& field);
// Whether it has a statement that needs feature bit 4 of a file.
bool IsExtended(const Encoding& encoding);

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
