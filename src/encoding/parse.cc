// From the text of a description to an encoding.

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "encoding/encoding.h"
#include "encoding/statement.h"

namespace tfmt {
namespace {

class DescriptionParser {
 public:
  absl::Status Read(std::string_view text) {
    in_ = Statement(text);
    if (in_.done()) return absl::OkStatus();
    const std::string word = in_.Name();
    if (rest_is_empty_ && word != "tile") return Invalid("'rest' must be followed by a tile");
    const auto* term = std::find(kTermNames.begin(), kTermNames.end(), word);
    if (term != kTermNames.end()) {
      term_ = &encoding_.terms[term - kTermNames.begin()];
      if (!term_->empty()) return Invalid("the ", word, " is given twice");
      ReadSum(0);
    } else if (word == "plane") {
      ReadPlane();
    } else if (word == "tile") {
      ReadTile();
    } else if (word == "field") {
      ReadField(text);
    } else if (word == "rest") {
      ReadRest();
    } else if (word == "matrix") {
      ReadMatrix();
    } else if (word == "table") {
      ReadTable();
    } else if (word == "fit") {
      ReadFit();
    } else if (word == "groups") {
      encoding_.groups = IndexOf(encoding_.fields, in_.Name(), "field");
    } else if (word == "pad") {
      ReadPad();
    } else if (word == "flat") {
      encoding_.flat = true;
    } else {
      const std::vector<std::string> words = {"plane", "tile", "field", "rest",   "table",
                                              "code",  "zero", "scale", "offset", "groups",
                                              "fit",   "pad",  "flat",  "matrix"};
      in_.Fail(Invalid("no statement starts with ", Quoted(word),
                       " (known: ", absl::StrJoin(words, " "), ")", Suggestion(word, words)));
    }
    if (!in_.done())
      in_.Expected(word == "field" ? "n(...) for the rows, then k(...) for the columns, or nothing"
                                   : "the end of the statement");
    return in_.status();
  }

  absl::StatusOr<Encoding> Finish() && {
    if (rest_is_empty_) return Invalid("'rest' must be followed by a tile");
    for (const Derivation& each : derivations_) {
      in_ = Statement(each.expression);
      term_ = &encoding_.fields[each.field].derivation;
      reads_derivation_ = true;
      ReadSum(0);
      if (!in_.done()) in_.Expected("the end of the statement");
      TFMT_RETURN_IF_ERROR(Within(Cat("in ", Quoted(Trim(each.statement))), in_.status()));
    }
    if (!has_fit_) {
      const Encoding::Term& zero = encoding_.terms[kZero];
      const bool shifts =
          !encoding_.terms[kOffset].empty() ||
          std::any_of(zero.begin(), zero.end(), std::mem_fn(&Encoding::Node::reads_field));
      encoding_.fit.rule = shifts ? Encoding::Rule::kRange : Encoding::Rule::kAbsMax;
    }
    TFMT_RETURN_IF_ERROR(CompleteEncoding(encoding_));
    return std::move(encoding_);
  }

 private:
  // The expression of a derived field is read last, since it may name any field.
  struct Derivation {
    size_t field;
    std::string_view statement;
    std::string_view expression;
  };

  template <typename Items>
  int IndexOf(const Items& items, const std::string& name, std::string_view what) {
    const auto found = std::find_if(items.begin(), items.end(),
                                    [&](const auto& item) { return item.name == name; });
    if (found == items.end())
      in_.Fail(
          Invalid("no ", what, reads_derivation_ ? "" : " above", " is called ", Quoted(name)));
    return static_cast<int>(found - items.begin());
  }

  DType DTypeCalled(const std::string& name) {
    const absl::StatusOr<DType> dtype = ParseDType(name);
    if (!dtype.ok()) in_.Fail(dtype.status());
    return dtype.value_or(DType::kU8);
  }

  void ReadPlane() {
    Encoding::Plane& plane = encoding_.planes.emplace_back();
    plane.name = in_.Name();
    plane.dtype = DTypeCalled(in_.Name());
    if (in_.TakeWord("column_major")) {
      plane.order = Encoding::Order::kColumnMajor;
    } else if (in_.TakeWord("by_columns")) {
      plane.order = Encoding::Order::kByColumns;
    }
    rest_tile_.reset();
  }

  void ReadRest() {
    const int plane = static_cast<int>(encoding_.planes.size()) - 1;
    const auto first = std::ranges::find(encoding_.tiles, plane, &Encoding::Tile::plane);
    if (first == encoding_.tiles.end() || rest_tile_)
      return in_.Fail(Invalid("'rest' comes once in a plane, after its tiles"));
    rest_tile_ = static_cast<int>(first - encoding_.tiles.begin()) - 1;
    encoding_.planes.back().rest_by_columns = in_.TakeWord("by_columns");
    rest_is_empty_ = true;
  }

