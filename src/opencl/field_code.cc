#include "opencl/field_code.h"

#include <bit>

#include "base/arithmetic.h"
#include "encoding/terms.h"
#include "opencl/dialect.h"
#include "program/formula.h"

namespace tfmt::opencl {
namespace {

Index BitAlong(KernelBody& body, const std::vector<Encoding::BitDigit>& digits, Index position) {
  Index bit;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    const auto [left, own] = Divide(body, position, digit->size);
    bit = bit + own * digit->stride;
    position = left;
  }
  return bit;
}

std::string IntegerOf(const Encoding::Field& field, const std::string& bits) {
  const uint32_t bias = BiasOf(field);
  return bias == 0 ? Cat("(int)", bits) : Cat("(int)((", bits, " ^ ", bias, "u) - ", bias, "u)");
}

// The input of a term's program that a field with these bits gives.
Code InputOf(const Encoding::Field& field, const std::string& bits) {
  if (!IsFloat(field.dtype))
    return {Cat("(", bits, " ^ ", BiasOf(field), "u)"), field.bits <= 8 ? DType::kU8 : DType::kU16};
  return Decoded(field.dtype == DType::kF32 ? Cat("as_float(", bits, ")") : bits, field.dtype);
}

Code NumberOf(const Literal& literal) {
  const auto number = static_cast<float>(std::bit_cast<double>(literal.bits));
  return {Cat("as_float(", std::bit_cast<uint32_t>(number), "u)"), DType::kF32};
}

}  // namespace

FieldReader::FieldReader(KernelBody& body, const KernelOperand& operand, const std::string& name)
    : body_(body),
      placement_(*operand.map.placement),
      encoding_(placement_.encoding()),
      bytes_{name, dialect::kGlobal, "uchar", operand.addressing.aligned} {}

Division FieldReader::InTiles(const Index& position, int64_t tile_size) {
  return tile_size == kWholeAxis ? Division{0, 0} : Divide(body_, position, tile_size);
}

Index FieldReader::ByteOffset(int tile, const ValuePlace& place, const Index& byte, bool in_rest) {
  const Encoding::Tile& whole = encoding_.tiles[tile];
  const Encoding::Tile own = in_rest ? encoding_.RestOf(whole) : whole;
  const PlanePlacement::Plane& plane = placement_.planes[own.plane];
  const PlanePlacement::Grid& grid =
      in_rest ? placement_.tiles[tile].rest : placement_.tiles[tile].whole;
  const Index row = InTiles(place.row, own.size.rows).quotient;
  const Index in_row =
      InTiles(place.column, own.size.columns).quotient * grid.steps.columns + byte + grid.offset;
  const Index matrix = place.matrix * placement_.MatrixBytes(own.plane) + plane.offset;
  if (encoding_.planes[own.plane].order != Encoding::Order::kColumnMajor)
    return matrix + row * grid.steps.rows + in_row;
  const int64_t width = BitWidth(encoding_.planes[own.plane].dtype) / 8;
  const auto [element, in_element] = Divide(body_, in_row, width);
  return matrix + (element * plane.rows + row) * width + in_element;
}

