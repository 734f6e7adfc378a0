#include "io/foreign/npy.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "io/file_limits.h"
#include "io/foreign/export_jobs.h"

namespace tfmt {
namespace {

struct NpyType {
  DType dtype;
  std::string_view code;       // The spelling that NumPy writes, without the byte order.
  std::string_view spellings;  // The others that it reads, with spaces around each.
};

constexpr auto kNpyTypes = std::to_array<NpyType>({
    {DType::kBool, "b1", " ? bool bool_ bool8 "},
    {DType::kU8, "u1", " B uint8 ubyte "},
    {DType::kS8, "i1", " b int8 byte "},
    {DType::kU16, "u2", " H uint16 ushort "},
    {DType::kS16, "i2", " h int16 short "},
    {DType::kU32, "u4", " I uint32 uintc "},
    {DType::kS32, "i4", " i int32 intc "},
    {DType::kU64, "u8", " L Q N P uint64 uint ulong ulonglong uintp "},
    {DType::kS64, "i8", " l q n p int64 int int_ long longlong intp "},
    {DType::kF16, "f2", " e float16 half "},
    {DType::kF32, "f4", " f float32 single "},
    {DType::kF64, "f8", " d float64 double float float_ "},
});

// The names that the ml_dtypes package adds to NumPy. NumPy reads them, but never writes them.
constexpr std::string_view kMlDTypeNames[] = {"bfloat16",
                                              "float8_e4m3fn",
                                              "float8_e5m2",
                                              "float8_e4m3fnuz",
                                              "float8_e5m2fnuz",
                                              "float8_e8m0fnu",
                                              "float4_e2m1fn",
                                              "int4",
                                              "uint4"};

std::string_view WithoutByteOrder(std::string_view descr) {
  return descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
}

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

  // The text of a list, which gives the fields of a structured array.
  absl::StatusOr<std::string_view> List() {
    int depth = 0;
    char quote = '\0';
    for (size_t i = 0; i < rest_.size(); ++i) {
      const char c = rest_[i];
      if (quote != '\0') {
        i += c == '\\' ? 1 : 0;
        quote = c == quote ? '\0' : quote;
      } else if (c == '\'' || c == '"') {
        quote = c;
      } else if ((depth += c == '[' ? 1 : c == ']' ? -1 : 0) == 0) {
        return std::exchange(rest_, rest_.substr(i + 1)).substr(0, i + 1);
      }
    }
    return Unexpected();
  }

