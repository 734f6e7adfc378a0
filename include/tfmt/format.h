// Formats, and the registry that names them. Everything here is safe to use from many threads.

#ifndef TFMT_FORMAT_H_
#define TFMT_FORMAT_H_

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/dtype.h"
#include "tfmt/index_map.h"

namespace tfmt {
class EncodedFormat;  // Internal.
struct Encoding;      // Internal.
}  // namespace tfmt

#pragma GCC visibility push(default)
namespace tfmt {

class Layout;
class TensorFormat;

using FormatParams = std::map<std::string, std::string>;
using OffsetFunction = std::function<int64_t(int64_t)>;

// The memory that a layout covers, relative to its first element. The high ends are exclusive, and
// all four are 0 for an empty tensor.
struct Span {
  int64_t low_elem = 0;
  int64_t high_elem = 0;
  int64_t low_byte = 0;
  int64_t high_byte = 0;
  friend bool operator==(const Span&, const Span&) = default;
};

// A pointer-sized handle to an immutable format that lives as long as the program. Equal formats
// have equal handles, however they were spelt.
class Format {
 public:
  // `strided`: any rank and any strides, row-major when contiguous.
  Format();
  // `mapped`: the format of a view that no other format describes. No new tensor can be made in it.
  static Format Mapped();

  // The text that ParseFormat turns back into this handle.
  const std::string& name() const;
  // Whether it keeps quantized blocks. See tfmt/encoding.h.
  bool is_encoded() const;
  const TensorFormat* operator->() const { return format_; }

  // The format as a T, or null if it is of another kind or was compiled with -fno-rtti.
  template <typename T>
  const T* As() const {
    const bool castable = std::is_same_v<const T, const TensorFormat> || HasTypeInfo();
    return castable ? dynamic_cast<const T*>(format_) : nullptr;
  }

  friend bool operator==(Format, Format) = default;

 private:
  friend class TensorFormat;
  friend Format InternFormat(std::unique_ptr<TensorFormat> format, std::string identity);
  explicit Format(const TensorFormat* format) : format_(format) {}
  bool HasTypeInfo() const;

  const TensorFormat* format_;
};

// The interface of a kind of format. A new kind defines kind(), params() and Lower(), whose result
// is called its lowering. The other functions follow from that. Override them where the format has
// rules of its own.
class TensorFormat {
 public:
  TensorFormat() = default;
  TensorFormat(const TensorFormat&) = delete;
  TensorFormat& operator=(const TensorFormat&) = delete;
  virtual ~TensorFormat() = default;

  // Together these identify the format, in the registry and in files.
  virtual std::string kind() const = 0;
  virtual FormatParams params() const { return {}; }

  // The contiguous arrangement of `shape`, whose rank and extents are already checked.
  virtual absl::StatusOr<IndexMap> Lower(DType dtype, DimSpan shape) const = 0;

  // For what digits and XOR terms cannot express: a function that takes each offset of the lowering
  // to where the element really is. It must permute the offsets from 0 to the end of the span, and
  // is called from many threads, up to once per element. The lowering must have no XOR terms. Files
  // in such a format need its plug-in.
  virtual OffsetFunction MakeOffsetFunction(DType dtype, DimSpan shape) const;

  // The only rank that the format takes, if there is just one.
  virtual std::optional<int> rank() const { return std::nullopt; }

  // The name to print. By default "kind(key=value,...)".
  virtual std::string Spelling() const;

  // Refuses a lowering whose outer strides, chosen by the user, break the format's rules.
  virtual absl::Status CheckStrides(DType dtype, const IndexMap& map) const;

  // Whether `map` has the contiguous strides, ignoring digits that never step.
  virtual bool IsContiguous(DType dtype, const IndexMap& map) const;

  // Returns where the span ends, in elements. `touched_end` is where the elements and their padding
  // end, and a format may claim more than that.
  virtual int64_t SpanEnd(DType dtype, const IndexMap& map, int64_t touched_end) const;

  // See Layout::Collapse.
  virtual Layout Collapse(const Layout& layout) const;

  // Returns the format to try for `view`, which is a slice or another view of a layout in this
  // format. By default it returns this format.
  virtual Format FormatOfView(const IndexMap& view) const;

 protected:
  Format handle() const { return Format(this); }

 private:
  friend class Format;
  friend Format InternFormat(std::unique_ptr<TensorFormat> format, std::string identity);
  friend class EncodedFormat;
  friend const Encoding* EncodingOf(const TensorFormat& format);

  std::string name_;
  const Encoding* encoding_ = nullptr;
};

struct FormatKind {
  std::string name;  // Lower-case letters, digits and '_', starting with a letter.
  std::string summary;
  std::vector<std::string> examples;  // Names that parse. Tests draw their formats from these.
  std::function<absl::StatusOr<std::unique_ptr<TensorFormat>>(const FormatParams&)> factory;
};

// Adds a kind, so that "name(key=value,...)" parses. A name can be registered once.
absl::Status RegisterFormatKind(FormatKind kind);

// For a kind's factory: refuses a parameter that is not among `known`. The message starts with
// `kind`.
absl::Status CheckParamNames(std::string_view kind, const FormatParams& params,
                             std::initializer_list<std::string> known);

// For a kind's factory: returns the parameter `key`, which must be a whole number from `low` to
// `high`.
absl::StatusOr<int64_t> IntegerParam(std::string_view kind, const FormatParams& params,
                                     const std::string& key, int64_t low, int64_t high);

// The registered kinds, the built-in ones first.
std::vector<FormatKind> FormatKinds();

absl::StatusOr<Format> MakeFormat(std::string_view kind, const FormatParams& params);

// Parses any spelling in docs/formats.md. The error suggests a near name.
//
//   absl::StatusOr<Format> format = ParseFormat("nChw16c");
absl::StatusOr<Format> ParseFormat(std::string_view text);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_FORMAT_H_
