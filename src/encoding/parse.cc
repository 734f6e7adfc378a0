// From the text of a description to an encoding.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "encoding/encoding.h"

namespace tfmt {
namespace {

constexpr size_t kLongestDescription = 4 << 20;

// Reads one statement from left to right. After the first error it gives only empty results.
class Statement {
 public:
  explicit Statement(std::string_view text) : rest_(Trim(text)) {}

  bool done() const { return rest_.empty(); }
  bool StartsWithDigit() const {
    return !done() && (absl::ascii_isdigit(rest_[0]) || rest_[0] == '.');
  }
  const absl::Status& status() const { return status_; }

  void Fail(const absl::Status& status) {
    status_.Update(status);
    rest_ = {};
  }
  void Expected(std::string_view what) {
    Fail(Invalid("expected ", what, done() ? " at its end" : Cat(" before ", Quoted(rest_))));
  }

  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Advance(text.size());
    return true;
  }
  void Expect(std::string_view text) {
    if (!Take(text)) Expected(Quoted(text));
  }

  std::string Name() {
    const size_t length = Span(0, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    if (length == 0) Expected("a name");
    return std::string(Advance(length));
  }

  int64_t Integer(std::string_view what = "a whole number") {
    const size_t length = Span(rest_.starts_with('-') ? 1 : 0, absl::ascii_isdigit);
    const std::optional<int64_t> value = ParseInteger(rest_.substr(0, length));
    if (!value) Expected(what);
    Advance(length);
    return value.value_or(0);
  }

  float Number() {
    const auto in_number = [](char c) { return absl::ascii_isdigit(c) || c == '.'; };
    size_t length = Span(rest_.starts_with('-') ? 1 : 0, in_number);
    if (length + 1 < rest_.size() && absl::ascii_tolower(rest_[length]) == 'e') {
      length = Span(length + 2, absl::ascii_isdigit);
    }
    float value = 0;
    if (!absl::SimpleAtof({rest_.data(), length}, &value)) Expected("a number");
    Advance(length);
    return value;
  }

 private:
  template <typename Predicate>
  size_t Span(size_t from, Predicate holds) const {
    return std::find_if_not(rest_.begin() + from, rest_.end(), holds) - rest_.begin();
  }
  std::string_view Advance(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_ = Trim(rest_.substr(taken.size()));
    return taken;
  }

  std::string_view rest_;
  absl::Status status_;
};

class DescriptionParser {
 public:
  absl::Status Read(std::string_view text) {
    in_ = Statement(text);
    if (in_.done()) return absl::OkStatus();
    const std::string word = in_.Name();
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
      ReadField();
    } else if (word == "table") {
      ReadTable();
    } else if (word == "fit") {
      ReadFit();
    } else if (word == "groups") {
      encoding_.groups = IndexOf(encoding_.fields, in_.Name(), "field");
    } else if (word == "pad" || word == "flat") {
      (word == "pad" ? encoding_.pad : encoding_.flat) = true;
    } else {
      const std::vector<std::string> words = {"plane", "tile",   "field",  "table", "code", "zero",
                                              "scale", "offset", "groups", "fit",   "pad",  "flat"};
      in_.Fail(Invalid("no statement starts with ", Quoted(word),
                       " (known: ", absl::StrJoin(words, " "), ")", Suggestion(word, words)));
    }
    if (!in_.done())
      in_.Expected(word == "field" ? "n(...) for the rows, then k(...) for the columns, or nothing"
                                   : "the end of the statement");
    return in_.status();
  }

  absl::StatusOr<Encoding> Finish() && {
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
  template <typename Items>
  int IndexOf(const Items& items, const std::string& name, std::string_view what) {
    const auto found = std::find_if(items.begin(), items.end(),
                                    [&](const auto& item) { return item.name == name; });
    if (found == items.end()) in_.Fail(Invalid("no ", what, " above is called ", Quoted(name)));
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
    plane.column_major = in_.Take("column_major");
  }

  int64_t ReadExtent() {
    if (in_.Take("*")) return kWholeAxis;
    const int64_t extent = in_.Integer();
    if (extent < 1) in_.Fail(Invalid("a tile cannot have ", extent, " rows or columns"));
    return extent;
  }

  void ReadTile() {
    if (encoding_.planes.empty()) encoding_.planes.push_back({"data"});
    Encoding::Tile& tile = encoding_.tiles.emplace_back();
    tile.plane = static_cast<int>(encoding_.planes.size()) - 1;
    tile.size.rows = ReadExtent();
    in_.Expect("x");
    tile.size.columns = ReadExtent();
    tile.bytes = in_.Integer("the tile's size in bytes");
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

  void ReadField() {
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
    } while (in_.StartsWithDigit());
    if (found != bits)
      in_.Fail(Invalid("its type has ", bits, " bits, and its parts have ", found));
    if (in_.Take("sum")) field.sum_of = IndexOf(encoding_.fields, in_.Name(), "field");
    encoding_.fields.push_back(std::move(field));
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
