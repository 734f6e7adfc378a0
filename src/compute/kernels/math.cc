// Loops around the definitions in ops-inl.h.

#include "compute/kernels/math.h"

#include <utility>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/native_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

template <class Def>
concept UnaryVector = requires {
  static_cast<Floats (*)(Floats)>(&Def::Vector);
};
template <class Def>
concept BinaryVector = requires {
  static_cast<Floats (*)(Floats, Floats)>(&Def::Vector);
};
template <class Def, typename... Operands>
concept ScalarOf = requires(Operands... operands) {
  Def::Scalar(operands...);
};

template <class Def, DType kType>
HWY_FLATTEN void VectorLoop(const uint8_t* a, const uint8_t* b, const uint8_t* /*c*/, uint8_t* out,
                            int64_t count) {
  using Io = Lanes<kType>;
  const auto result = [&](int64_t i) HWY_ATTR {
    if constexpr (BinaryVector<Def>) {
      return Def::Vector(Io::Load(a, i), Io::Load(b, i));
    } else {
      return Def::Vector(Io::Load(a, i));
    }
  };
  StoreEach<Io>(result, out, count);
}

// A 32-bit lane holds two bf16 values, which part and join with no shuffle. A NaN made from them
// has no low bits, so rounding keeps it.
template <class Def>
HWY_FLATTEN void BF16Loop(const uint8_t* a, const uint8_t* b, const uint8_t* /*c*/, uint8_t* out,
                          int64_t count) {
  const Ints upper = Splat(-(1 << 16));
  for (int64_t i = 0; i < count / 2; i += kFloatLanes) {
    const Ints x = LoadLanes(IntTag(), a, i);
    const Ints y = LoadLanes(IntTag(), b, i);
    const Floats odd = Def::Vector(FromBits(hn::And(x, upper)), FromBits(hn::And(y, upper)));
    const Floats even = Def::Vector(FromBits(hn::ShiftLeft<16>(x)), FromBits(hn::ShiftLeft<16>(y)));
    StoreLanes(hn::OrAnd(ShiftDown<16>(RoundAt<16>(BitsOf(even))), RoundAt<16>(BitsOf(odd)), upper),
               IntTag(), out, i);
  }
}

template <class Def, typename T>
HWY_FLATTEN void ScalarLoop(const uint8_t* a, const uint8_t* b, const uint8_t* c, uint8_t* out,
                            int64_t count) {
  count &= -kStepGrain;  // It is a multiple already; saying so spares the compiler a tail.
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (ScalarOf<Def, T>) {
      StoreOne(Def::Scalar(LoadOne<T>(a, i)), out, i);
    } else if constexpr (ScalarOf<Def, T, T>) {
      StoreOne(Def::Scalar(LoadOne<T>(a, i), LoadOne<T>(b, i)), out, i);
    } else {
      StoreOne(Def::Scalar(a[i], LoadOne<T>(b, i), LoadOne<T>(c, i)), out, i);
    }
  }
}

template <class Def, typename T>
constexpr StepKernel ScalarKernel() {
  if constexpr (std::is_base_of_v<SignBlind, Def> && std::signed_integral<T>) {
    return ScalarKernel<Def, std::make_unsigned_t<T>>();
  } else if constexpr (ScalarOf<Def, T> || ScalarOf<Def, T, T> || ScalarOf<Def, uint8_t, T, T>) {
    return ScalarLoop<Def, T>;
  } else {
    return nullptr;
  }
}

template <class Def>
StepKernel KernelOf(DType dtype) {
  using enum DType;
  if constexpr (BinaryVector<Def>) {
    if (dtype == kF16) return VectorLoop<Def, kF16>;
    if (dtype == kBF16) return BF16Loop<Def>;
  }
  return ForNativeType(dtype, []<typename T>(T /*type*/) -> StepKernel {
    if constexpr (std::is_same_v<T, float> && (UnaryVector<Def> || BinaryVector<Def>)) {
      return VectorLoop<Def, kF32>;
    } else {
      return ScalarKernel<Def, T>();
    }
  });
}

template <int... kOps>
StepKernel KernelAmong(Op op, DType dtype, std::integer_sequence<int, kOps...> /*ops*/) {
  constexpr StepKernel (*kByOp[])(DType) = {KernelOf<Definition<static_cast<Op>(kOps)>>...};
  return kByOp[static_cast<int>(op)](dtype);
}

StepKernel PickMath(Op op, DType dtype) {
  return KernelAmong(op, dtype, std::make_integer_sequence<int, static_cast<int>(Op::kCount)>());
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

StepKernel MathKernel(Op op, DType dtype) { return TFMT_DISPATCH(PickMath)(op, dtype); }

}  // namespace tfmt
#endif
