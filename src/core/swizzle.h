// A format's offset function, bound to one dtype and shape.

#ifndef TFMT_CORE_SWIZZLE_H_
#define TFMT_CORE_SWIZZLE_H_

#include "tfmt/format.h"

namespace tfmt {

// Takes the place of the function of a plug-in that is not loaded.
struct MissingFunction {
  int64_t operator()(int64_t offset) const { return offset; }
  uint64_t fingerprint;
};

// Interned like formats, so equal ones have one address.
struct Swizzle {
  // The swizzle of `lowered`, a lowering by `format`; null if the format has none.
  static const Swizzle* Of(Format format, DType dtype, const IndexMap& lowered);

  // An error if the plug-in is missing.
  absl::Status CheckUsable() const;
  // Not 0, and almost surely different for another function.
  uint64_t Fingerprint() const;

  Format format;
  DType dtype;
  Dims shape;
  int64_t slots;  // The function permutes the offsets below this.
  OffsetFunction function;
};

}  // namespace tfmt

#endif  // TFMT_CORE_SWIZZLE_H_