  void ReadPad() {
    encoding_.pad = true;
    Encoding::Filling& filling = encoding_.filling;
    while (!in_.done()) {
      if (in_.TakeWord("zero_point")) {
        filling.zero_point = true;
      } else if (in_.TakeWord("last_row")) {
        filling.last_row = true;
      } else {
        const int64_t code = in_.Integer("a code, zero_point or last_row");
        filling.code = static_cast<int32_t>(std::clamp<int64_t>(code, INT32_MIN, INT32_MAX));
      }
    }
  }

  std::vector<int> ReadAxes() {
    std::vector<int> axes;
    while (in_.status().ok() && !in_.Take(")")) {
      axes.push_back(static_cast<int>(std::clamp<int64_t>(in_.Integer("an axis"), -99, 99)));
      in_.Take(",");
    }
    return axes;
  }

  void ReadMatrix() {
    if (!encoding_.axes.empty()) return in_.Fail(Invalid("the matrix is given twice"));
    if (in_.Take("n(")) encoding_.axes.rows = ReadAxes();
    in_.Expect("k(");
    encoding_.axes.columns = ReadAxes();
    if (encoding_.axes.empty()) in_.Expected("an axis in k(...)");
    encoding_.axes.aligned = in_.TakeWord("aligned");
  }

  int64_t ReadExtent() {
    if (in_.Take("*")) return kWholeAxis;
    const int64_t extent = in_.Integer();
    if (extent < 1) in_.Fail(Invalid("a tile cannot have ", extent, " rows or columns"));
    return extent;
  }

  void ReadTile() {
    if (encoding_.planes.empty()) encoding_.planes.push_back({"data"});
    Encoding::Tile tile;
    tile.plane = static_cast<int>(encoding_.planes.size()) - 1;
    tile.size.rows = ReadExtent();
    in_.Expect("x");
    tile.size.columns = ReadExtent();
    tile.bytes = in_.Integer("the tile's size in bytes");
    rest_tile_ ? AddRestTile(tile) : encoding_.tiles.push_back(tile);
  }

  // Checks that `tile` is the next kind of the plane, with fewer rows.
  void AddRestTile(const Encoding::Tile& tile) {
    if (++*rest_tile_ >= std::ssize(encoding_.tiles))
      return in_.Fail(Invalid("the rest has more kinds of tile than its plane"));
    const Encoding::Tile& whole = encoding_.tiles[*rest_tile_];
    int64_t& rows = encoding_.planes.back().rest_rows;
    if (std::exchange(rest_is_empty_, false)) rows = tile.size.rows;
    if (tile.size == Extents{rows, whole.size.columns} && rows != kWholeAxis &&
        CappedProduct(tile.bytes, whole.size.rows) == CappedProduct(whole.bytes, rows)) {
      return;
    }
    in_.Fail(Invalid("it must have the columns of the tile ", ExtentsText(whole.size), " ",
                     whole.bytes, ", as many bytes for each row, and as many rows as the other ",
                     "tiles of the rest"));
  }

  std::vector<Encoding::BitDigit> ReadDigits() {
    std::vector<Encoding::BitDigit> digits;
    while (!in_.done() && !in_.Take(")")) {
      const int64_t size = in_.Integer();
      in_.Expect(":");
      digits.push_back({size, in_.Integer()});
      if (in_.done()) in_.Expected("')'");
    }
    return digits;
  }

  // Sets the field's dtype, and returns its bits.
  int64_t ReadType(Encoding::Field& field) {
    const std::string type = in_.Name();
    const bool is_signed = type.starts_with('s');
    const std::optional<int64_t> bits =
        is_signed || type.starts_with('u') ? ParseInteger(type.substr(1)) : std::nullopt;
    const int width = bits <= 8 ? 8 : bits <= 16 ? 16 : 32;
    field.dtype = DTypeCalled(bits ? Cat(type[0], width) : type);
    return bits.value_or(BitWidth(field.dtype));
  }

  void ReadField(std::string_view statement) {
    if (encoding_.tiles.empty()) return in_.Fail(Invalid("a field needs a tile above it"));
    Encoding::Field field = {in_.Name(), static_cast<int>(encoding_.tiles.size()) - 1};
    const int64_t bits = ReadType(field);
    int64_t found = 0;
    do {
      Encoding::Part& part = field.parts.emplace_back();
      part.bits = in_.StartsWithDigit() ? in_.Integer() : bits;
      found += std::clamp<int64_t>(part.bits, 0, 64);
      in_.Expect("@");
      part.first = in_.Integer("the number of its first bit");
      if (in_.Take("n(")) part.rows = ReadDigits();
      if (in_.Take("k(")) part.columns = ReadDigits();
    } while (in_.StartsWithDigit() && in_.HasAfterDigits('@'));
    if (found != bits)
      in_.Fail(Invalid("its type has ", bits, " bits, and its parts have ", found));
    if (rest_tile_) return AddRestField(std::move(field));
    if (in_.TakeWord("xor")) {
      const int64_t mask = in_.Integer("the mask, in decimal");
      if (mask == 0 && in_.Take("x")) in_.Fail(Invalid("the mask must be in decimal"));
      if (mask < 0 || mask > UINT32_MAX) in_.Fail(Invalid("a mask cannot be ", mask));
      field.inverted = static_cast<uint32_t>(mask);
    }
    // A sum needs no '=' before it.
    Statement ahead = in_;
    if (in_.Take("=") || absl::StrContains(Cat(ahead.TakeAll()), "sum"))
      derivations_.push_back({encoding_.fields.size(), statement, in_.TakeAll()});
    encoding_.fields.push_back(std::move(field));
  }

