#include "program/promotion.h"

#include <algorithm>
#include <cfloat>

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

ValueSet ValuesIn(DType dtype) {
  using enum DType;
  const auto floats = [](int digits, double smallest, double highest) {
    return ValueSet{digits, smallest, -highest, highest};
  };
  switch (dtype) {
    case kF64:
      return floats(53, DBL_TRUE_MIN, DBL_MAX);
    case kF32:
      return floats(24, FLT_TRUE_MIN, FLT_MAX);
    case kBF16:
      return floats(8, 0x1p-133, 0x1.FEp127);
    case kF16:
      return floats(11, 0x1p-24, 65504);
    case kF8E4M3:
      return floats(4, 0x1p-9, 448);
    case kF8E5M2:
      return floats(3, 0x1p-16, 57344);
    case kF8E4M3FNUZ:
      return floats(4, 0x1p-10, 240);
    case kF8E5M2FNUZ:
      return floats(3, 0x1p-17, 57344);
    case kF4E2M1:
      return floats(2, 0.5, 6);
    case kF8E8M0:
      return {.digits = 1, .smallest = 0x1p-127, .lowest = 0x1p-127, .highest = 0x1p127};
    default:
      return {.digits = dtype == kBool ? 1 : BitWidth(dtype) - (IsSigned(dtype) ? 1 : 0),
              .smallest = 1,
              .lowest = static_cast<double>(RangeOf(dtype).lowest),
              .highest = static_cast<double>(RangeOf(dtype).highest)};
  }
}

bool HoldsAll(DType to, DType from) {
  if (to == from) return true;
  // Only the floats of 16 bits and more have all the special values.
  if (IsFloat(from) && (!IsFloat(to) || BitWidth(to) < 16)) return false;
  const ValueSet outer = ValuesIn(to);
  const ValueSet inner = ValuesIn(from);
  return outer.digits >= inner.digits && outer.smallest <= inner.smallest &&
         outer.lowest <= inner.lowest && outer.highest >= inner.highest;
}

}  // namespace tfmt