std::vector<std::string> FieldReader::PartBits(int tile, const Encoding::Part& part,
                                               const ValuePlaces& places, bool in_rest) {
  const Extents size =
      (in_rest ? encoding_.RestOf(encoding_.tiles[tile]) : encoding_.tiles[tile]).size;
  LaneOffsets offsets;
  std::vector<Index> shifts;
  for (const ValuePlace& place : places) {
    const Index bit = BitAlong(body_, part.rows, InTiles(place.row, size.rows).remainder) +
                      BitAlong(body_, part.columns, InTiles(place.column, size.columns).remainder) +
                      part.first;
    const auto [first, shift] = Divide(body_, bit, 8);
    shifts.push_back(shift);
    const int64_t count = CeilDiv(shift.Highest() + part.bits, 8);
    const bool may_end_sooner = CeilDiv(shift.Lowest() + part.bits, 8) < count;
    for (int64_t i = 0; i < count; ++i) {
      // The byte after the last bit may be past the buffer, so the last one is read again.
      offsets.push_back(ByteOffset(tile, place,
                                   i + 1 == count && may_end_sooner
                                       ? Divide(body_, bit + (part.bits - 1), 8).quotient
                                       : first + i,
                                   in_rest));
    }
  }
  const std::vector<std::string> bytes = bytes_.Load(body_, offsets);
  auto next = bytes.begin();
  std::vector<std::string> numbers;
  for (const Index& shift : shifts) {
    const int64_t count = CeilDiv(shift.Highest() + part.bits, 8);
    std::string word;
    for (int64_t i = 0; i < count; ++i)
      word += Cat(i == 0 ? "(" : " | (", count > 4 ? "ulong)" : "uint)", *next++, " << ", 8 * i);
    numbers.push_back(body_.Let("uint", Cat("(", word, ") >> ", NameOf(body_, shift), " & ",
                                            (int64_t{1} << part.bits) - 1, "u")));
  }
  return numbers;
}

std::vector<std::string> FieldReader::StoredBits(const Encoding::Field& field,
                                                 const ValuePlaces& places, bool in_rest) {
  const std::vector<Encoding::Part>& parts = in_rest ? field.rest_parts : field.parts;
  std::vector<std::string> numbers = PartBits(field.tile, parts[0], places, in_rest);
  int64_t shift = parts[0].bits;
  for (size_t i = 1; i < parts.size(); shift += parts[i++].bits) {
    const std::vector<std::string> higher = PartBits(field.tile, parts[i], places, in_rest);
    for (size_t lane = 0; lane < places.size(); ++lane)
      numbers[lane] = body_.Let("uint", Cat(numbers[lane], " | ", higher[lane], " << ", shift));
  }
  return numbers;
}

// Each lane reads a number from the whole tiles and one from the rest, at rows that exist there,
// and keeps the one that its row is in.
std::vector<std::string> FieldReader::BitsBesideRest(const Encoding::Field& field,
                                                     const ValuePlaces& places) {
  const int64_t rows =
      placement_.tiles[field.tile].whole.count.rows * encoding_.tiles[field.tile].size.rows;
  if (rows == 0) return StoredBits(field, places, true);
  ValuePlaces above = places;
  ValuePlaces below = places;
  std::vector<std::string> is_above;
  for (size_t lane = 0; lane < places.size(); ++lane) {
    const std::string row = NameOf(body_, places[lane].row);
    const std::string& test = is_above.emplace_back(Cat(row, " < ", rows));
    above[lane].row = Index::Variable(body_.Let("Index", Cat(test, " ? ", row, " : 0")), rows - 1);
    below[lane].row = Index::Variable(body_.Let("Index", Cat(test, " ? 0 : ", row, " - ", rows)),
                                      placement_.size.rows - rows - 1);
  }
  std::vector<std::string> numbers = StoredBits(field, above, false);
  const std::vector<std::string> rest = StoredBits(field, below, true);
  for (size_t lane = 0; lane < places.size(); ++lane)
    numbers[lane] = body_.Let("uint", Cat(is_above[lane], " ? ", numbers[lane], " : ", rest[lane]));
  return numbers;
}

std::vector<std::string> FieldReader::Bits(const Encoding::Field& field, ValuePlaces places) {
  for (ValuePlace& place : places) {
    if (!placement_.has_holes()) break;
    const auto [run, in_run] = Divide(body_, place.column, placement_.run);
    place.column = run * placement_.run_pitch + in_run;
  }
  std::vector<std::string> numbers = placement_.tiles[field.tile].rest.count.rows > 0
                                         ? BitsBesideRest(field, places)
                                         : StoredBits(field, places, false);
  for (std::string& number : numbers) {
    if (field.inverted != 0) number = body_.Let("uint", Cat(number, " ^ ", field.inverted, "u"));
  }
  return numbers;
}

