// From a dtype to the C++ type that holds it.

#ifndef TFMT_CPU_KERNELS_NATIVE_TYPE_H_
#define TFMT_CPU_KERNELS_NATIVE_TYPE_H_

#include <cstdint>

#include "tfmt/dtype.h"

namespace tfmt {

// Returns `pick(T{})` for the type T of `dtype`, or null if C++ has none.
template <typename Pick>
auto ForNativeType(DType dtype, Pick pick) -> decltype(pick(float{})) {
  if (dtype == DType::kF32) return pick(float{});
  if (dtype == DType::kF64) return pick(double{});
  if (dtype == DType::kU8) return pick(uint8_t{});
  if (dtype == DType::kS8) return pick(int8_t{});
  if (dtype == DType::kU16) return pick(uint16_t{});
  if (dtype == DType::kS16) return pick(int16_t{});
  if (dtype == DType::kU32) return pick(uint32_t{});
  if (dtype == DType::kS32) return pick(int32_t{});
  if (dtype == DType::kU64) return pick(uint64_t{});
  if (dtype == DType::kS64) return pick(int64_t{});
  return nullptr;
}

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_NATIVE_TYPE_H_
