// Whole numbers that a kernel computes, in a form that the generator can reason about.

#ifndef TFMT_OPENCL_INDEX_CODE_H_
#define TFMT_OPENCL_INDEX_CODE_H_

#include <map>
#include <string>

#include "opencl/kernel_body.h"
#include "tfmt/index_map.h"

namespace tfmt::opencl {

// A constant plus multiples of a kernel's variables, each of which is from 0 to a known limit.
struct Index {
  struct Term {
    int64_t factor;
    int64_t most;
  };

  Index(int64_t value = 0) : constant(value) {}  // NOLINT(google-explicit-constructor)
  static Index Variable(const std::string& name, int64_t most);

  int64_t Lowest() const;
  int64_t Highest() const;
  bool IsMultipleOf(int64_t n) const;
  // An expression of the unsigned type `Index`. Negative terms wrap around to the right sum.
  std::string Text() const;

  int64_t constant;
  std::map<std::string, Term> terms;
};

Index operator+(Index a, const Index& b);
Index operator*(Index a, int64_t factor);

// An index along each axis.
using Position = std::vector<Index>;

// The name of a variable that holds `index`, or a literal.
std::string NameOf(KernelBody& body, const Index& index);

struct Division {
  Index quotient;
  Index remainder;
};

// `x` is never negative when the kernel runs. The kernel divides only what the generator cannot: in
// (8a + 3) / 32 it divides a by 4, and the remainder is known to be 8 * (a % 4) + 3. So the lanes
// of a work-item share their divisions, and their addresses still differ by constants.
Division Divide(KernelBody& body, const Index& x, int64_t divisor);

// The condition that `position` is below `limits` along every axis. It is kAlways or kNever if the
// generator can tell.
inline constexpr std::string_view kAlways = "1";
inline constexpr std::string_view kNever = "0";
std::string IsBelow(KernelBody& body, const Position& position, DimSpan limits);

// The offset in `map` of `position`, which is below `counts`. The map has no offset function.
Index OffsetAt(KernelBody& body, const IndexMap& map, DimSpan counts, const Position& position);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_INDEX_CODE_H_