  void AddRestField(Encoding::Field field) {
    const int number = IndexOf(encoding_.fields, field.name, "field");
    if (!in_.status().ok()) return;
    Encoding::Field& whole = encoding_.fields[number];
    if (whole.tile != *rest_tile_ || whole.dtype != field.dtype || !whole.rest_parts.empty() ||
        !in_.done()) {
      return in_.Fail(Invalid("after 'rest', each field comes once more, under its kind of tile, ",
                              "with its type and its new place, and with no 'xor' or '='"));
    }
    whole.rest_parts = std::move(field.parts);
  }

  void ReadTable() {
    Encoding::Table& table = encoding_.tables.emplace_back(Encoding::Table{in_.Name()});
    if (in_.Take("/")) table.width = in_.Integer();
    while (!in_.done()) {
      table.values.push_back(in_.Number());
      in_.Take(",");
    }
  }

  void ReadFit() {
    has_fit_ = true;
    const std::string rule = in_.Name();
    const auto* found = std::find(kRuleNames.begin(), kRuleNames.end(), rule);
    if (found == kRuleNames.end()) {
      return in_.Fail(Invalid("there is no rule ", Quoted(rule),
                              Suggestion(rule, {kRuleNames.begin(), kRuleNames.end()})));
    }
    encoding_.fit.rule = static_cast<Encoding::Rule>(found - kRuleNames.begin());
    for (size_t i = 0; i < kRoundingNames.size(); ++i) {
      if (in_.Take(kRoundingNames[i])) encoding_.fit.rounding = static_cast<Encoding::Rounding>(i);
    }
    encoding_.fit.unrounded = in_.Take("unrounded");
  }

  void ReadFactor(size_t depth) {
    if (depth > kMaxTermNodes) return in_.Fail(Invalid("it is nested too deeply"));
    if (in_.Take("-")) {
      ReadFactor(depth + 1);
      term_->push_back({Encoding::Instruction::kNegate});
    } else if (reads_derivation_ && in_.TakeWord("sum")) {
      ReadSum(depth + 1);
      term_->push_back({Encoding::Instruction::kSum});
    } else if (in_.Take("(")) {
      ReadSum(depth + 1);
      in_.Expect(")");
    } else if (in_.StartsWithDigit()) {
      term_->push_back({.number = in_.Number()});
    } else if (const std::string name = in_.Name(); in_.Take("[")) {
      const int table = IndexOf(encoding_.tables, name, "table");
      term_->push_back(
          {Encoding::Instruction::kLookUp, IndexOf(encoding_.fields, in_.Name(), "field"), table});
      in_.Expect("]");
    } else {
      term_->push_back({Encoding::Instruction::kField, IndexOf(encoding_.fields, name, "field")});
    }
  }

  void ReadProduct(size_t depth) {
    for (ReadFactor(depth); in_.Take("*"); term_->push_back({Encoding::Instruction::kMultiply})) {
      ReadFactor(depth);
    }
  }

  void ReadSum(size_t depth) {
    for (ReadProduct(depth);;) {
      const bool adds = in_.Take("+");
      if (!adds && !in_.Take("-")) return;
      ReadProduct(depth);
      term_->push_back({adds ? Encoding::Instruction::kAdd : Encoding::Instruction::kSubtract});
    }
  }

  Encoding encoding_;
  bool has_fit_ = false;
  // After 'rest', the kind of tile whose smaller form was given last.
  std::optional<int> rest_tile_;
  bool rest_is_empty_ = false;
  std::vector<Derivation> derivations_;
  bool reads_derivation_ = false;
  Statement in_{{}};
  Encoding::Term* term_ = nullptr;
};

}  // namespace

absl::StatusOr<Encoding> ParseEncoding(std::string_view description) {
  if (description.size() > kLongestDescription) {
    return Invalid("a description is past the limit of ", kLongestDescription, " bytes");
  }
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (description.starts_with(kByteOrderMark)) description.remove_prefix(kByteOrderMark.size());
  DescriptionParser parser;
  for (size_t end = 0; !description.empty(); description.remove_prefix(end)) {
    end = std::min(description.find_first_of("\r\n"), description.size() - 1) + 1;
    const std::string_view line = description.substr(0, end);
    for (const std::string_view statement : SplitText(line.substr(0, line.find('#')), ';')) {
      if (const absl::Status status = parser.Read(statement); !status.ok()) {
        return Within(Cat("in ", Quoted(Trim(statement))), status);
      }
    }
  }
  return std::move(parser).Finish();
}

}  // namespace tfmt
