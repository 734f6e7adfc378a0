#include "io/foreign/safetensors.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <numeric>

#include "base/arithmetic.h"
#include "base/status.h"
#include "io/file_limits.h"
#include "io/foreign/export_jobs.h"
#include "io/foreign/json_error.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

constexpr int64_t kLengthBytes = 8;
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
    {DType::kF8E4M3FNUZ, "F8_E4M3FNUZ"},
    {DType::kF8E5M2FNUZ, "F8_E5M2FNUZ"},
    {DType::kF8E8M0, "F8_E8M0"},
    {DType::kF4E2M1, "F4"},
});

struct JsonTensor {
  std::string name;
  std::shared_ptr<const Layout> layout;
  int64_t begin;
  int64_t end;
  std::optional<UnknownArray> unknown = {};
};

using LayoutCache = std::map<std::pair<DType, Dims>, std::shared_ptr<const Layout>>;

// The parser takes many times the header's size, so the limits are checked on the text first.
absl::Status CheckJsonLimits(std::string_view json) {
  int64_t depth = 0;
  int64_t tensors = 0;
  int64_t commas = 0;
  for (size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (c == '"') {
      const size_t open = i;
      for (++i; i < json.size() && json[i] != '"'; ++i) i += json[i] == '\\' ? 1 : 0;
      // An escape takes up to 6 bytes for one.
      if (depth == 1 && i - open > 6 * kMaxNameBytes) return CheckNameLength(i - open - 1);
    } else if (c == '{' || c == '[') {
      tensors += ++depth == 2 ? 1 : 0;
      commas = 0;
    } else if (c == '}' || c == ']') {
      if (depth-- == 3 && c == ']') TFMT_RETURN_IF_ERROR(CheckLimit(commas + 1, kMaxRank, "axes"));
    } else if (c == ',') {
      ++commas;
    }
  }
  return CheckLimit(tensors, kMaxTensors + 1, "tensors");
}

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

absl::StatusOr<JsonTensor> ReadJsonTensor(std::string_view name, simdjson::dom::element json,
                                          LayoutCache& layouts) {
  TFMT_RETURN_IF_ERROR(CheckNameLength(name.size()));
  std::string_view type;
  if (json["dtype"].get(type) != simdjson::SUCCESS) return Invalid("it has no dtype");
  const auto* known = std::find_if(kSafetensorsTypes.begin(), kSafetensorsTypes.end(),
                                   [&](const auto& pair) { return pair.second == type; });
  const auto numbers = [&](std::string_view key) {
    absl::StatusOr<Dims> read = ReadNumbers(json, key);
    return read.ok() ? read : Within(Cat("dtype ", Quoted(type)), read.status());
  };
  TFMT_ASSIGN_OR_RETURN(const Dims shape, numbers("shape"));
  TFMT_ASSIGN_OR_RETURN(const Dims offsets, numbers("data_offsets"));
  if (known == kSafetensorsTypes.end()) {
    TFMT_RETURN_IF_ERROR(CheckNameLength(type.size()));
    if (offsets.size() != 2 || offsets[1] < offsets[0])
      return Invalid("its data_offsets are not a start and an end");
    TFMT_ASSIGN_OR_RETURN(Layout bytes, Layout::Create(DType::kU8, {offsets[1] - offsets[0]}));
    return JsonTensor{std::string(name), std::make_shared<Layout>(std::move(bytes)), offsets[0],
                      offsets[1], UnknownArray{FileType::kSafetensors, std::string(type), shape}};
  }
  std::shared_ptr<const Layout>& cached = layouts[{known->first, shape}];
  if (cached == nullptr) {
    TFMT_ASSIGN_OR_RETURN(Layout made, Layout::Create(known->first, shape));
    cached = std::make_shared<Layout>(std::move(made));
  }
  const Layout& layout = *cached;
  if (offsets.size() != 2 || offsets[1] - offsets[0] != layout.size_bytes()) {
    return Invalid(layout.dtype(), " ", shape, " takes ", layout.size_bytes(),
                   " bytes, which its data_offsets do not give");
  }
  return JsonTensor{std::string(name), cached, offsets[0], offsets[1]};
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
    TFMT_RETURN_IF_ERROR(CheckNameLength(key.size()));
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
    catalog.Add(std::move(tensor.name), std::move(tensor.layout),
                {start + std::min(tensor.begin, available), end - tensor.begin}, tensor.unknown);
  }
  return CheckFileSize(start + available, static_cast<uint64_t>(start) + end);
}

