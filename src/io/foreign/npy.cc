#include "io/foreign/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "core/arithmetic.h"
#include "io/file_limits.h"

namespace tfmt {
namespace {

constexpr auto kNpyTypes = std::to_array<std::pair<DType, std::string_view>>({
    {DType::kBool, "b1"},
    {DType::kU8, "u1"},
    {DType::kS8, "i1"},
    {DType::kU16, "u2"},
    {DType::kS16, "i2"},
    {DType::kU32, "u4"},
    {DType::kS32, "i4"},
    {DType::kU64, "u8"},
    {DType::kS64, "i8"},
    {DType::kF16, "f2"},
    {DType::kF32, "f4"},
    {DType::kF64, "f8"},
});

// The header is a Python dict, in the few forms that NumPy and other writers give it.
class DictParser {
 public:
  explicit DictParser(std::string_view text) : rest_(text) {}

  absl::Status Parse() {
    if (!Take("{")) return Unexpected();
    while (!Take("}")) {
      TFMT_ASSIGN_OR_RETURN(const std::string_view key, String());
      if (!Take(":")) return Unexpected();
      TFMT_RETURN_IF_ERROR(Value(key));
      if (!Take(",") && !rest_.starts_with('}')) return Unexpected();
    }
    if (!Trim(rest_).empty()) return Unexpected();
    if (descr && fortran_order && shape) return absl::OkStatus();
    return Damaged("the header lacks one of 'descr', 'fortran_order' and 'shape'");
  }

  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> shape;

 private:
  bool Take(std::string_view token) {
    while (!rest_.empty() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  absl::Status Unexpected() const {
    return Damaged("the header is damaged at ", Quoted(rest_.substr(0, 20)));
  }

  absl::StatusOr<std::string_view> String() {
    Take("u");  // Python 2 marks text so.
    const char quote = Take("'") ? '\'' : Take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) return Unexpected();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  absl::Status Value(std::string_view key) {
    if (key == "descr") {
      if (Take("["))
        return absl::UnimplementedError("this is a structured array; save its fields apart");
      TFMT_ASSIGN_OR_RETURN(descr, String());
    } else if (key == "fortran_order") {
      fortran_order = Take("True");
      if (!*fortran_order && !Take("False")) return Unexpected();
    } else if (key == "shape" && Take("(")) {
      for (shape.emplace(); !Take(")");) {
        const size_t length = std::min(rest_.find_first_not_of("0123456789"), rest_.size());
        const std::optional<int64_t> extent = ParseInteger(rest_.substr(0, length));
        if (!extent) return Unexpected();
        shape->push_back(*extent);
        rest_.remove_prefix(length);
        Take("L");  // And long integers so.
        if (!Take(",") && !rest_.starts_with(')')) return Unexpected();
      }
    } else {
      return Unexpected();
    }
    return absl::OkStatus();
  }

  std::string_view rest_;
};

absl::StatusOr<DType> NpyDType(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [dtype, name] : kNpyTypes) {
    if (code == name) return dtype;
  }
  const auto refuse = [&](std::string_view what) {
    return absl::UnimplementedError(Cat("this is ", what, " (dtype ", Quoted(descr), ")"));
  };
  if (code.starts_with('O'))
    return refuse("an object array, whose pickled contents are never loaded");
  if (code.starts_with('c')) return refuse("an array of complex numbers, which tfmt lacks");
  if (code.starts_with('U') || code.starts_with('S')) return refuse("an array of strings");
  if (code.starts_with('V')) {
    return refuse("an array of raw bytes, as NumPy saves bfloat16 and float8; use safetensors");
  }
  return refuse("an array of a type that tfmt lacks");
}

absl::StatusOr<Layout> NpyLayout(const DictParser& dict) {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, NpyDType(*dict.descr));
  if (!*dict.fortran_order) return Layout::Create(dtype, *dict.shape);
  std::vector<int> order(dict.shape->size());
  std::iota(order.rbegin(), order.rend(), 0);
  TFMT_ASSIGN_OR_RETURN(const IndexMap map, IndexMap::Dense(*dict.shape, order));
  return Layout::Create(dtype, *dict.shape, {}, map.Strides());
}

}  // namespace

void NpyHeader::SwapIfNeeded(const Storage& bytes) const {
  const int64_t width = BitWidth(layout->dtype()) / 8;
  for (int64_t at = 0; big_endian && at < bytes.size_bytes; at += width) {
    std::reverse(bytes.data + at, bytes.data + at + width);
  }
}

absl::StatusOr<NpyHeader> ReadNpyHeader(
    int64_t file_size, absl::FunctionRef<absl::StatusOr<std::string>(int64_t)> read) {
  int64_t used = 0;
  const auto next = [&](int64_t bytes) -> absl::StatusOr<std::string> {
    if ((used += bytes) > file_size) return Damaged("the file is cut off inside its header");
    return read(bytes);
  };
  TFMT_ASSIGN_OR_RETURN(const std::string start, next(kNpyMagic.size() + 2));
  if (!start.starts_with(kNpyMagic)) return Invalid("this is no npy file");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    return absl::UnimplementedError(Cat("this is npy version ", version, "; tfmt reads 1 to 3"));
  }
  TFMT_ASSIGN_OR_RETURN(const std::string length_bytes, next(version == 1 ? 2 : 4));
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  TFMT_RETURN_IF_ERROR(CheckLimit(length, kMaxNpyHeaderBytes, "bytes of npy header"));
  TFMT_ASSIGN_OR_RETURN(const std::string text, next(length));
  DictParser dict(text);
  TFMT_RETURN_IF_ERROR(dict.Parse());
  TFMT_ASSIGN_OR_RETURN(Layout layout, NpyLayout(dict));
  if (const absl::Status status = CheckFileSize(file_size, used + layout.size_bytes());
      !status.ok()) {
    if (file_size < used + layout.size_bytes()) return status;
    return Damaged(std::string(status.message()), "; if it holds several arrays, save them as npz");
  }
  const bool big_endian = dict.descr->starts_with('>') && BitWidth(layout.dtype()) > 8;
  return NpyHeader{std::make_shared<Layout>(std::move(layout)), used, big_endian};
}

