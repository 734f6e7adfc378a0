#include "opencl/value_code.h"

#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "opencl/formulas.h"
#include "program/promotion.h"

namespace tfmt::opencl {
namespace {

// The 8-bit floats are halves with fewer bits, e4m3 once it is scaled by 2^-8.
constexpr std::string_view kPrelude = R"(
static float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
static ushort to_bf16(float x) {
  const uint bits = as_uint(x);
  return isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
static float narrowed(float x, int digits, int least, float most) {
  const float size = fmin(fabs(x), most);
  const int shift = digits - max((int)(as_uint(size) >> 23) - 127, least);
  return copysign(rint(size * as_float(127 + shift << 23)) * as_float(127 - shift << 23), x);
}
static float from_f8e5m2(uchar bits) { return from_f16(bits << 8); }
static uchar to_f8e5m2(float x) {
  return isnan(x) ? 0x7E : to_f16(narrowed(x, 2, -14, 57344.0f)) >> 8;
}
static float from_f8e4m3(uchar bits) {
  return (bits & 0x7F) == 0x7F ? NAN : 256.0f * from_f16((bits & 0x80) << 8 | (bits & 0x7F) << 7);
}
static uchar to_f8e4m3(float x) {
  const ushort bits = to_f16(narrowed(x, 3, -6, 448.0f) * 0.00390625f);
  return isnan(x) ? 0x7F : (bits >> 8 & 0x80) | (bits >> 7 & 0x7F);
}
// These types have no infinities. `digits` counts the bits of the mantissa.
static float from_fnuz(uchar bits, int digits, int bias) {
  const int exponent = (bits & 0x7F) >> digits;
  const int mantissa = (bits & ((1 << digits) - 1)) | (exponent > 0 ? 1 << digits : 0);
  const float size = ldexp((float)mantissa, max(exponent, 1) - bias - digits);
  return bits == 0x80 ? NAN : bits > 0x80 ? -size : size;
}
static uchar finite_code(float x, int digits, int bias, float most, int sign) {
  const float size = fabs(narrowed(x, digits, 1 - bias, most));
  const int exponent = max((int)(as_uint(size) >> 23) - 127, 1 - bias);
  return (((exponent + bias - 1) << digits) + (int)ldexp(size, digits - exponent)) |
         (signbit(x) ? sign : 0);
}
static uchar to_fnuz(float x, int digits, int bias, float most) {
  const uchar code = finite_code(x, digits, bias, most, 0x80);
  return isnan(x) ? 0x80 : code == 0x80 ? 0 : code;
}
static float from_f8e4m3fnuz(uchar bits) { return from_fnuz(bits, 3, 8); }
static uchar to_f8e4m3fnuz(float x) { return to_fnuz(x, 3, 8, 240.0f); }
static float from_f8e5m2fnuz(uchar bits) { return from_fnuz(bits, 2, 16); }
static uchar to_f8e5m2fnuz(float x) { return to_fnuz(x, 2, 16, 57344.0f); }
static float from_f4e2m1(uchar bits) {
  return from_fnuz(bits & 7, 1, 1) * (bits & 8 ? -1.0f : 1.0f);
}
static uchar to_f4e2m1(float x) { return isnan(x) ? 0 : finite_code(x, 1, 1, 6.0f, 8); }
static float from_f8e8m0(uchar bits) {
  return as_float((uint)bits << 23 | (bits == 0 || bits == 0xFF ? 0x400000 : 0));
}
static uchar to_f8e8m0(float x) {
  const uint size = as_uint(fabs(x));
  return !(x >= 0) ? 0xFF : size < 0x600000 ? 0 : min((size + 0x400000) >> 23, 0xFEu);
}
// Rounds to odd, so that a second rounding to fewer bits is as one.
static float to_odd(float nearest, int rounded_away, int inexact) {
  return as_float((as_uint(nearest) - rounded_away) | inexact);
}
static ulong integer_power(ulong base, ulong exponent) {
  ulong result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}
)";

bool IsNarrowFloat(DType dtype) { return IsFloat(dtype) && BitWidth(dtype) < 32; }

// A float that rounds to a narrow one as `value` itself would.
std::string ToOddFloat(const Code& value) {
  const std::string& x = value.text;
  if (BitWidth(value.dtype) < 32 || value.dtype == DType::kF32) return Cat("(float)", x);
  if (value.dtype == DType::kF64) {
    return absl::StrReplaceAll(
        "to_odd((float)$, fabs((double)(float)$) > fabs($), isnan($) ? 0 : (double)(float)$ != $)",
        {{"$", x}});
  }
  // The bits of an integer's size past the first 24 are cut off.
  const std::string cut = "max(40 - (int)clz((ulong)abs($)), 0)";
  const std::string kept = Cat("((ulong)abs($) >> ", cut, " << ", cut, ")");
  return absl::StrReplaceAll(
      Cat("(($ < 0 ? -1.0f : 1.0f) * to_odd((float)", kept, ", 0, ", kept, " != abs($)))"),
      {{"$", x}});
}

}  // namespace

std::string_view Prelude() { return kPrelude; }

std::string_view ValueType(DType dtype) {
  return IsNarrowFloat(dtype) ? "float" : ElementType(dtype);
}

std::string_view ElementType(DType dtype) {
  const int bits = BitWidth(dtype);
  if (IsFloat(dtype) && bits >= 32) return bits == 32 ? "float" : "double";
  const std::string_view name = bits <= 8    ? "uchar"
                                : bits == 16 ? "ushort"
                                : bits == 32 ? "uint"
                                             : "ulong";
  return name.substr(IsSigned(dtype) && !IsFloat(dtype) ? 1 : 0);
}

Code Decoded(const std::string& element, DType dtype) {
  if (IsNarrowFloat(dtype)) return {Cat("from_", dtype, "(", element, ")"), dtype};
  if (dtype == DType::kBool) return {Cat("((", element, ") != 0)"), dtype};
  if (dtype == DType::kU4) return {Cat("((", element, ") & 15)"), dtype};
  if (dtype == DType::kS4) return {Cat("((int)(((", element, ") & 15) ^ 8) - 8)"), dtype};
  return {element, dtype};
}

std::string Encoded(const Code& value) {
  if (!IsNarrowFloat(value.dtype)) return value.text;
  return Cat("to_", value.dtype, "(", value.unrounded.empty() ? value.text : value.unrounded, ")");
}

Code CastCode(const Code& value, DType dtype) {
  const std::string& x = value.text;
  if (dtype == value.dtype) return value;
  if (dtype == DType::kBool) return Decoded(x, dtype);
  if (IsNarrowFloat(dtype)) {
    const std::string odd = ToOddFloat(value);
    return {Decoded(Encoded({odd, dtype}), dtype).text, dtype, odd};
  }
  if (IsFloat(dtype)) return {Cat("(", ValueType(dtype), ")", x), dtype};
  const IntegerRange range = RangeOf(dtype);
  const std::string_view type = ValueType(dtype);
  if (IsFloat(value.dtype)) {
    // Not every compiler's convert_*_sat is right at the ends. Both bounds here are powers of two.
    const std::string low = Cat("(", type, ")(", range.lowest + 1, "L - 1)");
    return {Cat("(isnan(", x, ") ? (", type, ")0 : rint(", x, ") >= ", range.highest / 2 + 1,
                ".0f * 2 ? (", type, ")", range.highest, "UL : ", x, " <= ", range.lowest, ".0f ? ",
                low, " : (", type, ")rint(", x, "))"),
            dtype};
  }
  const std::string saturated = Cat("convert_", type, "_sat(", x, ")");
  if (BitWidth(dtype) >= 8) return {saturated, dtype};
  return {Cat("clamp((int)", saturated, ", ", range.lowest, ", ", range.highest, ")"), dtype};
}

Code OperationCode(Op op, absl::Span<const Code> arguments, DType result) {
  const DType dtype = arguments.back().dtype;
  const Formula& both = kFormulas[static_cast<int>(op)];
  const std::string_view formula = IsFloat(dtype) ? both.of_floats : both.of_integers;
  const std::string text = absl::StrReplaceAll(
      std::string(formula), {{"$a", arguments[0].text},
                             {"$b", arguments[arguments.size() > 1 ? 1 : 0].text},
                             {"$c", arguments.back().text},
                             {"$T", std::string(ValueType(dtype))},
                             {"$U", BitWidth(dtype) == 64 ? "ulong" : "uint"}});
  if (result != dtype) return Decoded(text, result);
  return {Cat("(", ValueType(dtype), ")(", text, ")"), dtype};
}

Code ProgramCode(KernelBody& body, const Program& program,
                 absl::FunctionRef<Code(const Program::Value&, size_t)> leaf) {
  std::vector<Code> values;
  for (const Program::Value& value : program.values()) {
    std::vector<Code> arguments;
    for (const int argument : value.arguments) arguments.push_back(values[argument]);
    Code code = arguments.empty() ? leaf(value, values.size())
                : value.kind == Program::Kind::kCast
                    ? CastCode(arguments[0], value.dtype)
                    : OperationCode(value.op, arguments, value.dtype);
    code.text = body.Let(ValueType(code.dtype), code.text);
    values.push_back(std::move(code));
  }
  return values[program.result()];
}

}  // namespace tfmt::opencl
