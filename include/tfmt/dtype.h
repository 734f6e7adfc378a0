// Element types. Everything here is safe to use from many threads.

#ifndef TFMT_DTYPE_H_
#define TFMT_DTYPE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tfmt/abseil.h"

#pragma GCC visibility push(default)
namespace tfmt {

// Archives store these numbers, so they never change.
enum class DType : uint8_t {
  kBool = 0,
  kU8 = 1,
  kS8 = 2,
  kU16 = 3,
  kS16 = 4,
  kU32 = 5,
  kS32 = 6,
  kU64 = 7,
  kS64 = 8,
  kF16 = 9,
  kBF16 = 10,
  kF32 = 11,
  kF64 = 12,
  kF8E4M3 = 13,  // The `fn` variant: no infinities, largest value 448.
  kF8E5M2 = 14,
  kU4 = 15,  // Two to a byte, low nibble first.
  kS4 = 16,
  kF8E4M3FNUZ = 17,  // No infinities and no -0, largest value 240.
  kF8E5M2FNUZ = 18,  // No infinities and no -0, largest value 57344.
  kF8E8M0 = 19,      // The powers of two from 2^-127 to 2^127, and NaN. It has no 0 and no sign.
  kF4E2M1 = 20,  // 0, 0.5, 1, 1.5, 2, 3, 4 and 6, with a sign. Packed as the 4-bit integers are.
};

absl::Span<const DType> AllDTypes();

// The short name: "f32", "u8", "bf16".
std::string_view DTypeName(DType dtype);

// Accepts the short names and NumPy's and PyTorch's long ones ("float32", "uint8").
absl::StatusOr<DType> ParseDType(std::string_view name);

int BitWidth(DType dtype);
bool IsFloat(DType dtype);
// True for floats and signed integers.
bool IsSigned(DType dtype);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_DTYPE_H_
