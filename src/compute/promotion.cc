#include "compute/promotion.h"

#include <algorithm>

namespace tfmt {
namespace {

bool InNumPy(DType dtype) {
  return dtype != DType::kBF16 && BitWidth(dtype) >= (IsFloat(dtype) ? 16 : 8);
}

DType Wider(DType a, DType b) { return BitWidth(a) >= BitWidth(b) ? a : b; }

}  // namespace

DType Promote(DType a, DType b) {
  using enum DType;
  if (a == b) return a;
  if (!InNumPy(a) || !InNumPy(b)) return FloatFor(a) == kF64 || FloatFor(b) == kF64 ? kF64 : kF32;
  if (a == kBool || b == kBool) return a == kBool ? b : a;
  if (IsFloat(a) || IsFloat(b)) return Wider(FloatFor(a), FloatFor(b));
  if (IsSigned(a) == IsSigned(b)) return Wider(a, b);
  const auto [with_sign, without] = IsSigned(a) ? std::pair(a, b) : std::pair(b, a);
  if (without == kU64) return kF64;
  return Wider(with_sign, without == kU8 ? kS16 : without == kU16 ? kS32 : kS64);
}

DType PromoteWithNumber(DType dtype, DType number) {
  if (IsFloat(dtype) || number == DType::kBool) return dtype;
  if (IsFloat(number)) return DType::kF64;
  return dtype == DType::kBool ? DType::kS64 : dtype;
}

DType FloatFor(DType dtype) {
  if (IsFloat(dtype)) return dtype;
  return BitWidth(dtype) <= 8 ? DType::kF16 : BitWidth(dtype) == 16 ? DType::kF32 : DType::kF64;
}

DType ComputeType(DType dtype) {
  if (IsFloat(dtype)) return Wider(DType::kF32, dtype);
  if (dtype == DType::kS4) return DType::kS8;
  return dtype == DType::kU4 || dtype == DType::kBool ? DType::kU8 : dtype;
}

DType NumberType(DType dtype) {
  return IsFloat(dtype) && dtype != DType::kF16 ? ComputeType(dtype) : dtype;
}

IntegerRange RangeOf(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  const uint64_t highest = ~uint64_t{0} >> (64 - BitWidth(dtype) + (IsSigned(dtype) ? 1 : 0));
  return {IsSigned(dtype) ? -static_cast<int64_t>(highest) - 1 : 0, highest};
}

}  // namespace tfmt
