#include "io/tfmt/encoding_codec.h"

#include "base/status.h"

namespace tfmt {
namespace {

// Each table is made in a statement of its own: the order of a call's arguments is the compiler's
// choice, and would show in the bytes.
class EncodingWriter {
 public:
  explicit EncodingWriter(flatbuffers::FlatBufferBuilder& builder) : builder_(builder) {}

  flatbuffers::Offset<fbs::Encoding> Write(const Encoding& encoding) {
    const auto planes = Tables(encoding.planes, [&](const Encoding::Plane& plane) {
      return fbs::CreatePlane(
          builder_, builder_.CreateString(plane.name), static_cast<uint8_t>(plane.dtype),
          plane.order == Encoding::Order::kColumnMajor, plane.order == Encoding::Order::kByColumns,
          static_cast<int32_t>(plane.rest_rows), plane.rest_by_columns);
    });
    const auto tiles = Structs(encoding.tiles, [](const Encoding::Tile& tile) {
      return fbs::Tile(tile.plane, tile.size.rows, tile.size.columns, tile.bytes);
    });
    const auto fields = Tables(
        encoding.fields, [&](const Encoding::Field& field) { return Write(encoding, field); });
    const auto tables = Tables(encoding.tables, [&](const Encoding::Table& table) {
      const auto values = builder_.CreateVector(table.values);
      return fbs::CreateValueTable(builder_, builder_.CreateString(table.name), table.width,
                                   values);
    });
    std::array<StoredNodes, kTermCount> terms;
    for (int term = 0; term < kTermCount; ++term) terms[term] = Write(encoding.terms[term]);
    const auto row_axes = Axes(encoding.axes.rows);
    const auto column_axes = Axes(encoding.axes.columns);
    return fbs::CreateEncoding(builder_, planes, tiles, fields, tables, terms[kCode], terms[kZero],
                               terms[kScale], terms[kOffset], encoding.groups, encoding.pad,
                               encoding.flat, static_cast<uint8_t>(encoding.fit.rule),
                               static_cast<uint8_t>(encoding.fit.rounding), encoding.fit.unrounded,
                               row_axes, column_axes, encoding.axes.aligned, encoding.filling.code,
                               encoding.filling.zero_point, encoding.filling.last_row);
  }

 private:
  using StoredNodes = flatbuffers::Offset<flatbuffers::Vector<const fbs::Node*>>;
  using StoredParts = flatbuffers::Offset<flatbuffers::Vector<flatbuffers::Offset<fbs::Part>>>;

  template <typename Items, typename Make>
  auto Tables(const Items& items, Make make)
      -> flatbuffers::Offset<flatbuffers::Vector<decltype(make(items[0]))>> {
    std::vector<decltype(make(items[0]))> tables;
    for (const auto& item : items) tables.push_back(make(item));
    return builder_.CreateVector(tables);
  }

  template <typename Items, typename Make>
  auto Structs(const Items& items, Make make)
      -> flatbuffers::Offset<flatbuffers::Vector<const decltype(make(items[0]))*>> {
    std::vector<decltype(make(items[0]))> structs;
    structs.reserve(items.size() + 1);  // An empty list needs an address too.
    for (const auto& item : items) structs.push_back(make(item));
    return builder_.CreateVectorOfStructs(structs.data(), structs.size());
  }

  flatbuffers::Offset<flatbuffers::Vector<int32_t>> Axes(const std::vector<int>& axes) {
    return axes.empty() ? 0 : builder_.CreateVector(axes);
  }

  StoredNodes Write(const Encoding::Term& term) {
    return Structs(term, [](const Encoding::Node& node) {
      return fbs::Node(static_cast<int>(node.op), node.field, node.table, node.number);
    });
  }

  StoredParts Write(const std::vector<Encoding::Part>& parts) {
    const auto digit = [](const Encoding::BitDigit& each) {
      return fbs::BitDigit(each.size, each.stride);
    };
    return Tables(parts, [&](const Encoding::Part& part) {
      const auto rows = Structs(part.rows, digit);
      const auto columns = Structs(part.columns, digit);
      return fbs::CreatePart(builder_, part.bits, part.first, rows, columns);
    });
  }

  flatbuffers::Offset<fbs::Field> Write(const Encoding& encoding, const Encoding::Field& field) {
    const StoredParts parts = Write(field.parts);
    const StoredParts rest_parts = field.rest_parts.empty() ? 0 : Write(field.rest_parts);
    const int sum_of = PlainSumOf(encoding, field);
    const StoredNodes derivation = field.is_derived() && sum_of < 0 ? Write(field.derivation) : 0;
    return fbs::CreateField(builder_, builder_.CreateString(field.name), field.tile,
                            static_cast<uint8_t>(field.dtype), parts, sum_of, rest_parts,
                            field.inverted, derivation);
  }

