#include "graph/onnx/tensors.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/status.h"
#include "tfmt/archive.h"

namespace tfmt::graph {
namespace {

// The archive reader knows missing files, and those that people take for models.
absl::Status NameOtherFile(const std::string& path) {
  absl::Status status = Archive::Open(path).status();
  if (status.ok()) return Invalid(Quoted(path), " holds tensors, and is not an ONNX model");
  const std::string message(status.message());
  const auto says = [&](std::string_view text) { return message.find(text) != std::string::npos; };
  if (!says("this is not ") && !says("this is an ONNX model")) return status;
  return Invalid(Quoted(path), " is not an ONNX model, or is cut off");
}

// Little-endian, so a narrow element is the first bytes of its field's. A field has two 4-bit ones.
template <typename Field>
absl::StatusOr<Tensor> FromField(const Field& field, const Layout& layout) {
  const int bytes = std::max(BitWidth(layout.dtype()) / 8, 1);
  if (field.size() != layout.size_bytes() / bytes)
    return Invalid("it has ", field.size(), " elements for shape ", layout.shape());
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(layout));
  for (int i = 0; i < field.size(); ++i)
    std::memcpy(tensor.storage().data + int64_t{i} * bytes, field.data() + i, bytes);
  return tensor;
}

}  // namespace

absl::StatusOr<DType> DTypeOfOnnx(int64_t code) {
  using enum DType;
  constexpr std::pair<int, DType> kCodes[] = {
      {1, kF32},   {2, kU8},      {3, kS8},          {4, kU16},     {5, kS16},         {6, kS32},
      {7, kS64},   {9, kBool},    {10, kF16},        {11, kF64},    {12, kU32},        {13, kU64},
      {16, kBF16}, {17, kF8E4M3}, {18, kF8E4M3FNUZ}, {19, kF8E5M2}, {20, kF8E5M2FNUZ}, {21, kU4},
      {22, kS4},   {23, kF4E2M1}, {24, kF8E8M0}};
  for (const auto& [number, dtype] : kCodes) {
    if (number == code) return dtype;
  }
  return absl::UnimplementedError(Cat("tfmt has no dtype for ONNX's data type ", code));
}

absl::StatusOr<OnnxFile> OnnxFile::Read(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error || path.find('\0') != std::string::npos) return NameOtherFile(path);
  if (size > INT32_MAX)
    return absl::ResourceExhaustedError(
        Cat(Quoted(path), " is past ONNX's limit of 2 GiB; save it with external data"));
  OnnxFile file;
  file.model_ = std::make_shared<::onnx::ModelProto>();
  file.path_ = path;
  std::ifstream stream(path, std::ios::binary);
  if (!stream || !file.model_->ParseFromIstream(&stream) || !file.model_->has_graph())
    return NameOtherFile(path);
  return file;
}

absl::StatusOr<Tensor> OnnxFile::Load(const ::onnx::TensorProto& proto) const {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, DTypeOfOnnx(proto.data_type()));
  TFMT_ASSIGN_OR_RETURN(const Layout layout,
                        Layout::Create(dtype, Dims(proto.dims().begin(), proto.dims().end())));
  if (proto.data_location() == ::onnx::TensorProto::EXTERNAL) return LoadExternal(proto, layout);
  if (proto.has_raw_data()) {
    const std::string& raw = proto.raw_data();
    if (std::ssize(raw) != layout.size_bytes())
      return Invalid("it has ", raw.size(), " bytes for ", layout.ToString());
    Storage storage = Storage::BorrowReadOnly(raw.data(), std::ssize(raw));
    storage.owner = model_;
    return Tensor::Wrap(layout, storage);
  }
  if (dtype == DType::kF32) return FromField(proto.float_data(), layout);
  if (dtype == DType::kF64) return FromField(proto.double_data(), layout);
  if (dtype == DType::kS64) return FromField(proto.int64_data(), layout);
  if (dtype == DType::kU32 || dtype == DType::kU64) return FromField(proto.uint64_data(), layout);
  return FromField(proto.int32_data(), layout);
}

std::vector<std::string> OnnxFile::Files() const {
  std::set<std::string> names = loaded_;
  for (const ::onnx::TensorProto& tensor : model_->graph().initializer()) {
    for (const auto& entry : tensor.external_data()) {
      if (entry.key() == "location") names.insert(entry.value());
    }
  }
  std::error_code ignored;
  std::vector<std::string> files = {std::filesystem::absolute(path_, ignored)};
  for (const std::string& name : names)
    files.push_back(std::filesystem::absolute(path_.parent_path() / name, ignored));
  return files;
}

absl::StatusOr<std::string> OnnxFile::ExternalPath(const std::string& name) const {
  namespace fs = std::filesystem;
  const fs::path location = name;
  if (name.empty() || name.find('\0') != std::string::npos || location.is_absolute() ||
      std::count(location.begin(), location.end(), "..") > 0) {
    return Invalid("its data must lie in the model's folder, not at ", Quoted(name));
  }
  const fs::path path = path_.parent_path() / location;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) {
    return WithErrno(absl::NotFoundError(Cat("cannot read its external data ",
                                             Quoted(path.string()), ": ", error.message())),
                     error.value());
  }
  // In a download cache, the model and its data are both links into one other folder.
  for (const fs::path& folder : {fs::canonical(fs::absolute(path_, error).parent_path(), error),
                                 fs::canonical(path_, error).parent_path()}) {
    if (!folder.empty() &&
        std::mismatch(folder.begin(), folder.end(), real.begin(), real.end()).first ==
            folder.end()) {
      return path.string();
    }
  }
  return Invalid("its data must lie in the model's folder, and ", Quoted(name),
                 " is a link that leads out of it");
}

absl::StatusOr<Tensor> OnnxFile::LoadExternal(const ::onnx::TensorProto& proto,
                                              const Layout& layout) const {
  std::map<std::string, std::string> entries = {{"offset", "0"},
                                                {"length", Cat(layout.size_bytes())}};
  for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
  TFMT_ASSIGN_OR_RETURN(const std::string path, ExternalPath(entries["location"]));
  loaded_.insert(entries["location"]);
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error)
    return absl::NotFoundError(
        Cat("cannot read its external data ", Quoted(path), ": ", error.message()));
  const int64_t offset = ParseInteger(entries["offset"]).value_or(-1);
  if (offset < 0 || ParseInteger(entries["length"]) != layout.size_bytes())
    return Invalid("its external offset or length does not fit ", layout.ToString());
  if (offset > size - layout.size_bytes())
    return absl::DataLossError(Cat(Quoted(path), " is cut off: it has ", size, " bytes"));
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Empty(layout));
  std::ifstream stream(path, std::ios::binary);
  if (!stream.seekg(offset).read(static_cast<char*>(tensor.data()), layout.size_bytes()))
    return absl::DataLossError(Cat("cannot read ", Quoted(path)));
  return tensor;
}

}  // namespace tfmt::graph
