#include "tfmt/dtype.h"

#include <array>

#include "base/status.h"

namespace tfmt {
namespace {

enum class Family { kUnsigned, kSigned, kFloat };

struct DTypeInfo {
  std::string_view name;
  std::string_view long_name;
  int bits;
  Family family;
};

// In the order of the enum.
constexpr auto kDTypeInfo = std::to_array<DTypeInfo>({
    {"bool", "bool", 8, Family::kUnsigned},
    {"u8", "uint8", 8, Family::kUnsigned},
    {"s8", "int8", 8, Family::kSigned},
    {"u16", "uint16", 16, Family::kUnsigned},
    {"s16", "int16", 16, Family::kSigned},
    {"u32", "uint32", 32, Family::kUnsigned},
    {"s32", "int32", 32, Family::kSigned},
    {"u64", "uint64", 64, Family::kUnsigned},
    {"s64", "int64", 64, Family::kSigned},
    {"f16", "float16", 16, Family::kFloat},
    {"bf16", "bfloat16", 16, Family::kFloat},
    {"f32", "float32", 32, Family::kFloat},
    {"f64", "float64", 64, Family::kFloat},
    {"f8e4m3", "float8_e4m3fn", 8, Family::kFloat},
    {"f8e5m2", "float8_e5m2", 8, Family::kFloat},
    {"u4", "uint4", 4, Family::kUnsigned},
    {"s4", "int4", 4, Family::kSigned},
    {"f8e4m3fnuz", "float8_e4m3fnuz", 8, Family::kFloat},
    {"f8e5m2fnuz", "float8_e5m2fnuz", 8, Family::kFloat},
    {"f8e8m0", "float8_e8m0fnu", 8, Family::kFloat},
    {"f4e2m1", "float4_e2m1fn", 4, Family::kFloat},
});

const DTypeInfo& InfoOf(DType dtype) {
  static constexpr DTypeInfo kUnknown = {"unknown", "", 8, Family::kUnsigned};
  const auto index = static_cast<size_t>(dtype);
  return index < kDTypeInfo.size() ? kDTypeInfo[index] : kUnknown;
}

}  // namespace

absl::Span<const DType> AllDTypes() {
  static constexpr auto kAll = [] {
    std::array<DType, kDTypeInfo.size()> all = {};
    for (size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
    return all;
  }();
  return kAll;
}

std::string_view DTypeName(DType dtype) { return InfoOf(dtype).name; }
int BitWidth(DType dtype) { return InfoOf(dtype).bits; }
bool IsFloat(DType dtype) { return InfoOf(dtype).family == Family::kFloat; }
bool IsSigned(DType dtype) { return InfoOf(dtype).family != Family::kUnsigned; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  std::string key = LowerCase(Trim(name));
  if (key.starts_with("torch.")) key.erase(0, key.find('.') + 1);
  // NumPy's short names count bytes. Those that could count bits, such as "i8", are left out.
  constexpr std::pair<std::string_view, DType> kNumPyNames[] = {
      {"f2", DType::kF16},   {"f4", DType::kF32},     {"f8", DType::kF64},    {"i1", DType::kS8},
      {"i2", DType::kS16},   {"u1", DType::kU8},      {"u2", DType::kU16},    {"b1", DType::kBool},
      {"half", DType::kF16}, {"single", DType::kF32}, {"double", DType::kF64}};
  for (const auto& [own, dtype] : kNumPyNames) {
    if (key == own) return dtype;
  }
  std::vector<std::string> names;
  std::string list;
  for (const DType dtype : AllDTypes()) {
    const DTypeInfo& info = InfoOf(dtype);
    if (key == info.name || key == info.long_name) return dtype;
    names.emplace_back(info.name);
    names.emplace_back(info.long_name);
    list += Cat(" ", info.name);
  }
  // Elsewhere signed integers start with 'i'.
  if (key.size() > 1 && key[0] == 'i' && key[1] != 'n') key[0] = 's';
  return Invalid("unknown dtype ", Quoted(name), " (known:", list, ")", Suggestion(key, names));
}

}  // namespace tfmt