// The alignment that a tensor's elements need. That of an unknown dtype follows from its size.
int64_t AlignmentBits(const Export& tensor) {
  if (tensor.unknown == nullptr) return BitWidth(tensor.layout.dtype());
  const int64_t elements = Layout::Create(DType::kU8, tensor.unknown->shape)->element_count();
  const int64_t bytes = tensor.layout.size_bytes();
  return elements == 0 || bytes % elements != 0 ? 8 : 8 * std::gcd(bytes / elements, 8);
}

absl::StatusOr<std::string> JsonHeader(const std::vector<const Export*>& tensors,
                                       const Metadata& metadata) {
  std::string json = "{";
  const auto comma = [&] { return json.back() == '{' ? "" : ","; };
  if (!metadata.empty()) {
    json += Cat(JsonString(kMetadataKey), ":{");
    for (const auto& [key, value] : metadata) {
      json += Cat(comma(), JsonString(key), ":", JsonString(value));
    }
    json += "}";
  }
  int64_t offset = 0;
  for (const Export* tensor : tensors) {
    TFMT_ASSIGN_OR_RETURN(const std::string dtype, SafetensorsDType(*tensor));
    const DimSpan shape =
        tensor->unknown != nullptr ? DimSpan(tensor->unknown->shape) : tensor->layout.shape();
    const int64_t end = offset + tensor->layout.size_bytes();
    json += Cat(comma(), JsonString(tensor->name), R"(:{"dtype":)", JsonString(dtype),
                R"(,"shape":)", shape, R"(,"data_offsets":[)", offset, ",", end, "]}");
    offset = end;
  }
  json += "}";
  json.resize(RoundUp(std::ssize(json), kLengthBytes), ' ');
  TFMT_RETURN_IF_ERROR(CheckLimit(json.size(), kMaxJsonBytes, "bytes of safetensors header"));
  return json;
}

// There may be no gaps, so putting wide elements first is what aligns every payload.
std::vector<const Export*> InFileOrder(const std::vector<Export>& tensors) {
  std::vector<const Export*> order;
  for (const Export& tensor : tensors) order.push_back(&tensor);
  std::stable_sort(order.begin(), order.end(), [](const Export* a, const Export* b) {
    return AlignmentBits(*a) > AlignmentBits(*b);
  });
  return order;
}

}  // namespace

absl::StatusOr<std::string> SafetensorsDType(const Export& tensor) {
  if (tensor.name == kMetadataKey) {
    return Invalid("safetensors keeps the name ", Quoted(tensor.name), " for itself");
  }
  if (const UnknownArray* unknown = tensor.unknown.get()) {
    if (unknown->origin == FileType::kSafetensors) return unknown->dtype;
    if (unknown->dtype == "<c8" && !unknown->column_major) return "C64";
    return LacksDType("safetensors", tensor);
  }
  const Layout& layout = tensor.layout;
  for (const auto& [dtype, name] : kSafetensorsTypes) {
    if (dtype != layout.dtype()) continue;
    if (layout.element_count() * BitWidth(dtype) % 8 == 0) return std::string(name);
    return LacksDType("for an odd number of elements, safetensors", tensor);
  }
  return LacksDType("safetensors", tensor);
}

bool LooksLikeSafetensors(std::string_view start) {
  if (start.size() <= kLengthBytes) return false;
  const std::string_view json = Trim(start.substr(kLengthBytes));
  // A real length has an upper half of zeros. Without that, it takes more than a brace to be sure.
  const bool short_length = start.substr(4, 4) == std::string_view("\0\0\0\0", 4);
  return short_length
             ? json.starts_with('{')
             : start.substr(kLengthBytes).starts_with("{\"") && !Trim(start).starts_with('{');
}

