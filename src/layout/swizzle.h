// The last step of an index map, which moves the sum of the digits to where the element lies.
//
// It is usually data. With the XOR term {.bits = 2, .source = 2, .target = 0}, a 4 by 4 tile has
// its row in bits 2 and 3 of the sum, and that row is XORed into the column:
//
//   the sums   0  1  2  3     lie at   0  1  2  3
//              4  5  6  7              5  4  7  6
//              8  9 10 11             10 11  8  9
//             12 13 14 15             15 14 13 12
//
// A term leaves the bits that it reads as they are, so it undoes itself, and any list of terms is a
// permutation. For an order that terms cannot say, the step is a plug-in's offset function.

#ifndef TFMT_LAYOUT_SWIZZLE_H_
#define TFMT_LAYOUT_SWIZZLE_H_

#include <vector>

#include "tfmt/format.h"

namespace tfmt {

inline constexpr size_t kMaxXorTerms = 32;

// Takes the place of the function of a plug-in that is not loaded.
struct MissingFunction {
  int64_t operator()(int64_t offset) const { return offset; }
  uint64_t fingerprint;
};

// Interned like formats, so equal ones have one address.
struct Swizzle {
  // Checks `terms` and returns their swizzle, which is null if there are none. Swizzles are never
  // freed, so a new one is refused if the process already has `most_lists` lists of terms.
  static absl::StatusOr<const Swizzle*> OfTerms(absl::Span<const XorTerm> terms,
                                                size_t most_lists = SIZE_MAX);
  // The offset function of `lowered`, a lowering by `format` with elements; null if it has none.
  static const Swizzle* OfFunction(Format format, DType dtype, const IndexMap& lowered);

  // An error if the plug-in is missing.
  absl::Status CheckUsable() const;
  // Not 0, and almost surely different for another order of the offsets below `span`.
  uint64_t Fingerprint(int64_t span) const;

  std::vector<XorTerm> terms;  // Empty for an offset function.
  OffsetFunction function;     // Applies the terms, or is the plug-in's.
  // An offset stays within its aligned block of this many. An offset function has only one block.
  int64_t block;

  // What an offset function was made for.
  Format format = {};
  DType dtype = {};
  Dims shape = {};
};

inline bool HasOffsetFunction(const IndexMap& map) {
  return map.swizzle != nullptr && map.swizzle->terms.empty();
}

inline int64_t ApplyXorTerms(absl::Span<const XorTerm> terms, int64_t offset) {
  for (const auto [bits, source, target] : terms) {
    offset ^= (offset >> source & ((int64_t{1} << bits) - 1)) << target;
  }
  return offset;
}

// How many neighbouring offsets always move together under `terms`, which are not empty.
int64_t XorRunLength(absl::Span<const XorTerm> terms);
// After how many offsets the order that `terms` give repeats.
int64_t XorPeriod(absl::Span<const XorTerm> terms);

}  // namespace tfmt

#endif  // TFMT_LAYOUT_SWIZZLE_H_