  flatbuffers::FlatBufferBuilder& builder_;
};

// Copies at most one item past a limit, which CompleteEncoding then refuses. So a list that many
// tables share cannot take much memory.
template <typename Stored, typename Make>
auto ListOf(const Stored* stored, size_t limit, Make make) {
  std::vector<decltype(make(stored->Get(0)))> items;
  for (flatbuffers::uoffset_t i = 0; stored != nullptr && i < stored->size() && i <= limit; ++i)
    items.push_back(make(stored->Get(i)));
  return items;
}

std::string ShortName(const flatbuffers::String& name) {
  return {name.c_str(), std::min<size_t>(name.size(), kLongestEncodingName + 1)};
}

Encoding::Term ReadNodes(const flatbuffers::Vector<const fbs::Node*>* nodes) {
  return ListOf(nodes, kMaxTermNodes, [](const fbs::Node* node) {
    return Encoding::Node{
        static_cast<Encoding::Instruction>(std::min<uint32_t>(node->op(), UINT8_MAX)),
        node->field(), node->table_number(), node->number()};
  });
}

Encoding::Plane ReadPlaneTable(const fbs::Plane* plane) {
  using enum Encoding::Order;
  const Encoding::Order order = plane->by_columns() ? kByColumns : kByRows;
  return {ShortName(*plane->name()), static_cast<DType>(plane->dtype()),
          plane->column_major() ? kColumnMajor : order, plane->rest_rows(),
          plane->rest_by_columns()};
}

// Refuses a table that says two things of which an Encoding holds one.
absl::Status CheckUnambiguous(const fbs::Encoding& table) {
  for (const fbs::Plane* plane : *table.planes()) {
    if (plane->column_major() && plane->by_columns()) return Invalid("a plane has two orders");
  }
  for (const fbs::Field* field : *table.fields()) {
    if (field->sum_of() != -1 && !ReadNodes(field->derivation()).empty())
      return Invalid("a field has both a sum_of and a derivation");
  }
  return absl::OkStatus();
}

Encoding::Field ReadFieldTable(const fbs::Field* field) {
  const auto digit = [](const fbs::BitDigit* each) {
    return Encoding::BitDigit{each->size(), each->stride()};
  };
  const auto part = [&](const fbs::Part* each) {
    return Encoding::Part{each->bits(), each->first(), ListOf(each->rows(), kMaxBitDigits, digit),
                          ListOf(each->columns(), kMaxBitDigits, digit)};
  };
  const Encoding::Term sum = {{Encoding::Instruction::kField, field->sum_of()},
                              {Encoding::Instruction::kSum}};
  return {.name = ShortName(*field->name()),
          .tile = field->tile(),
          .dtype = static_cast<DType>(field->dtype()),
          .parts = ListOf(field->parts(), kMaxTiles, part),
          .rest_parts = ListOf(field->rest_parts(), kMaxTiles, part),
          .inverted = field->inverted(),
          .derivation = field->sum_of() != -1 ? sum : ReadNodes(field->derivation())};
}

}  // namespace

flatbuffers::Offset<fbs::Encoding> WriteEncodingTable(flatbuffers::FlatBufferBuilder& builder,
                                                      const Encoding& encoding) {
  return EncodingWriter(builder).Write(encoding);
}

absl::StatusOr<Encoding> ReadEncodingTable(const fbs::Encoding& table) {
  Encoding encoding;
  encoding.planes = ListOf(table.planes(), kMaxTiles, ReadPlaneTable);
  encoding.tiles = ListOf(table.tiles(), kMaxTiles, [](const fbs::Tile* tile) {
    return Encoding::Tile{tile->plane(), {tile->rows(), tile->columns()}, tile->bytes()};
  });
  encoding.fields = ListOf(table.fields(), kMaxFields, ReadFieldTable);
  encoding.tables = ListOf(table.tables(), kMaxTiles, [](const fbs::ValueTable* each) {
    return Encoding::Table{
        ShortName(*each->name()), each->width(),
        ListOf(each->values(), kMaxTableValues, [](float value) { return value; })};
  });
  const std::array terms = {table.code(), table.zero(), table.scale(), table.offset()};
  for (int term = 0; term < kTermCount; ++term) encoding.terms[term] = ReadNodes(terms[term]);
  encoding.axes = {ListOf(table.row_axes(), kMaxRank, [](int axis) { return axis; }),
                   ListOf(table.column_axes(), kMaxRank, [](int axis) { return axis; }),
                   table.aligned()};
  encoding.filling = {table.pad_code(), table.pad_zero_point(), table.pad_last_row()};
  encoding.groups = table.groups();
  encoding.pad = table.pad();
  encoding.flat = table.flat();
  // A rule from a later version changes no value, so the encoding can still be read.
  if (table.rule() < kRuleNames.size() && table.rounding() < kRoundingNames.size()) {
    encoding.fit = {static_cast<Encoding::Rule>(table.rule()),
                    static_cast<Encoding::Rounding>(table.rounding()), table.unrounded()};
  }
  TFMT_RETURN_IF_ERROR(Within("its encoding", CompleteEncoding(encoding)));
  TFMT_RETURN_IF_ERROR(Within("its encoding", CheckUnambiguous(table)));
  return encoding;
}

}  // namespace tfmt
