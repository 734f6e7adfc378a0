#include "io/typed_metadata.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_set>

#include "io/file_limits.h"

namespace tfmt {
namespace {

using Items = MetadataValue::Items;

constexpr uint32_t kArrayType = 9;
constexpr std::string_view kItemTypeNames[] = {"u8",   "s8",   "u16",   "s16", "u32", "s32", "f32",
                                               "bool", "text", "array", "u64", "s64", "f64"};

template <size_t kIndex = 0>
Items NoItemsOfType(uint32_t type) {
  if constexpr (kIndex + 1 < std::variant_size_v<Items>) {
    if (type != kIndex) return NoItemsOfType<kIndex + 1>(type);
  }
  return Items(std::in_place_index<kIndex>);
}

size_t ItemCount(const MetadataValue& value) {
  return std::visit([](const auto& items) { return items.size(); }, value.items);
}

class PairReader {
 public:
  PairReader(ByteReader& bytes, bool keeps_arrays) : bytes_(bytes), keeps_arrays_(keeps_arrays) {}

  TypedMetadata ReadPairs(uint64_t count) {
    TypedMetadata metadata;
    std::unordered_set<std::string> keys;
    bytes_.Fail(CheckLimit(count, kMaxMetadataKeys, "metadata keys"));
    for (uint64_t i = 0; i < count && bytes_.status().ok(); ++i) {
      const std::string_view text = bytes_.Text();
      bytes_.Fail(Within("metadata", CheckName(text)));
      key_ = text.substr(0, kMaxNameBytes);
      if (!keys.insert(key_).second) Refuse("comes twice");
      const auto type = bytes_.Number<uint32_t>();
      MetadataValue value = type == kArrayType ? ReadArray(1) : ReadItems(type, 1, 0);
      if (keeps_arrays_ || !value.is_array) metadata.pairs.emplace_back(key_, std::move(value));
    }
    return metadata;
  }

 private:
  void Refuse(std::string_view what) {
    bytes_.Fail(Damaged("the metadata key ", Quoted(key_), " ", what));
  }

  MetadataValue ReadArray(int depth) {
    bytes_.Fail(CheckLimit(depth, kMaxMetadataDepth, "levels of arrays in the metadata"));
    const auto type = bytes_.Number<uint32_t>();
    return ReadItems(type, bytes_.Number<uint64_t>(), depth);
  }

  // `depth` counts the arrays around the items.
  MetadataValue ReadItems(uint32_t type, uint64_t count, int depth) {
    if (type >= std::variant_size_v<Items>) Refuse(Cat("has the unknown type ", type));
    MetadataValue value = {NoItemsOfType(type), depth > 0};
    if (!bytes_.Expect(count, 1)) return value;
    bytes_.Fail(CheckLimit(items_ += count, kMaxMetadataItems, "items of metadata"));
    const bool keep = keeps_arrays_ || depth == 0;
    std::visit(
        [&]<typename T>(std::vector<T>& items) {
          // The whole array was checked when the file was opened.
          if (keeps_arrays_ && bytes_.status().ok()) items.reserve(count);
          for (uint64_t i = 0; i < count && bytes_.status().ok(); ++i) {
            auto item = ReadItem<T>(depth);
            if (keep) items.emplace_back(std::move(item));
          }
        },
        value.items);
    return value;
  }

  template <typename T>
  std::conditional_t<std::is_same_v<T, std::string>, std::string_view, T> ReadItem(int depth) {
    if constexpr (std::is_same_v<T, MetadataValue>) {
      return ReadArray(depth + 1);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return bytes_.Text();
    } else if constexpr (std::is_same_v<T, bool>) {
      const auto byte = bytes_.Number<uint8_t>();
      if (byte > 1) Refuse("has a bool that is neither 0 nor 1");
      return byte == 1;
    } else {
      return bytes_.Number<T>();
    }
  }