  absl::Status Value(std::string_view key) {
    if (key == "descr") {
      TFMT_ASSIGN_OR_RETURN(descr, Take("") && rest_.starts_with('[') ? List() : String());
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

std::optional<DType> NpyDType(std::string_view descr) {
  const std::string_view code = WithoutByteOrder(descr);
  for (const NpyType& type : kNpyTypes) {
    const bool listed = type.spellings.find(Cat(" ", code, " ")) != std::string_view::npos;
    if (code == type.code || (listed && code.find(' ') == std::string_view::npos))
      return type.dtype;
  }
  for (const std::string_view name : kMlDTypeNames) {
    if (code == name) return *ParseDType(name);
  }
  return std::nullopt;
}

// The dtype as a Python literal.
absl::StatusOr<std::string> NpyDescr(const Export& tensor) {
  if (const UnknownArray* unknown = tensor.unknown.get()) {
    const std::string& dtype = unknown->dtype;
    if (unknown->origin == FileType::kGguf) return LacksDType("NumPy", tensor);
    if (unknown->origin != FileType::kSafetensors)
      return dtype.starts_with('[') ? dtype : Cat("'", dtype, "'");
    if (dtype == "C64") return "'<c8'";
    return LacksDType("NumPy", tensor);
  }
  for (const NpyType& type : kNpyTypes) {
    if (type.dtype == tensor.layout.dtype())
      return Cat(BitWidth(type.dtype) == 8 ? "'|" : "'<", type.code, "'");
  }
  return LacksDType("NumPy", tensor);
}

absl::StatusOr<Layout> NpyLayout(const DictParser& dict, DType dtype) {
  if (!*dict.fortran_order) return Layout::Create(dtype, *dict.shape);
  std::vector<int> order(dict.shape->size());
  std::iota(order.rbegin(), order.rend(), 0);
  TFMT_ASSIGN_OR_RETURN(const IndexMap map, IndexMap::Dense(*dict.shape, order));
  return Layout::Create(dtype, *dict.shape, {}, map.Strides());
}

}  // namespace

absl::Status RefuseUnknownNpy(const UnknownArray& array) {
  const std::string_view code = WithoutByteOrder(array.dtype);
  const auto starts = [&](std::string_view letters) { return code.find_first_of(letters) == 0; };
  const std::string_view what =
      starts("[")     ? "a structured array; save its fields apart"
      : starts("Oo")  ? "an object array, whose pickled contents are never loaded"
      : starts("cFD") ? "an array of complex numbers, which tfmt lacks"
      : starts("US")  ? "an array of strings"
      : starts("V")   ? "an array of raw bytes, as NumPy saves bfloat16 and float8; use safetensors"
                      : "an array of a type that tfmt lacks";
  return absl::UnimplementedError(Cat("this is ", what, " (dtype ", Quoted(array.dtype), ")"));
}

int64_t NpyHeader::StoredBytes() const {
  return BitWidth(layout->dtype()) < 8 ? layout->element_count() : layout->size_bytes();
}

void NpyHeader::Decode(Storage& bytes) const {
  if (BitWidth(layout->dtype()) < 8) {
    for (int64_t at = 0; at < bytes.size_bytes; ++at) {
      const std::byte value = bytes.data[at] & std::byte{15};
      bytes.data[at / 2] = at % 2 == 0 ? value : bytes.data[at / 2] | value << 4;
    }
    bytes.size_bytes = layout->size_bytes();
  }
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
  if (!start.starts_with(kNpyMagic)) return Invalid("this is not an npy file");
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
  const std::optional<DType> dtype = NpyDType(*dict.descr);
  if (!dtype) {
    TFMT_ASSIGN_OR_RETURN(Layout bytes, Layout::Create(DType::kU8, {file_size - used}));
    return NpyHeader{
        std::make_shared<Layout>(std::move(bytes)), used, false,
        UnknownArray{FileType::kNpy, std::string(*dict.descr), *dict.shape, *dict.fortran_order}};
  }
  TFMT_ASSIGN_OR_RETURN(Layout layout, NpyLayout(dict, *dtype));
  const bool big_endian = dict.descr->starts_with('>') && BitWidth(layout.dtype()) > 8;
  NpyHeader header = {std::make_shared<Layout>(std::move(layout)), used, big_endian};
  const absl::Status status = CheckFileSize(file_size, used + header.StoredBytes());
  if (status.ok()) return header;
  if (file_size < used + header.StoredBytes()) return status;
  return Damaged(std::string(status.message()), "; if it holds several arrays, save them as npz");
}

absl::StatusOr<std::string> EncodeNpyHeader(const Export& tensor) {
  TFMT_ASSIGN_OR_RETURN(const std::string descr, NpyDescr(tensor));
  const UnknownArray* unknown = tensor.unknown.get();
  const DimSpan shape = unknown != nullptr ? DimSpan(unknown->shape) : tensor.layout.shape();
  std::string dict =
      Cat("{'descr': ", descr,
          ", 'fortran_order': ", unknown != nullptr && unknown->column_major ? "True" : "False",
          ", 'shape': (", absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  // Version 3 has UTF-8, and a length of 4 bytes.
  const bool plain =
      dict.size() < 60'000 && std::all_of(dict.begin(), dict.end(), absl::ascii_isascii);
  const int64_t length_bytes = plain ? 2 : 4;
  const int64_t prefix = std::ssize(kNpyMagic) + 2 + length_bytes;
  dict.resize(RoundUp(prefix + std::ssize(dict) + 1, 64) - prefix, ' ');
  dict.back() = '\n';
  const size_t length = dict.size();
  return Cat(kNpyMagic, plain ? '\1' : '\3', '\0',
             std::string_view(reinterpret_cast<const char*>(&length), length_bytes), dict);
}

absl::StatusOr<Catalog> ReadNpyCatalog(const std::shared_ptr<const Source>& file,
                                       std::string name) {
  int64_t at = 0;
  const auto read = [&](int64_t bytes) -> absl::StatusOr<std::string> {
    TFMT_ASSIGN_OR_RETURN(const Storage part, file->Read(std::exchange(at, at + bytes), bytes));
    return std::string(TextOf(part));
  };
  TFMT_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(file->size(), read));
  if (header.unknown) return RefuseUnknownNpy(*header.unknown);
  Catalog::Payload payload = {header.size, header.layout->size_bytes()};
  if (header.NeedsDecoding()) {
    payload.decode = [file, header]() -> absl::StatusOr<Storage> {
      TFMT_ASSIGN_OR_RETURN(const Storage stored, file->Read(header.size, header.StoredBytes()));
      TFMT_ASSIGN_OR_RETURN(Storage array, Storage::Allocate(stored.size_bytes));
      std::copy_n(stored.data, stored.size_bytes, array.data);
      header.Decode(array);
      return array;
    };
  }
  Catalog catalog;
  catalog.type = FileType::kNpy;
  catalog.sources = {file};
  catalog.Add(std::move(name), header.layout, std::move(payload));
  return catalog;
}

absl::Status PlanNpy(PlannedSave& save) {
  const Export& tensor = save.tensors[0];
  TFMT_ASSIGN_OR_RETURN(const std::string header, EncodeNpyHeader(tensor));
  save.blueprint.AddVolume(std::ssize(header) + tensor.layout.size_bytes());
  AddArrayJobs(tensor, {std::ssize(header)}, save.blueprint);
  save.FinishAsOneFile([header](TemporaryFile& file, const Draft&) {
    return file.WriteAt(0, header.data(), std::ssize(header));
  });
  return absl::OkStatus();
}

}  // namespace tfmt
