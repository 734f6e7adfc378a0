#include "io/layout_codec.h"

#include <vector>

#include "core/map_checks.h"
#include "core/status.h"
#include "tfmt/archive.h"

namespace tfmt {

flatbuffers::Offset<KeyValues> EncodePairs(flatbuffers::FlatBufferBuilder& builder,
                                           const std::map<std::string, std::string>& pairs) {
  std::vector<flatbuffers::Offset<fbs::KeyValue>> tables;
  for (const auto& [key, value] : pairs) {
    const auto key_at = builder.CreateString(key);
    const auto value_at = builder.CreateString(value);
    tables.push_back(fbs::CreateKeyValue(builder, key_at, value_at));
  }
  return builder.CreateVector(tables);
}

std::map<std::string, std::string> DecodePairs(const KeyValues* pairs) {
  std::map<std::string, std::string> result;
  if (pairs == nullptr) return result;
  for (const fbs::KeyValue* pair : *pairs) result.emplace(pair->key()->str(), pair->value()->str());
  return result;
}

flatbuffers::Offset<fbs::Layout> EncodeLayout(flatbuffers::FlatBufferBuilder& builder,
                                              const Layout& layout) {
  const IndexMap& map = layout.map();
  std::vector<fbs::Axis> axes;
  std::vector<fbs::Digit> digits;
  axes.reserve(map.rank() + 1);
  digits.reserve(map.digits.size() + 1);
  for (int axis = 0; axis < map.rank(); ++axis) {
    axes.emplace_back(map.shape[axis], map.windows[axis].origin, map.windows[axis].step);
  }
  for (const Digit& digit : map.digits) digits.emplace_back(digit.size, digit.stride, digit.axis);
  // One statement each: the order of a call's arguments would be the compiler's choice.
  const auto kind = builder.CreateSharedString(layout.format()->kind());
  const auto params = EncodePairs(builder, layout.format()->params());
  const auto format = fbs::CreateFormat(builder, kind, params);
  const auto axes_at = builder.CreateVectorOfStructs(axes.data(), axes.size());
  const auto digits_at = builder.CreateVectorOfStructs(digits.data(), digits.size());
  return fbs::CreateLayout(builder, static_cast<uint8_t>(layout.dtype()), format, axes_at,
                           digits_at, map.offset, layout.owns_padding());
}

absl::StatusOr<Layout> DecodeLayout(const fbs::Layout& table) {
  if (table.axes()->size() > kMaxRank || table.digits()->size() > kMaxDigits) {
    return Invalid("a layout has ", table.axes()->size(), " axes and ", table.digits()->size(),
                   " digits; the limits are ", kMaxRank, " and ", kMaxDigits);
  }
  IndexMap map;
  map.offset = table.offset();
  for (size_t i = 0; i < table.axes()->size(); ++i) {
    const auto axis = ElementOf<fbs::Axis>(*table.axes(), i);
    map.shape.push_back(axis.extent());
    map.windows.push_back({axis.origin(), axis.step()});
  }
  for (size_t i = 0; i < table.digits()->size(); ++i) {
    const auto digit = ElementOf<fbs::Digit>(*table.digits(), i);
    map.digits.push_back({digit.axis(), digit.size(), digit.stride()});
  }
  // The map is the truth. A format that is unknown here, or that disagrees, only loses its name.
  const Format format =
      MakeFormat(table.format()->kind()->str(), DecodePairs(table.format()->params()))
          .value_or(Format::Mapped());
  return Layout::FromMap(static_cast<DType>(table.dtype()), map, format, table.owns_padding());
}

std::string SerializeLayout(const Layout& layout) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(EncodeLayout(builder, layout));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes) {
  std::vector<uint64_t> aligned(bytes.size() / sizeof(uint64_t) + 1);
  bytes.copy(reinterpret_cast<char*>(aligned.data()), bytes.size());
  const auto* table = VerifiedRoot<fbs::Layout>(aligned.data(), bytes.size());
  if (table == nullptr) return absl::DataLossError("these bytes are not a serialized layout");
  return DecodeLayout(*table);
}

}  // namespace tfmt
