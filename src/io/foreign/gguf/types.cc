// GGUF's numbers for the types of tensors.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "encoding/built_in/kinds.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

struct NumberedType {
  uint32_t number;
  std::string_view name;  // Of a dtype or an encoding, if tfmt has the type.
  int file_type = -1;     // The general.file_type of a model that has mostly this type.
};

constexpr NumberedType kNumberedTypes[] = {
    {0, "f32", 0},       {1, "f16", 1},      {2, "q4_0", 2},      {3, "q4_1", 3},
    {6, "q5_0", 8},      {7, "q5_1", 9},     {8, "q8_0", 7},      {9, "q8_1"},
    {10, "q2_k", 10},    {11, "q3_k", 11},   {12, "q4_k", 14},    {13, "q5_k", 16},
    {14, "q6_k", 18},    {15, "q8_k"},       {16, "iq2_xxs", 19}, {17, "iq2_xs", 20},
    {18, "iq3_xxs", 23}, {19, "iq1_s", 24},  {20, "iq4_nl", 25},  {21, "iq3_s", 26},
    {22, "iq2_s", 28},   {23, "iq4_xs", 30}, {24, "s8"},          {25, "s16"},
    {26, "s32"},         {27, "s64"},        {28, "f64"},         {29, "iq1_m", 31},
    {30, "bf16", 32},    {34, "tq1_0", 36},  {35, "tq2_0", 37},   {39, "mxfp4", 38},
    {40, "nvfp4", 39},   {41, "q1_0", 40},   {42, "q2_0", 41}};

// ggml has removed these types, and no longer loads a file that has them. So they are read, and
// written as the types that they repack.
constexpr NumberedType kRemovedTypes[] = {
    {31, "q4_0_4x4", 33}, {32, "q4_0_4x8", 34}, {33, "q4_0_8x8", 35}, {36, "iq4_nl_4x4"}};

constexpr uint32_t kQuantizationVersion = 2;

constexpr std::string_view kUnnamedType = "ggml type ";

template <typename Key>
const NumberedType* FindType(Key NumberedType::*member, std::type_identity_t<Key> key) {
  const NumberedType* found = std::find_if(std::begin(kNumberedTypes), std::end(kNumberedTypes),
                                           [&](const auto& type) { return type.*member == key; });
  return found == std::end(kNumberedTypes) ? nullptr : found;
}

}  // namespace

std::optional<Format> GgmlFormatOf(Format format) {
  if (!IsBuiltInEncoding(format)) return std::nullopt;
  const std::string name = GgmlTypeOfRepack(format->kind()).value_or(format->kind());
  if (FindType(&NumberedType::name, name) == nullptr) return std::nullopt;
  return *BuiltInEncoding(name);
}

std::optional<uint32_t> GgmlTypeNumber(const Layout& layout) {
  std::string name(DTypeName(layout.dtype()));
  if (layout.is_encoded()) name = GgmlFormatOf(layout.format()).value_or(Format())->kind();
  const NumberedType* type = FindType(&NumberedType::name, name);
  return type == nullptr ? std::nullopt : std::optional(type->number);
}

std::optional<std::pair<DType, Format>> GgmlTypeOfNumber(uint32_t number) {
  for (const NumberedType& removed : kRemovedTypes) {
    if (removed.number == number) return std::pair(DType::kF32, *BuiltInEncoding(removed.name));
  }
  const NumberedType* type = FindType(&NumberedType::number, number);
  if (type == nullptr) return std::nullopt;
  if (const auto format = BuiltInEncoding(type->name); format.ok())
    return std::pair(DType::kF32, *format);
  const absl::StatusOr<DType> dtype = ParseDType(type->name);
  return dtype.ok() ? std::optional(std::pair(*dtype, Format())) : std::nullopt;
}

std::string UnknownGgmlTypeName(uint32_t number) {
  const NumberedType* type = FindType(&NumberedType::number, number);
  return type == nullptr ? Cat(kUnnamedType, number)
                         : absl::AsciiStrToUpper(std::string(type->name));
}

std::optional<uint32_t> UnknownGgmlTypeNumber(std::string_view name) {
  const NumberedType* type = FindType(&NumberedType::name, LowerCase(name));
  const auto number = static_cast<uint32_t>(
      type != nullptr
          ? type->number
          : ParseInteger(name.substr(std::min(name.size(), kUnnamedType.size()))).value_or(0));
  if (UnknownGgmlTypeName(number) != name || (type != nullptr && GgmlTypeOfNumber(number)))
    return std::nullopt;
  return number;
}

void GgufFileType::Count(const Layout& before, const Layout& after) {
  const std::optional<uint32_t> number = GgmlTypeNumber(after);
  changed_ = changed_ || number != GgmlTypeNumber(before);
  quantized_ = quantized_ || (number && after.is_encoded());
  weights_[number] += after.element_count();
}

void GgufFileType::Update(TypedMetadata& metadata) const {
  constexpr char kKey[] = "general.file_type";
  const std::optional<int64_t> old_type = FindInteger(metadata, kKey);
  const bool was_removed = std::any_of(
      std::begin(kRemovedTypes), std::end(kRemovedTypes),
      [&](const NumberedType& type) { return type.file_type >= 0 && type.file_type == old_type; });
  if (weights_.empty() || (!changed_ && !was_removed)) return;
  if (quantized_) {
    SetValue(metadata, "general.quantization_version", {std::vector{kQuantizationVersion}});
  } else if (FindValue(metadata, kKey) == nullptr) {
    return;
  }
  const auto most = std::max_element(weights_.begin(), weights_.end(),
                                     [](auto& a, auto& b) { return a.second < b.second; });
  const int file_type = most->first ? FindType(&NumberedType::number, *most->first)->file_type : -1;
  if (file_type >= 0) {
    SetValue(metadata, kKey, {std::vector{static_cast<uint32_t>(file_type)}});
  } else {
    std::erase_if(metadata.pairs, [&](const auto& pair) { return pair.first == kKey; });
  }
}

}  // namespace tfmt
