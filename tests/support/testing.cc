#include "support/testing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>

namespace tfmt {

void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

testing::AssertionResult Fails(const absl::Status& status, std::string_view part) {
  if (!status.ok() && std::string(status.message()).find(part) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "expected an error with '" << part << "', got " << status;
}

Format F(std::string_view format) { return Must(ParseFormat(format)); }

Layout L(DType dtype, DimSpan shape, std::string_view format) {
  return Must(Layout::Create(dtype, shape, F(format)));
}

Tensor Make(const Layout& layout, const Numbers& values) {
  if (std::ssize(values) != layout.element_count()) throw std::runtime_error("wrong value count");
  Tensor tensor = Must(Tensor::Zeros(layout));
  auto value = values.begin();
  reference::ForEachElement({tensor.layout()}, [&](const int64_t* at) {
    reference::StoreBits(tensor, at[0], reference::Encode(layout.dtype(), *value++));
  });
  return tensor;
}

Tensor Iota(const Layout& layout, double first) {
  Numbers values(layout.element_count());
  std::iota(values.begin(), values.end(), first);
  return Make(layout, values);
}

Tensor Filled(const Layout& layout, uint8_t byte) {
  Tensor tensor = Must(Tensor::Empty(layout));
  std::memset(tensor.storage().data, byte, tensor.storage().size_bytes);
  return tensor;
}

Tensor Clone(const Tensor& tensor) {
  const Storage copy = Must(Storage::Allocate(tensor.storage().size_bytes));
  std::copy_n(tensor.storage().data, copy.size_bytes, copy.data);
  return Must(tensor.Rebind(copy));
}

std::vector<uint64_t> BitsOf(const Tensor& tensor) {
  std::vector<uint64_t> bits;
  reference::ForEachElement({tensor.layout()}, [&](const int64_t* at) {
    bits.push_back(reference::LoadBits(tensor, at[0]));
  });
  return bits;
}

std::vector<Real> RealsOf(const Tensor& tensor) {
  std::vector<Real> values;
  for (const uint64_t bits : BitsOf(tensor)) {
    values.push_back(reference::Decode(tensor.dtype(), bits));
  }
  return values;
}

Numbers ValuesOf(const Tensor& tensor) {
  const std::vector<Real> values = RealsOf(tensor);
  return {values.begin(), values.end()};
}

Numbers SlotsOf(const Tensor& tensor) {
  const int64_t slots = tensor.storage().size_bytes * 8 / BitWidth(tensor.dtype());
  return ValuesOf(Must(Tensor::Wrap(L(tensor.dtype(), {slots}), tensor.storage())));
}

Bytes BytesOf(const Storage& storage) {
  const auto* data = reinterpret_cast<const uint8_t*>(storage.data);
  return {data, data + storage.size_bytes};
}

testing::AssertionResult SameBuffer(const Tensor& actual, const Tensor& expected) {
  if (reference::SameUpToNan(actual, expected)) return testing::AssertionSuccess();
  const Numbers ours = SlotsOf(actual);
  const Numbers theirs = SlotsOf(expected);
  for (int64_t i = 0; i < std::min(std::ssize(ours), std::ssize(theirs)); ++i) {
    if (std::isnan(ours[i]) && std::isnan(theirs[i])) continue;
    if (reference::LoadBits(actual, i) == reference::LoadBits(expected, i)) continue;
    return testing::AssertionFailure()
           << "slot " << i << " is " << ours[i] << ", not " << theirs[i];
  }
  return testing::AssertionFailure() << "the buffers differ in size or dtype";
}

Folder::Folder() : path_(testing::TempDir() + "tfmt-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::string> Folder::List() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    names.push_back(entry.path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string ReadFile(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void WriteFile(const std::string& path, std::string_view bytes) {
  // A new file, so that a mapping of the old one stays whole.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

void PrintTo(const Layout& layout, std::ostream* out) { *out << layout.ToString(); }
void PrintTo(Format format, std::ostream* out) { *out << format.name(); }

}  // namespace tfmt