std::vector<Code> FieldReader::Input(const Encoding::Node& node, const ValuePlaces& places) {
  const Encoding::Field& field = encoding_.fields[node.field];
  const std::vector<std::string> values = Bits(field, places);
  std::vector<Code> inputs;
  if (node.op == Encoding::Instruction::kField) {
    for (const std::string& value : values) inputs.push_back(InputOf(field, value));
    return inputs;
  }
  const Encoding::Table& table = encoding_.tables[node.table];
  std::vector<uint32_t> words(table.values.size());
  std::ranges::transform(table.values, words.begin(), std::bit_cast<uint32_t, float>);
  const int64_t start = body_.AddConstants(words);
  LaneOffsets entries;
  for (size_t lane = 0; lane < places.size(); ++lane) {
    entries.push_back(Index::Variable(values[lane], (1 << field.bits) - 1) * table.width + start +
                      Divide(body_, places[lane].column, table.width).remainder);
  }
  for (const std::string& word :
       ArrayCode{"constants", dialect::kGlobal, "uint", true}.Load(body_, entries))
    inputs.push_back({Cat("as_float(", word, ")"), DType::kF32});
  return inputs;
}

std::vector<std::string> FieldReader::TermValues(int term, const ValuePlaces& places) {
  const TermProgram compiled = CompileTerm(encoding_, encoding_.terms[term]);
  std::vector<std::vector<Code>> inputs;
  for (const Encoding::Node& node : compiled.inputs) inputs.push_back(Input(node, places));
  std::vector<std::string> results;
  for (size_t lane = 0; lane < places.size(); ++lane) {
    const auto leaf = [&](const Program::Value& value, size_t /*number*/) {
      return value.kind == Program::Kind::kInput ? inputs[value.input][lane]
                                                 : NumberOf(value.literal);
    };
    results.push_back(ProgramCode(body_, compiled.program, leaf).text);
  }
  return results;
}

std::vector<Code> FieldReader::Values(const LaneOffsets& indices) {
  ValuePlaces places;
  for (const Index& index : indices) {
    const auto [rows, column] = Divide(body_, index, placement_.size.columns);
    const auto [matrix, row] =
        placement_.matrices == 1 ? Division{0, rows} : Divide(body_, rows, placement_.size.rows);
    places.push_back({matrix, row, column});
  }
  std::vector<std::string> values = TermValues(kCode, places);
  if (encoding_.groups >= 0) {
    const Encoding::Field& field = encoding_.fields[encoding_.groups];
    const int64_t count = placement_.size.columns / GroupSize(encoding_);
    const std::vector<std::string> groups = Bits(field, places);
    for (size_t lane = 0; lane < places.size(); ++lane) {
      const std::string group = body_.Let("uint", IntegerOf(field, groups[lane]));
      const std::string exists = Cat(group, " < ", count);
      values[lane] = body_.Let("float", Cat(exists, " ? ", values[lane], " : NAN"));
      places[lane].column =
          Index::Variable(body_.Let("Index", Cat(exists, " ? ", group, " : 0")), count - 1) *
          GroupSize(encoding_);
    }
  }
  for (const auto& [term, sign] : {std::pair(kZero, " - "), {kScale, " * "}, {kOffset, " + "}}) {
    if (encoding_.terms[term].empty()) continue;
    const std::vector<std::string> own = TermValues(term, places);
    for (size_t lane = 0; lane < places.size(); ++lane)
      values[lane] = body_.Let("float", Cat(values[lane], sign, own[lane]));
  }
  std::vector<Code> codes;
  codes.reserve(values.size());
  for (const std::string& value : values) codes.push_back({value, DType::kF32});
  return codes;
}

}  // namespace tfmt::opencl
