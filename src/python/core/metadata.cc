// Typed metadata in Python. A value goes to and from tfmt/_metadata.py as a tuple: GGUF's number
// for the type of its items, whether it is an array, and the items. Numbers go as their bytes.

#include <cstring>

#include "python/core/bindings.h"

namespace tfmt::python {
namespace {

template <typename T>
constexpr bool kIsList =
    std::is_same_v<T, std::string> || std::is_same_v<T, MetadataValue> || std::is_same_v<T, bool>;

nb::tuple ValueToPython(const MetadataValue& value) {
  const auto items = [&]<typename T>(const std::vector<T>& all) -> nb::object {
    if constexpr (kIsList<T>) {
      nb::list list;
      for (size_t i = 0; i < all.size(); ++i) {
        if constexpr (std::is_same_v<T, std::string>) {
          list.append(nb::bytes(all[i].data(), all[i].size()));
        } else if constexpr (std::is_same_v<T, bool>) {
          list.append(nb::bool_(all[i]));
        } else {
          list.append(ValueToPython(all[i]));
        }
      }
      return list;
    } else {
      return nb::bytes(static_cast<const void*>(all.data()), all.size() * sizeof(T));
    }
  };
  return nb::make_tuple(value.items.index(), value.is_array, std::visit(items, value.items));
}

template <size_t kType = 0>
MetadataValue ValueFromPython(nb::handle value) {
  if constexpr (kType + 1 < std::variant_size_v<MetadataValue::Items>) {
    if (nb::cast<size_t>(value[0]) != kType) return ValueFromPython<kType + 1>(value);
  }
  using T = typename std::variant_alternative_t<kType, MetadataValue::Items>::value_type;
  std::vector<T> items;
  if constexpr (kIsList<T>) {
    for (const nb::handle item : nb::object(value[2])) {
      if constexpr (std::is_same_v<T, std::string>) {
        const auto bytes = nb::cast<nb::bytes>(item);
        items.emplace_back(bytes.c_str(), bytes.size());
      } else if constexpr (std::is_same_v<T, bool>) {
        items.push_back(nb::cast<bool>(item));
      } else {
        items.push_back(ValueFromPython(item));
      }
    }
  } else {
    const auto bytes = nb::cast<nb::bytes>(value[2]);
    items.resize(bytes.size() / sizeof(T));
    if (!items.empty()) std::memcpy(items.data(), bytes.c_str(), items.size() * sizeof(T));
  }
  return {std::move(items), nb::cast<bool>(value[1])};
}

}  // namespace

nb::list FromTypedMetadata(const TypedMetadata& metadata) {
  nb::list pairs;
  for (const auto& [key, value] : metadata.pairs)
    pairs.append(nb::make_tuple(key, ValueToPython(value)));
  return pairs;
}

std::optional<TypedMetadata> ToTypedMetadata(nb::handle pairs) {
  if (pairs.is_none()) return std::nullopt;
  TypedMetadata metadata;
  for (const nb::handle pair : pairs)
    metadata.pairs.emplace_back(nb::cast<std::string>(pair[0]),
                                ValueFromPython(nb::object(pair[1])));
  return metadata;
}

}  // namespace tfmt::python