absl::StatusOr<std::string> EncodeNpyHeader(const Export& tensor) {
  const Layout& layout = tensor.layout;
  const auto* known = std::find_if(kNpyTypes.begin(), kNpyTypes.end(),
                                   [&](const auto& pair) { return pair.first == layout.dtype(); });
  if (known == kNpyTypes.end()) return LacksDType("NumPy", tensor);
  std::string dict =
      Cat("{'descr': '", BitWidth(layout.dtype()) == 8 ? "|" : "<", known->second,
          "', 'fortran_order': False, 'shape': (", absl::StrJoin(layout.shape(), ", "),
          layout.rank() == 1 ? "," : "", "), }");
  constexpr int64_t kPrefixBytes = 10;
  dict.resize(RoundUp(kPrefixBytes + std::ssize(dict) + 1, 64) - kPrefixBytes, ' ');
  dict.back() = '\n';
  return Cat(kNpyMagic, '\1', '\0', static_cast<char>(dict.size()),
             static_cast<char>(dict.size() >> 8), dict);
}

absl::StatusOr<Catalog> ReadNpyCatalog(const std::shared_ptr<const Source>& file,
                                       std::string name) {
  int64_t at = 0;
  const auto read = [&](int64_t bytes) -> absl::StatusOr<std::string> {
    TFMT_ASSIGN_OR_RETURN(const Storage part, file->Read(std::exchange(at, at + bytes), bytes));
    return std::string(TextOf(part));
  };
  TFMT_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(file->size(), read));
  Catalog::Payload payload = {header.size, header.layout->size_bytes()};
  if (header.big_endian) {
    payload.decode = [file, header]() -> absl::StatusOr<Storage> {
      TFMT_ASSIGN_OR_RETURN(const Storage stored,
                            file->Read(header.size, header.layout->size_bytes()));
      TFMT_ASSIGN_OR_RETURN(Storage swapped, Storage::Allocate(stored.size_bytes));
      std::copy_n(stored.data, stored.size_bytes, swapped.data);
      header.SwapIfNeeded(swapped);
      return swapped;
    };
  }
  Catalog catalog;
  catalog.type = FileType::kNpy;
  catalog.sources = {file};
  catalog.Add(std::move(name), header.layout, std::move(payload));
  return catalog;
}

absl::Status WriteNpy(AtomicFile& file, const std::vector<Export>& tensors) {
  if (tensors.size() != 1) {
    return Invalid("an npy file holds one tensor, not ", tensors.size(),
                   "; write an .npz file, or choose one (--only NAME)");
  }
  TFMT_ASSIGN_OR_RETURN(const std::string header, EncodeNpyHeader(tensors[0]));
  TFMT_RETURN_IF_ERROR(file.Append(header.data(), std::ssize(header)));
  return tensors[0].AppendTo(file);
}

}  // namespace tfmt
