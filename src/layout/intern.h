// The table that gives equal formats one handle, and the two kinds that the core itself needs.

#ifndef TFMT_LAYOUT_INTERN_H_
#define TFMT_LAYOUT_INTERN_H_

#include <memory>

#include "tfmt/format.h"

namespace tfmt {

// The handle of the format with this one's kind and parameters, and with this `identity`.
Format InternFormat(std::unique_ptr<TensorFormat> format, std::string identity);
inline Format InternFormat(std::unique_ptr<TensorFormat> format) {
  return InternFormat(std::move(format), {});
}

// Formats are never freed, so those that files name may take only so much memory. While a Scope
// lives, each new format on its thread is charged, and is `mapped` once nothing is left.
struct InternAllowance {
  class Scope {
   public:
    explicit Scope(InternAllowance& allowance);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    InternAllowance* before_;
  };

  int64_t bytes_left;
};

std::unique_ptr<TensorFormat> NewStridedFormat();
std::unique_ptr<TensorFormat> NewMappedFormat();

// The row-major map of `shape`, with `blocks` innermost.
absl::StatusOr<IndexMap> RowMajorMap(DimSpan shape, absl::Span<const Block> blocks = {});

}  // namespace tfmt

#endif  // TFMT_LAYOUT_INTERN_H_