  ByteReader& bytes_;
  bool keeps_arrays_;
  std::string key_;
  uint64_t items_ = 0;
};

// All of a value but its own type. `depth` counts the arrays around it.
absl::Status AppendValue(std::string& out, const MetadataValue& value, int depth) {
  TFMT_RETURN_IF_ERROR(CheckLimit(depth, kMaxMetadataDepth, "levels of arrays"));
  if (value.is_array) {
    AppendNumber<uint32_t>(out, value.items.index());
    AppendNumber<uint64_t>(out, ItemCount(value));
  } else if (depth > 0 || ItemCount(value) != 1 || value.items.index() == kArrayType) {
    return Invalid("a value must be an array if it is nested, or is not one number or text");
  }
  absl::Status status;
  std::visit(
      [&]<typename T>(const std::vector<T>& items) {
        for (size_t i = 0; i < items.size(); ++i) {
          if constexpr (std::is_same_v<T, MetadataValue>) {
            status.Update(AppendValue(out, items[i], depth + 1));
          } else if constexpr (std::is_same_v<T, std::string>) {
            AppendText(out, items[i]);
          } else {
            AppendNumber<T>(out, items[i]);
          }
        }
      },
      value.items);
  return status;
}

template <typename T>
std::string ItemText(const T& item, bool in_array, size_t most_items) {
  if constexpr (std::is_same_v<T, MetadataValue>) {
    return item.ToString(most_items);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return in_array ? JsonString(item) : IsUtf8(item) ? item : Printable(item);
  } else if constexpr (std::is_same_v<T, bool>) {
    return item ? "true" : "false";
  } else {
    if (in_array && !std::isfinite(static_cast<double>(item))) return "null";
    char digits[32];
    return {digits, std::to_chars(digits, std::end(digits), item).ptr};
  }
}

}  // namespace

std::string MetadataValue::TypeName() const {
  return Cat(kItemTypeNames[items.index()], is_array ? Cat("[", ItemCount(*this), "]") : "");
}

std::string MetadataValue::ToString(size_t most_items) const {
  const size_t shown = std::min(ItemCount(*this), is_array ? most_items : 1);
  std::string text;
  std::visit(
      [&]<typename T>(const std::vector<T>& all) {
        for (size_t i = 0; i < shown; ++i)
          text += Cat(i > 0 ? "," : "", ItemText<T>(all[i], is_array, most_items));
      },
      items);
  if (shown < ItemCount(*this)) text += shown > 0 ? ",..." : "...";
  return is_array ? Cat("[", text, "]") : text;
}

TypedMetadata SkimPairs(ByteReader& reader, uint64_t count) {
  return PairReader(reader, false).ReadPairs(count);
}

Catalog::MetadataDecoder PairsDecoder(Storage bytes, uint64_t count, uint32_t gguf_version,
                                      bool gguf_unpadded) {
  return [bytes = std::move(bytes), count, gguf_version,
          gguf_unpadded]() -> absl::StatusOr<TypedMetadata> {
    const std::shared_ptr<const Source> source = Source::InMemory(bytes);
    ByteReader reader(*source, kMaxGgufHeaderBytes);
    TypedMetadata metadata = PairReader(reader, true).ReadPairs(count);
    TFMT_RETURN_IF_ERROR(reader.status());
    metadata.gguf_version = gguf_version;
    metadata.gguf_unpadded = gguf_unpadded;
    return metadata;
  };
}

absl::StatusOr<std::string> EncodeTypedPairs(const TypedMetadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckGgufVersion(metadata.gguf_version));
  std::string out;
  for (const auto& [key, value] : metadata.pairs) {
    AppendText(out, key);
    AppendNumber<uint32_t>(out, value.is_array ? kArrayType : value.items.index());
    TFMT_RETURN_IF_ERROR(Within(Cat("metadata ", Quoted(key)), AppendValue(out, value, 0)));
  }
  const auto source = Source::InMemory(Storage::BorrowReadOnly(out.data(), std::ssize(out)));
  ByteReader reader(*source, kMaxGgufHeaderBytes);
  SkimPairs(reader, metadata.pairs.size());
  if (!reader.status().ok()) return absl::InvalidArgumentError(reader.status().message());
  return out;
}

absl::Status CheckGgufVersion(uint32_t version) {
  if (version == 2 || version == 3) return absl::OkStatus();
  return absl::UnimplementedError(Cat("tfmt knows GGUF versions 2 and 3, not ", version));
}

const MetadataValue* FindValue(const TypedMetadata& metadata, std::string_view key) {
  for (const auto& [own, value] : metadata.pairs) {
    if (own == key) return &value;
  }
  return nullptr;
}

std::optional<int64_t> FindInteger(const TypedMetadata& metadata, std::string_view key) {
  const MetadataValue* value = FindValue(metadata, key);
  if (value == nullptr || value->is_array) return std::nullopt;
  return ParseInteger(value->ToString());
}

void SetValue(TypedMetadata& metadata, const std::string& key, MetadataValue value) {
  const auto found = std::find_if(metadata.pairs.begin(), metadata.pairs.end(),
                                  [&](const auto& pair) { return pair.first == key; });
  if (found == metadata.pairs.end()) {
    metadata.pairs.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

Metadata AsText(const TypedMetadata& metadata) {
  Metadata text;
  for (const auto& [key, value] : metadata.pairs) text[key] = value.ToString();
  return text;
}

TypedMetadata AsTyped(const Metadata& text, const TypedMetadata& before) {
  TypedMetadata typed = {{}, before.gguf_version, before.gguf_unpadded};
  Metadata rest = text;
  for (const auto& [key, value] : before.pairs) {
    const auto kept = rest.extract(key);
    if (!kept) continue;
    typed.pairs.emplace_back(
        key, kept.mapped() == value.ToString() ? value : MetadataValue{std::vector{kept.mapped()}});
  }
  for (const auto& [key, value] : rest)
    typed.pairs.emplace_back(key, MetadataValue{std::vector{value}});
  return typed;
}

}  // namespace tfmt
