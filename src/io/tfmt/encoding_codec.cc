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
      return fbs::CreatePlane(builder_, builder_.CreateString(plane.name),
                              static_cast<uint8_t>(plane.dtype), plane.column_major);
    });
    const auto tiles = Structs(encoding.tiles, [](const Encoding::Tile& tile) {
      return fbs::Tile(tile.plane, tile.size.rows, tile.size.columns, tile.bytes);
    });
    const auto fields =
        Tables(encoding.fields, [&](const Encoding::Field& field) { return Write(field); });
    const auto tables = Tables(encoding.tables, [&](const Encoding::Table& table) {
      const auto values = builder_.CreateVector(table.values);
      return fbs::CreateValueTable(builder_, builder_.CreateString(table.name), table.width,
                                   values);
    });
    std::array<flatbuffers::Offset<flatbuffers::Vector<const fbs::Node*>>, kTermCount> terms;
    for (int term = 0; term < kTermCount; ++term) {
      terms[term] = Structs(encoding.terms[term], [](const Encoding::Node& node) {
        return fbs::Node(static_cast<int>(node.op), node.field, node.table, node.number);
      });
    }
    return fbs::CreateEncoding(builder_, planes, tiles, fields, tables, terms[kCode], terms[kZero],
                               terms[kScale], terms[kOffset], encoding.groups, encoding.pad,
                               encoding.flat, static_cast<uint8_t>(encoding.fit.rule),
                               static_cast<uint8_t>(encoding.fit.rounding), encoding.fit.unrounded);
  }

 private:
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

  flatbuffers::Offset<fbs::Field> Write(const Encoding::Field& field) {
    const auto digit = [](const Encoding::BitDigit& each) {
      return fbs::BitDigit(each.size, each.stride);
    };
    const auto parts = Tables(field.parts, [&](const Encoding::Part& part) {
      const auto rows = Structs(part.rows, digit);
      const auto columns = Structs(part.columns, digit);
      return fbs::CreatePart(builder_, part.bits, part.first, rows, columns);
    });
    return fbs::CreateField(builder_, builder_.CreateString(field.name), field.tile,
                            static_cast<uint8_t>(field.dtype), parts, field.sum_of);
  }

  flatbuffers::FlatBufferBuilder& builder_;
};

// Copies at most one item past a limit, which CompleteEncoding then refuses. So a list that many
// tables share cannot take much memory.
template <typename Stored, typename Make>
auto ListOf(const Stored& stored, size_t limit, Make make) {
  std::vector<decltype(make(stored.Get(0)))> items;
  for (flatbuffers::uoffset_t i = 0; i < stored.size() && i <= limit; ++i)
    items.push_back(make(stored.Get(i)));
  return items;
}

std::string ShortName(const flatbuffers::String& name) {
  return {name.c_str(), std::min<size_t>(name.size(), kLongestEncodingName + 1)};
}

Encoding::Field ReadFieldTable(const fbs::Field* field) {
  const auto digit = [](const fbs::BitDigit* each) {
    return Encoding::BitDigit{each->size(), each->stride()};
  };
  const auto part = [&](const fbs::Part* each) {
    return Encoding::Part{each->bits(), each->first(), ListOf(*each->rows(), kMaxBitDigits, digit),
                          ListOf(*each->columns(), kMaxBitDigits, digit)};
  };
  return {ShortName(*field->name()), field->tile(), static_cast<DType>(field->dtype()),
          ListOf(*field->parts(), kMaxTiles, part), field->sum_of()};
}

}  // namespace

flatbuffers::Offset<fbs::Encoding> WriteEncodingTable(flatbuffers::FlatBufferBuilder& builder,
                                                      const Encoding& encoding) {
  return EncodingWriter(builder).Write(encoding);
}

absl::StatusOr<Encoding> ReadEncodingTable(const fbs::Encoding& table) {
  Encoding encoding;
  encoding.planes = ListOf(*table.planes(), kMaxTiles, [](const fbs::Plane* plane) {
    return Encoding::Plane{ShortName(*plane->name()), static_cast<DType>(plane->dtype()),
                           plane->column_major()};
  });
  encoding.tiles = ListOf(*table.tiles(), kMaxTiles, [](const fbs::Tile* tile) {
    return Encoding::Tile{tile->plane(), {tile->rows(), tile->columns()}, tile->bytes()};
  });
  encoding.fields = ListOf(*table.fields(), kMaxFields, ReadFieldTable);
  encoding.tables = ListOf(*table.tables(), kMaxTiles, [](const fbs::ValueTable* each) {
    return Encoding::Table{
        ShortName(*each->name()), each->width(),
        ListOf(*each->values(), kMaxTableValues, [](float value) { return value; })};
  });
  const std::array terms = {table.code(), table.zero(), table.scale(), table.offset()};
  for (int term = 0; term < kTermCount; ++term) {
    encoding.terms[term] = ListOf(*terms[term], kMaxTermNodes, [](const fbs::Node* node) {
      return Encoding::Node{
          static_cast<Encoding::Instruction>(std::min<uint32_t>(node->op(), UINT8_MAX)),
          node->field(), node->table_number(), node->number()};
    });
  }
  encoding.groups = table.groups();
  encoding.pad = table.pad();
  encoding.flat = table.flat();
  // A rule from a later version changes no value, so the encoding can still be read.
  if (table.rule() < kRuleNames.size() && table.rounding() < kRoundingNames.size()) {
    encoding.fit = {static_cast<Encoding::Rule>(table.rule()),
                    static_cast<Encoding::Rounding>(table.rounding()), table.unrounded()};
  }
  TFMT_RETURN_IF_ERROR(Within("its encoding", CompleteEncoding(encoding)));
  return encoding;
}

}  // namespace tfmt
