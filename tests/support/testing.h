// Short ways to make tensors and to check results.

#ifndef TFMT_TESTS_SUPPORT_TESTING_H_
#define TFMT_TESTS_SUPPORT_TESTING_H_

#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.h"
#include "reference/reference.h"
#include "tfmt/tfmt.h"

namespace tfmt {

using enum DType;
using reference::Real;
using Numbers = std::vector<double>;
using Bytes = std::vector<uint8_t>;

// An error ends the test, with its message.
void Must(const absl::Status& status);
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// Whether it is an error whose message holds `part`.
testing::AssertionResult Fails(const absl::Status& status, std::string_view part);
template <typename T>
testing::AssertionResult Fails(const absl::StatusOr<T>& result, std::string_view part) {
  return Fails(result.status(), part);
}

Format F(std::string_view format);
Layout L(DType dtype, DimSpan shape, std::string_view format = "strided");

// A tensor with `values` in logical order, made without the engine.
Tensor Make(const Layout& layout, const Numbers& values);
// first, first + 1, ... in logical order.
Tensor Iota(const Layout& layout, double first = 0);
// One whose bytes are all `byte`, padding too.
Tensor Filled(const Layout& layout, uint8_t byte);
// A tensor over a copy of the whole buffer.
Tensor Clone(const Tensor& tensor);

// The stored numbers in logical order, read without the engine.
std::vector<uint64_t> BitsOf(const Tensor& tensor);
std::vector<Real> RealsOf(const Tensor& tensor);
Numbers ValuesOf(const Tensor& tensor);
// Every slot of the buffer, in memory order.
Numbers SlotsOf(const Tensor& tensor);
Bytes BytesOf(const Storage& storage);
inline Bytes BytesOf(const Tensor& tensor) { return BytesOf(tensor.storage()); }

// Whether the two buffers are equal, up to which NaN an element is.
testing::AssertionResult SameBuffer(const Tensor& actual, const Tensor& expected);

// A folder that is removed with all that is in it.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string operator/(std::string_view name) const { return Cat(path_, "/", name); }
  std::vector<std::string> List() const;

 private:
  std::string path_;
};

std::string ReadFile(const std::string& path);
void WriteFile(const std::string& path, std::string_view bytes);

void PrintTo(const Layout& layout, std::ostream* out);
void PrintTo(Format format, std::ostream* out);

}  // namespace tfmt

#endif  // TFMT_TESTS_SUPPORT_TESTING_H_
