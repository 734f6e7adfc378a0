#include "io/safetensors.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <set>

#include "core/arithmetic.h"
#include "core/status.h"
#include "io/file.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxJsonBytes = 100'000'000;  // The limit of the safetensors library.
constexpr std::string_view kMetadataKey = "__metadata__";

constexpr auto kSafetensorsTypes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::kBool, "BOOL"},
    {DType::kU8, "U8"},
    {DType::kS8, "I8"},
    {DType::kU16, "U16"},
    {DType::kS16, "I16"},
    {DType::kU32, "U32"},
    {DType::kS32, "I32"},
    {DType::kU64, "U64"},
    {DType::kS64, "I64"},
    {DType::kF16, "F16"},
    {DType::kBF16, "BF16"},
    {DType::kF32, "F32"},
    {DType::kF64, "F64"},
    {DType::kF8E4M3, "F8_E4M3"},
    {DType::kF8E5M2, "F8_E5M2"},
});

struct JsonTensor {
  std::string name;
  Layout layout;
  int64_t begin;
  int64_t end;
};

absl::StatusOr<Dims> ReadNumbers(simdjson::dom::element tensor, std::string_view key) {
  simdjson::dom::array array;
  if (tensor[key].get(array) != simdjson::SUCCESS) return Invalid("it has no list ", Quoted(key));
  Dims numbers;
  for (const simdjson::dom::element element : array) {
    if (element.get(numbers.emplace_back()) != simdjson::SUCCESS || numbers.back() < 0) {
      return Invalid(Quoted(key), " must hold whole numbers from 0 up");
    }
  }
  return numbers;
}

absl::StatusOr<JsonTensor> ReadJsonTensor(std::string_view name, simdjson::dom::element json) {
  std::string_view type;
  if (json["dtype"].get(type) != simdjson::SUCCESS) return Invalid("it has no dtype");
  const auto* known = std::find_if(kSafetensorsTypes.begin(), kSafetensorsTypes.end(),
                                   [&](const auto& pair) { return pair.second == type; });
  if (known == kSafetensorsTypes.end()) {
    return absl::UnimplementedError(Cat("tfmt does not have its dtype ", Quoted(type)));
  }
  TFMT_ASSIGN_OR_RETURN(const Dims shape, ReadNumbers(json, "shape"));
  TFMT_ASSIGN_OR_RETURN(const Dims offsets, ReadNumbers(json, "data_offsets"));
  TFMT_ASSIGN_OR_RETURN(Layout layout, Layout::Create(known->first, shape));
  if (offsets.size() != 2 || offsets[1] - offsets[0] != layout.size_bytes()) {
    return Invalid(layout.dtype(), " ", shape, " takes ", layout.size_bytes(),
                   " bytes, which its data_offsets do not give");
  }
  return JsonTensor{std::string(name), std::move(layout), offsets[0], offsets[1]};
}

absl::Status ReadJsonMetadata(simdjson::dom::element json, Metadata& metadata) {
  simdjson::dom::object object;
  if (json.is_null()) return absl::OkStatus();
  if (json.get(object) != simdjson::SUCCESS) return Invalid("the metadata is not an object");
  for (const auto [key, value] : object) {
    std::string_view text;
    if (value.get(text) != simdjson::SUCCESS) {
      return Invalid("the metadata value of ", Quoted(key), " is not a string");
    }
    metadata[std::string(key)] = text;
  }
  return absl::OkStatus();
}

