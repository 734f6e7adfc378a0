// From an encoding to the text of its description.

#include <algorithm>
#include <charconv>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "encoding/encoding.h"

namespace tfmt {
namespace {

// The shortest text that reads back as `value`.
std::string FloatText(float value) {
  char text[32];
  return {text, std::to_chars(std::begin(text), std::end(text), value).ptr};
}

std::string DigitsText(char axis, const std::vector<Encoding::BitDigit>& digits) {
  std::string text;
  for (const auto& [size, stride] : digits) text += Cat(text.empty() ? "" : " ", size, ":", stride);
  return text.empty() ? "" : Cat(" ", axis, "(", text, ")");
}

std::string TermText(const Encoding& encoding, const Encoding::Term& term) {
  // A sum over a cell takes in all to its right, so it binds least.
  enum Binding { kOverCell, kSum, kProduct, kFactor };
  std::vector<std::pair<std::string, int>> stack;
  const auto pop = [&](int least) {
    const auto [text, binding] = stack.back();
    stack.pop_back();
    return binding < least ? Cat("(", text, ")") : text;
  };
  for (const Encoding::Node& node : term) {
    if (node.op == Encoding::Instruction::kNumber) {
      stack.emplace_back(FloatText(node.number), kFactor);
    } else if (node.op == Encoding::Instruction::kField) {
      stack.emplace_back(encoding.fields[node.field].name, kFactor);
    } else if (node.op == Encoding::Instruction::kLookUp) {
      stack.emplace_back(
          Cat(encoding.tables[node.table].name, "[", encoding.fields[node.field].name, "]"),
          kFactor);
    } else if (node.is_sum()) {
      stack.emplace_back("sum " + pop(kOverCell), kOverCell);
    } else if (node.op == Encoding::Instruction::kNegate) {
      const int binding = stack.back().second == kOverCell ? kOverCell : kFactor;
      stack.emplace_back("-" + pop(binding), binding);
    } else {
      const int binding = node.op == Encoding::Instruction::kMultiply ? kProduct : kSum;
      const std::string right = pop(binding + 1);
      const char* sign = binding == kProduct                      ? " * "
                         : node.op == Encoding::Instruction::kAdd ? " + "
                                                                  : " - ";
      stack.emplace_back(Cat(pop(binding), sign, right), binding);
    }
  }
  return pop(kOverCell);
}

std::string FieldText(const Encoding& encoding, const Encoding::Field& field, bool in_rest) {
  std::string text = Cat("field ", field.name, " ", TypeText(field));
  const std::vector<Encoding::Part>& parts = in_rest ? field.rest_parts : field.parts;
  for (const Encoding::Part& part : parts) {
    text += Cat(" ", parts.size() > 1 ? Cat(part.bits) : "", "@", part.first,
                DigitsText('n', part.rows), DigitsText('k', part.columns));
  }
  if (in_rest) return text;
  if (field.inverted != 0) text += Cat(" xor ", field.inverted);
  if (!field.is_derived()) return text;
  return Cat(text, PlainSumOf(encoding, field) < 0 ? " = " : " ",
             TermText(encoding, field.derivation));
}

std::string TilesText(const Encoding& encoding, int plane, bool in_rest) {
  std::string text;
  for (int number = 0; number < std::ssize(encoding.tiles); ++number) {
    const Encoding::Tile& whole = encoding.tiles[number];
    if (whole.plane != plane) continue;
    const Encoding::Tile tile = in_rest ? encoding.RestOf(whole) : whole;
    text += Cat("tile ", ExtentsText(tile.size), " ", tile.bytes, "\n");
    for (const Encoding::Field& field : encoding.fields) {
      if (field.tile == number) text += FieldText(encoding, field, in_rest) + "\n";
    }
  }
  return text;
}

std::string PlaneText(const Encoding& encoding, int number) {
  constexpr std::string_view kOrders[] = {"", " column_major", " by_columns"};
  const Encoding::Plane& plane = encoding.planes[number];
  const std::string text =
      Cat("plane ", plane.name, " ", plane.dtype, kOrders[static_cast<int>(plane.order)], "\n",
          TilesText(encoding, number, false));
  return plane.rest_rows == 0 ? text
                              : Cat(text, plane.rest_by_columns ? "rest by_columns\n" : "rest\n",
                                    TilesText(encoding, number, true));
}

// The statements about the shapes that the encoding takes.
std::string ShapesText(const Encoding& encoding) {
  std::string text;
  if (const auto [code, zero_point, last_row] = encoding.filling; encoding.pad) {
    text += Cat("pad", code != 0 ? Cat(" ", code) : "", zero_point ? " zero_point" : "",
                last_row ? " last_row\n" : "\n");
  }
  if (const auto& [rows, columns, aligned] = encoding.axes; !columns.empty()) {
    text += Cat("matrix", rows.empty() ? "" : Cat(" n(", absl::StrJoin(rows, " "), ")"), " k(",
                absl::StrJoin(columns, " "), aligned ? ") aligned\n" : ")\n");
  }
  return Cat(text, encoding.flat ? "flat\n" : "");
}

// All of the description but how it quantizes.
std::string MeaningText(const Encoding& encoding) {
  std::string text;
  for (int plane = 0; plane < std::ssize(encoding.planes); ++plane)
    text += PlaneText(encoding, plane);
  for (const Encoding::Table& table : encoding.tables) {
    text += Cat("table ", table.name, table.width > 1 ? Cat("/", table.width) : "");
    for (const float value : table.values) text += " " + FloatText(value);
    text += "\n";
  }
  for (int term = 0; term < kTermCount; ++term) {
    if (encoding.terms[term].empty()) continue;
    text += Cat(kTermNames[term], " ", TermText(encoding, encoding.terms[term]), "\n");
  }
  if (encoding.groups >= 0) text += Cat("groups ", encoding.fields[encoding.groups].name, "\n");
  return text + ShapesText(encoding);
}

}  // namespace

std::string PrintEncoding(const Encoding& encoding) {
  const auto& [rule, rounding, unrounded] = encoding.fit;
  const bool usual = rounding == Encoding::Rounding::kHalfEven;
  return Cat(MeaningText(encoding), "fit ", kRuleNames[static_cast<int>(rule)],
             usual ? "" : Cat(" ", kRoundingNames[static_cast<int>(rounding)]),
             unrounded ? " unrounded\n" : "\n");
}

bool SameMeaning(const Encoding& a, const Encoding& b) { return MeaningText(a) == MeaningText(b); }

}  // namespace tfmt
