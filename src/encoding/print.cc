// From an encoding to the text of its description.

#include <algorithm>
#include <charconv>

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

std::string FieldText(const Encoding& encoding, const Encoding::Field& field) {
  std::string text = Cat("field ", field.name, " ", TypeText(field));
  for (const Encoding::Part& part : field.parts) {
    text += Cat(" ", field.parts.size() > 1 ? Cat(part.bits) : "", "@", part.first,
                DigitsText('n', part.rows), DigitsText('k', part.columns));
  }
  return field.sum_of < 0 ? text : Cat(text, " sum ", encoding.fields[field.sum_of].name);
}

std::string TermText(const Encoding& encoding, const Encoding::Term& term) {
  enum Binding { kSum, kProduct, kFactor };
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
    } else if (node.op == Encoding::Instruction::kNegate) {
      stack.emplace_back("-" + pop(kFactor), kFactor);
    } else {
      const int binding = node.op == Encoding::Instruction::kMultiply ? kProduct : kSum;
      const std::string right = pop(binding + 1);
      const char* sign = binding == kProduct                      ? " * "
                         : node.op == Encoding::Instruction::kAdd ? " + "
                                                                  : " - ";
      stack.emplace_back(Cat(pop(binding), sign, right), binding);
    }
  }
  return pop(kSum);
}

// All of the description but how it quantizes.
std::string MeaningText(const Encoding& encoding) {
  std::string text;
  for (int plane = 0; plane < std::ssize(encoding.planes); ++plane) {
    const auto& [name, dtype, column_major] = encoding.planes[plane];
    text += Cat("plane ", name, " ", dtype, column_major ? " column_major\n" : "\n");
    for (int number = 0; number < std::ssize(encoding.tiles); ++number) {
      const Encoding::Tile& tile = encoding.tiles[number];
      if (tile.plane != plane) continue;
      text += Cat("tile ", ExtentsText(tile.size), " ", tile.bytes, "\n");
      for (const Encoding::Field& field : encoding.fields) {
        if (field.tile == number) text += FieldText(encoding, field) + "\n";
      }
    }
  }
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
  return Cat(text, encoding.pad ? "pad\n" : "", encoding.flat ? "flat\n" : "");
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