// Payloads must follow each other from the end of the header to the end of the file.
absl::Status AddPayloads(std::vector<JsonTensor> tensors, int64_t start, int64_t available,
                         Catalog& catalog) {
  std::stable_sort(tensors.begin(), tensors.end(), [](const JsonTensor& a, const JsonTensor& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  int64_t end = 0;
  for (JsonTensor& tensor : tensors) {
    if (tensor.begin != end) {
      return absl::DataLossError(Cat("tensor ", Quoted(tensor.name), " starts at byte ",
                                     tensor.begin, " of the data, but the one before ends at ",
                                     end));
    }
    end = tensor.end;
    catalog.names.push_back(std::move(tensor.name));
    catalog.entries.push_back({{{std::move(tensor.layout), catalog.payloads.size()}}});
    catalog.payloads.push_back({start + std::min(tensor.begin, available), end - tensor.begin});
  }
  if (end == available) return absl::OkStatus();
  return absl::DataLossError(
      Cat("the file ", end > available ? "is cut off" : "has bytes after its end", ": it has ",
          available, " bytes of data, and its header says ", end));
}

absl::StatusOr<std::string> JsonHeader(const std::vector<std::pair<std::string, Layout>>& declared,
                                       const std::vector<size_t>& order, const Metadata& metadata) {
  TFMT_RETURN_IF_ERROR(CheckMetadata(metadata));
  std::string json = "{";
  const auto comma = [&] { return json.back() == '{' ? "" : ","; };
  if (!metadata.empty()) {
    json += Cat(JsonString(kMetadataKey), ":{");
    for (const auto& [key, value] : metadata) {
      json += Cat(comma(), JsonString(key), ":", JsonString(value));
    }
    json += "}";
  }
  std::set<std::string_view> names = {kMetadataKey};
  int64_t offset = 0;
  for (const size_t i : order) {
    const auto& [name, layout] = declared[i];
    const DType dtype = layout.dtype();
    TFMT_RETURN_IF_ERROR(CheckText("name", name));
    if (!names.insert(name).second) return Invalid("the name ", Quoted(name), " is taken");
    const auto* known = std::find_if(kSafetensorsTypes.begin(), kSafetensorsTypes.end(),
                                     [&](const auto& pair) { return pair.first == dtype; });
    if (known == kSafetensorsTypes.end()) {
      return Invalid("safetensors has no dtype ", dtype, " for tensor ", Quoted(name),
                     "; cast it to a wider one (--dtype)");
    }
    const int64_t end = offset + CeilBytes(layout.element_count(), BitWidth(dtype));
    json += Cat(comma(), JsonString(name), R"(:{"dtype":")", known->second, R"(","shape":)",
                layout.shape(), R"(,"data_offsets":[)", offset, ",", end, "]}");
    offset = end;
  }
  json += "}";
  json.resize(RoundUp(std::ssize(json), kLengthBytes), ' ');
  if (std::ssize(json) <= kMaxJsonBytes) return json;
  return Invalid("the header would be past safetensors' limit of ", kMaxJsonBytes, " bytes");
}

}  // namespace

bool LooksLikeSafetensors(const Storage& file) {
  if (file.size_bytes <= kLengthBytes) return false;
  // The upper half of the length is zero, and JSON follows.
  const std::string_view text(reinterpret_cast<const char*>(file.data), file.size_bytes);
  constexpr size_t kLongestIndent = 64;
  return text.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         Trim(text.substr(kLengthBytes, kLongestIndent)).starts_with('{');
}

absl::StatusOr<Catalog> ReadSafetensorsCatalog(const Storage& file) {
  int64_t length = 0;
  std::memcpy(&length, file.data, kLengthBytes);
  if (length > kMaxJsonBytes) {
    return Invalid("the header of ", length, " bytes is past the limit of ", kMaxJsonBytes);
  }
  if (length > file.size_bytes - kLengthBytes) {
    return absl::DataLossError("the file is cut off inside its header");
  }
  simdjson::dom::parser parser;
  simdjson::dom::object root;
  const auto* json = reinterpret_cast<const char*>(file.data) + kLengthBytes;
  if (const auto error = parser.parse(json, length).get(root); error != simdjson::SUCCESS) {
    return absl::DataLossError(
        Cat("the header is not valid JSON: ", simdjson::error_message(error)));
  }
  Catalog catalog;
  std::vector<JsonTensor> tensors;
  for (const auto [name, value] : root) {
    if (name == kMetadataKey) {
      TFMT_RETURN_IF_ERROR(ReadJsonMetadata(value, catalog.metadata));
      continue;
    }
    absl::StatusOr<JsonTensor> tensor = ReadJsonTensor(name, value);
    if (!tensor.ok()) return Within(Cat("tensor ", Quoted(name)), tensor.status());
    tensors.push_back(*std::move(tensor));
  }
  const int64_t start = kLengthBytes + length;
  TFMT_RETURN_IF_ERROR(AddPayloads(std::move(tensors), start, file.size_bytes - start, catalog));
  return catalog;
}

bool HasSafetensorsExtension(std::string_view path) {
  return LowerCase(path).ends_with(".safetensors");
}

absl::Status WriteSafetensors(const std::string& path,
                              const std::vector<std::pair<std::string, Layout>>& declared,
                              const Metadata& metadata,
                              absl::FunctionRef<absl::StatusOr<Tensor>(size_t)> produce) {
  // There may be no gaps, so putting wide elements first is what aligns every payload.
  std::vector<size_t> order(declared.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return BitWidth(declared[a].second.dtype()) > BitWidth(declared[b].second.dtype());
  });
  TFMT_ASSIGN_OR_RETURN(const std::string json, JsonHeader(declared, order, metadata));
  TFMT_ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(path));
  const int64_t length = std::ssize(json);
  TFMT_RETURN_IF_ERROR(file->Append(&length, kLengthBytes));
  TFMT_RETURN_IF_ERROR(file->Append(json.data(), length));
  for (const size_t i : order) {
    const auto& [name, layout] = declared[i];
    TFMT_ASSIGN_OR_RETURN(const Tensor tensor, produce(i));
    if (tensor.quantization() != nullptr) {
      return Invalid("safetensors cannot hold the scales of tensor ", Quoted(name),
                     "; dequantize it (--dtype f32)");
    }
    TFMT_ASSIGN_OR_RETURN(const Layout row_major, Layout::Create(layout.dtype(), layout.shape()));
    TFMT_ASSIGN_OR_RETURN(const Tensor plain, To(tensor, row_major));
    TFMT_RETURN_IF_ERROR(file->Append(plain.data(), row_major.size_bytes()));
  }
  return file->Commit();
}

}  // namespace tfmt
