#include "io/typed_metadata.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_set>

#include "io/file_limits.h"

namespace tfmt {
namespace {

using Items = MetadataValue::Items;

constexpr uint32_t kTextType = 8;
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
  if (value.in_file != nullptr) return value.in_file->count;
  return std::visit([](const auto& items) { return items.size(); }, value.items);
}

class PairReader {
 public:
  // Without `keeps_all`, it only checks texts and arrays, and leaves their items empty.
  PairReader(ByteReader& bytes, bool keeps_all) : bytes_(bytes), keeps_all_(keeps_all) {}

  TypedMetadata Skim(uint64_t count) {
    TypedMetadata metadata;
    std::unordered_set<std::string> keys;
    std::vector<std::pair<int64_t, int64_t>> ranges;  // Of each value's bytes.
    bytes_.Fail(CheckLimit(count, kMaxMetadataKeys, "metadata keys"));
    for (uint64_t i = 0; i < count && bytes_.status().ok(); ++i) {
      const std::string_view text = bytes_.Text();
      bytes_.Fail(Within("metadata", CheckName(text)));
      key_ = text.substr(0, kMaxNameBytes);
      if (!keys.insert(key_).second) Refuse("comes twice");
      const auto type = bytes_.Number<uint32_t>();
      const int64_t start = bytes_.position();
      metadata.pairs.emplace_back(key_, ReadValue(type));
      ranges.emplace_back(start, bytes_.position());
    }
    if (!bytes_.status().ok()) return {};
    // The reader's bytes may have moved while it read on.
    for (size_t i = 0; i < ranges.size(); ++i) {
      LeaveInFile(ranges[i].first, ranges[i].second, metadata.pairs[i].second);
    }
    return metadata;
  }

  MetadataValue ReadValue(uint32_t type) {
    return type == kArrayType ? ReadArray(1) : ReadItems(type, 1, 0);
  }

  // The next `count` items of an array, as an array of their own.
  MetadataValue ReadSomeItems(uint32_t type, uint64_t count) { return ReadItems(type, count, 1); }

 private:
  void Refuse(std::string_view what) {
    bytes_.Fail(Damaged("the metadata key ", Quoted(key_), " ", what));
  }

  void LeaveInFile(int64_t start, int64_t end, MetadataValue& value) const {
    if (!value.is_array && value.items.index() != kTextType) return;
    const Storage& all = bytes_.bytes();
    ItemsInFile items = {{all.data + start, end - start, false, all.owner}, 1};
    if (value.is_array)
      std::memcpy(&items.count, items.bytes.data + sizeof(uint32_t), sizeof items.count);
    value.in_file = std::make_shared<ItemsInFile>(std::move(items));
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
    const bool keep = keeps_all_ || (depth == 0 && type != kTextType);
    std::visit(
        [&]<typename T>(std::vector<T>& items) {
          // The whole array was checked when the file was opened.
          if (keeps_all_ && bytes_.status().ok()) items.reserve(count);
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
  bool keeps_all_;
  std::string key_;
  uint64_t items_ = 0;
};

uint32_t TypeNumber(const MetadataValue& value) {
  return value.is_array ? kArrayType : value.items.index();
}

// All of a value but its own type. `depth` counts the arrays around it.
absl::Status AppendValue(std::string& out, const MetadataValue& value, int depth) {
  TFMT_RETURN_IF_ERROR(CheckLimit(depth, kMaxMetadataDepth, "levels of arrays"));
  if (value.in_file != nullptr && value.is_array) {
    out += TextOf(value.in_file->bytes);
    return absl::OkStatus();
  }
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
  std::string text;
  if (in_file != nullptr) {
    // A string that grew as it was written would take up to three times its size.
    size_t size = 0;
    WriteValueText(*this, most_items, [&](std::string_view piece) { size += piece.size(); });
    text.reserve(size);
  }
  WriteValueText(*this, most_items, [&](std::string_view piece) { text += piece; });
  return text;
}

void WriteValueText(const MetadataValue& value, size_t most_items, TextSink sink) {
  if (value.in_file != nullptr && !value.is_array) {
    const std::string_view text = TextOf(value.in_file->bytes).substr(sizeof(uint64_t));
    return IsUtf8(text) ? sink(text) : sink(Printable(text));
  }
  const size_t shown = std::min(ItemCount(value), value.is_array ? most_items : 1);
  size_t done = 0;
  const auto write = [&]<typename T>(const std::vector<T>& items) {
    for (size_t i = 0; i < items.size() && done < shown; ++i) {
      if (done++ > 0) sink(",");
      sink(ItemText<T>(items[i], value.is_array, most_items));
    }
  };
  if (value.is_array) sink("[");
  if (value.in_file == nullptr) {
    std::visit(write, value.items);
  } else {
    constexpr size_t kItemsAtOnce = 256;
    const std::shared_ptr<const Source> source = Source::InMemory(value.in_file->bytes);
    ByteReader bytes(*source, kMaxGgufHeaderBytes);
    bytes.Take(sizeof(uint32_t) + sizeof(uint64_t));  // The type and the count.
    PairReader reader(bytes, true);
    while (done < shown && bytes.status().ok()) {
      const size_t count = std::min(kItemsAtOnce, shown - done);
      std::visit(write, reader.ReadSomeItems(value.items.index(), count).items);
    }
  }
  if (shown < ItemCount(value)) sink(shown > 0 ? ",..." : "...");
  if (value.is_array) sink("]");
}

TypedMetadata SkimPairs(ByteReader& reader, uint64_t count) {
  return PairReader(reader, false).Skim(count);
}

absl::StatusOr<TypedMetadata> WithAllItems(TypedMetadata metadata) {
  for (auto& [key, value] : metadata.pairs) {
    if (value.in_file == nullptr) continue;
    const std::shared_ptr<const Source> source = Source::InMemory(value.in_file->bytes);
    ByteReader bytes(*source, kMaxGgufHeaderBytes);
    value = PairReader(bytes, true).ReadValue(TypeNumber(value));
    TFMT_RETURN_IF_ERROR(bytes.status());
  }
  return metadata;
}

absl::Status WriteTypedPairs(const TypedMetadata& metadata, TextSink sink) {
  for (const auto& [key, value] : metadata.pairs) {
    std::string out;
    AppendText(out, key);
    AppendNumber<uint32_t>(out, TypeNumber(value));
    if (value.in_file == nullptr) {
      TFMT_RETURN_IF_ERROR(Within(Cat("metadata ", Quoted(key)), AppendValue(out, value, 0)));
    }
    sink(out);
    if (value.in_file != nullptr) sink(TextOf(value.in_file->bytes));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> EncodeTypedPairs(const TypedMetadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckGgufVersion(metadata.gguf_version));
  size_t size = 0;
  TFMT_RETURN_IF_ERROR(
      WriteTypedPairs(metadata, [&](std::string_view bytes) { size += bytes.size(); }));
  std::string out;
  out.reserve(size);
  TFMT_RETURN_IF_ERROR(WriteTypedPairs(metadata, [&](std::string_view bytes) { out += bytes; }));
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

}  // namespace tfmt
