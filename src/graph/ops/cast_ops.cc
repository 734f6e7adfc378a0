// The casts that differ from a Reorder's, which rounds to the nearest and saturates. They include
// those into quantized values and out of them.

#include <cmath>

#include "graph/ops/formulas.h"
#include "graph/ops/ops.h"
#include "graph/ops/scaling.h"
#include "program/promotion.h"

namespace tfmt::graph {
namespace {

absl::StatusOr<Layout> InferCast(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, ParseDType(call.Text("to", "")));
  const std::string mode = call.Text("round_mode", "nearest");
  if (mode != "nearest" && mode != "up" && mode != "down")
    return Invalid("it has no round_mode ", Quoted(mode));
  return Layout::Create(dtype, call.inputs[0].shape());
}

// A power of two for `x`, which may be past the range of f8e8m0.
Expr PowerOfTwo(const OpCall& call, const Expr& x) {
  const Expr size = Abs(Cast(x, DType::kF64));
  const Expr nearest = Cast(Cast(size, DType::kF8E8M0), DType::kF64);
  const std::string mode = call.Text("round_mode", "nearest");
  if (mode == "up") return Where(Less(nearest, size), nearest * 2, nearest);
  return mode == "down" ? Where(Greater(nearest, size), nearest / 2, nearest) : nearest;
}

Expr CastFormula(const OpCall& call, const Expr& x, const Expr& /*unused*/) {
  const DType dtype = *ParseDType(call.Text("to", ""));
  if (call.Has("round_mode") && dtype == DType::kF8E8M0) return Cast(PowerOfTwo(call, x), dtype);
  if (call.Int("wrap", 0) == 0 || IsFloat(dtype) || dtype == DType::kBool)
    return Truncated(x, dtype);
  if (!IsFloat(DTypeOf(x))) return Wrapped(x, dtype);
  // ONNX leaves a float that is out of range undefined, and its reference makes it 0.
  const Expr whole = Truncated(x, dtype);
  return Where(Less(Abs(Cast(x, DType::kF64) - whole), 1), whole, false);
}

absl::StatusOr<Layout> InferOverflowingCast(const OpCall& call) {
  TFMT_ASSIGN_OR_RETURN(Layout result, InferCast(call));
  if (IsFloat(result.dtype()) && BitWidth(result.dtype()) == 8) return result;
  return Invalid("it casts only to floats of 8 bits, not to ", result.dtype());
}

// A number past the dtype's range becomes an infinity, or NaN if the dtype has none.
absl::Status WriteOverflowingCast(const OpCall& call, const Tensor& out, Work& work) {
  const Expr x = Cast(call.inputs[0], DType::kF64);
  const ValueSet values = ValuesIn(out.dtype());
  if (out.dtype() == DType::kF8E8M0) {
    const Expr outside = Maximum(Less(Abs(x), values.smallest), Greater(Abs(x), values.highest));
    return work.Write(Where(outside, double{NAN}, PowerOfTwo(call, x)), out);
  }
  // Half of x rounds as x would if the dtype had one more exponent.
  const Expr overflows =
      Greater(Abs(Cast(Cast(x / 2, out.dtype()), DType::kF64)), values.highest / 2);
  TFMT_RETURN_IF_ERROR(work.Write(Where(overflows, double{NAN}, x), out));
  if (out.dtype() != DType::kF8E5M2) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Layout layout,
                        Layout::FromMap(DType::kU8, out.layout().map(), out.format(), true));
  TFMT_ASSIGN_OR_RETURN(const Tensor bytes, Tensor::Wrap(layout, out.storage()));
  const Expr infinity = Cast(Where(Less(x, 0), 0xFC, 0x7C), DType::kU8);
  return work.Write(Where(overflows, infinity, bytes), bytes);
}

absl::StatusOr<Layout> InferRealValues(const OpCall& call) {
  return Layout::Create(DType::kF32, call.inputs[0].shape());
}

absl::StatusOr<Layout> InferQuantize(const OpCall& call) {
  TFMT_RETURN_IF_ERROR(QuantizeScaling(call.attributes).status());
  if (call.inputs[0].dtype() == DType::kF32) return InferRealValues(call);
  return Invalid("its input must be f32, not ", call.inputs[0].dtype());
}

// The real value of the integer that `x` is stored as.
Expr QuantizeFormula(const OpCall& call, const Expr& x, const Expr& /*unused*/) {
  const Scaling scaling = *QuantizeScaling(call.attributes);
  const Expr stored = Cast(Rounded(x / double{scaling.scale}) + scaling.zero_point, scaling.dtype);
  return (Cast(stored, DType::kF32) - scaling.zero_point) * double{scaling.scale};
}

Expr SameValues(const OpCall& /*call*/, const Expr& x, const Expr& /*unused*/) { return x; }

absl::Status WriteSameIntegers(const OpCall& call, const Tensor& out, Work& work) {
  return work.Write(call.inputs[0], out);
}

constexpr OpInfo kCastOps[] = {
    {"Quantize", OpInfo::Kind::kElementwise, 1, 1, "scale:f,zero_point:n,to:s", InferQuantize,
     nullptr, QuantizeFormula},
    {"Dequantize", OpInfo::Kind::kElementwise, 1, 1, "", InferRealValues, nullptr, SameValues},
    {"AsQuantized", OpInfo::Kind::kMovement, 1, 1, "scale:f,zero_point:n", InferRealValues,
     WriteSameIntegers},
    {"AsIntegers", OpInfo::Kind::kMovement, 1, 1, "to:s", InferCast, WriteSameIntegers},
    {"Cast", OpInfo::Kind::kElementwise, 1, 1, "to:s,wrap:n,round_mode:s", InferCast, nullptr,
     CastFormula},
    {"OverflowingCast", OpInfo::Kind::kMovement, 1, 1, "to:s,round_mode:s", InferOverflowingCast,
     WriteOverflowingCast},
};

}  // namespace

absl::Span<const OpInfo> CastOps() { return kCastOps; }

}  // namespace tfmt::graph