absl::StatusOr<Catalog> ReadSafetensorsCatalog(const std::shared_ptr<const Source>& file) {
  TFMT_ASSIGN_OR_RETURN(const Storage head, file->Read(0, kLengthBytes));
  int64_t length = 0;
  std::memcpy(&length, head.data, kLengthBytes);
  TFMT_RETURN_IF_ERROR(CheckLimit(length, kMaxJsonBytes, "bytes of safetensors header"));
  if (length > file->size() - kLengthBytes) return Damaged("the file is cut off inside its header");
  TFMT_ASSIGN_OR_RETURN(const Storage header, file->Read(kLengthBytes, length));
  const std::string_view json = TextOf(header);
  TFMT_RETURN_IF_ERROR(CheckJsonLimits(json));
  simdjson::dom::parser parser;
  simdjson::dom::object root;
  if (const auto error = parser.parse(json.data(), length).get(root); error != simdjson::SUCCESS) {
    if (error == simdjson::MEMALLOC)
      return absl::ResourceExhaustedError("out of memory for the header");
    return Damaged("the header is not valid JSON: ",
                   DescribeJsonError(json, simdjson::error_message(error)));
  }
  LayoutCache layouts;
  Catalog catalog;
  catalog.type = FileType::kSafetensors;
  catalog.sources = {file};
  std::vector<JsonTensor> tensors;
  for (const auto [name, value] : root) {
    if (name == kMetadataKey) {
      TFMT_RETURN_IF_ERROR(ReadJsonMetadata(value, catalog.metadata));
      continue;
    }
    absl::StatusOr<JsonTensor> tensor = ReadJsonTensor(name, value, layouts);
    if (!tensor.ok()) return Within(Cat("tensor ", Quoted(name)), tensor.status());
    tensors.push_back(*std::move(tensor));
  }
  const int64_t start = kLengthBytes + length;
  TFMT_RETURN_IF_ERROR(AddPayloads(std::move(tensors), start, file->size() - start, catalog));
  return catalog;
}

absl::StatusOr<SafetensorsPlaces> PlaceSafetensors(const std::vector<Export>& tensors,
                                                   const Metadata& metadata) {
  const std::vector<const Export*> order = InFileOrder(tensors);
  TFMT_ASSIGN_OR_RETURN(const std::string json, JsonHeader(order, metadata));
  SafetensorsPlaces places = {std::vector<int64_t>(tensors.size()),
                              kLengthBytes + std::ssize(json)};
  for (const Export* tensor : order) {
    places.offsets[tensor - tensors.data()] = places.size;
    places.size += tensor->layout.size_bytes();
  }
  return places;
}

absl::Status WriteSafetensorsHeader(TemporaryFile& file, const std::vector<Export>& tensors,
                                    const Metadata& metadata) {
  TFMT_ASSIGN_OR_RETURN(const std::string json, JsonHeader(InFileOrder(tensors), metadata));
  const int64_t length = std::ssize(json);
  TFMT_RETURN_IF_ERROR(file.WriteAt(0, &length, kLengthBytes));
  return file.WriteAt(kLengthBytes, json.data(), length);
}

absl::Status PlanSafetensors(PlannedSave& save) {
  Metadata metadata = AsText(save.target.metadata);
  TFMT_ASSIGN_OR_RETURN(const SafetensorsPlaces places, PlaceSafetensors(save.tensors, metadata));
  save.blueprint.AddVolume(places.size);
  for (size_t i = 0; i < save.tensors.size(); ++i)
    AddArrayJobs(save.tensors[i], {places.offsets[i]}, save.blueprint);
  save.FinishAsOneFile([&save, metadata = std::move(metadata)](TemporaryFile& file, const Draft&) {
    return WriteSafetensorsHeader(file, save.tensors, metadata);
  });
  return absl::OkStatus();
}

}  // namespace tfmt
