// The stages and the loops that carry out the definitions in ops-inl.h.

#include <utility>

#include "cpu/kernels/chain.h"
#include "cpu/kernels/dispatch.h"
#include "cpu/kernels/native_type.h"
#include "cpu/kernels/sweep.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/kernels/codecs-inl.h"
#include "cpu/kernels/ops-inl.h"
#include "cpu/kernels/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

template <class Def>
concept UnaryVector = requires {
  static_cast<Reals (*)(const Reals&)>(&Def::Vector);
};
template <class Def>
concept BinaryVector = requires {
  static_cast<Floats (*)(Floats, Floats)>(&Def::Vector);
};
template <class Def, typename... Operands>
concept ScalarOf = requires(Operands... operands) {
  Def::Scalar(operands...);
};

template <class Def>
struct Unary {
  static HWY_INLINE void Do(Position /*at*/, Strip& v) {
    TFMT_UNROLL for (int first = 0; first < kStripVectors; first += kBundleVectors) {
      Reals x;
      TFMT_UNROLL for (int k = 0; k < kBundleVectors; ++k) x.v[k] = v[first + k];
      x = Def::Vector(x);
      TFMT_UNROLL for (int k = 0; k < kBundleVectors; ++k) v[first + k] = x.v[k];
    }
  }
};

template <class Def, bool kReversed, DType kOther, Access kAccess>
struct Binary {
  static constexpr int kBytes = kFloatLanes * sizeof(typename Codec<kOther>::Stored);

  static HWY_INLINE Floats Other(Position at, int k) {
    if constexpr (kAccess == Access::kConstant) return Splat(at.stage->constant);
    const uint8_t* address = at.Vector<kAccess, kBytes>(k);
    return kAccess == Access::kSplat ? SplatFloats<Codec<kOther>>(address)
                                     : LoadFloats<kOther>(address);
  }

  static HWY_INLINE void Do(Position at, Strip& v) {
    at.LookAhead<kAccess, kBytes>();
    TFMT_EACH_VECTOR(k) {
      v[k] = kReversed ? Def::Vector(Other(at, k), v[k]) : Def::Vector(v[k], Other(at, k));
      if constexpr (kAccess == Access::kTable) FinishNow(v[k]);
    }
  }
};

template <class Def, bool kReversed, DType kOther>
StageKernel BinaryWith(Access access) {
  using enum Access;
  return access == kSplat    ? AsStage<Binary<Def, kReversed, kOther, kSplat>>()
         : access == kStrips ? AsStage<Binary<Def, kReversed, kOther, kStrips>>()
         : access == kDense  ? AsStage<Binary<Def, kReversed, kOther, kDense>>()
                             : AsStage<Binary<Def, kReversed, kOther, kTable>>();
}

template <class Def, bool kReversed>
StageKernel BinaryOf(DType other, Access access) {
  using enum DType;
  if (access == Access::kConstant)
    return AsStage<Binary<Def, kReversed, kF32, Access::kConstant>>();
  return other == kF16    ? BinaryWith<Def, kReversed, kF16>(access)
         : other == kBF16 ? BinaryWith<Def, kReversed, kBF16>(access)
                          : BinaryWith<Def, kReversed, kF32>(access);
}

template <class Def>
StageKernel StageOf(bool reversed, DType other, Access access) {
  if constexpr (BinaryVector<Def>) {
    constexpr bool kOrdered = !std::is_base_of_v<Commutative, Def>;
    return reversed ? BinaryOf<Def, kOrdered>(other, access) : BinaryOf<Def, false>(other, access);
  } else if constexpr (UnaryVector<Def>) {
    return AsStage<Unary<Def>>();
  } else {
    return nullptr;
  }
}

template <class Def, typename T>
HWY_FLATTEN void ScalarLoop(const uint8_t* a, const uint8_t* b, const uint8_t* c, uint8_t* out,
                            int64_t count) {
  count &= -kSweepGrain;  // It is a multiple already; saying so spares the compiler a tail.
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
constexpr SweepKernel ScalarKernel() {
  if constexpr (std::is_base_of_v<SignBlind, Def> && std::signed_integral<T>) {
    return ScalarKernel<Def, std::make_unsigned_t<T>>();
  } else if constexpr (ScalarOf<Def, T> || ScalarOf<Def, T, T> || ScalarOf<Def, uint8_t, T, T>) {
    return ScalarLoop<Def, T>;
  } else {
    return nullptr;
  }
}

template <class Def>
SweepKernel KernelOf(DType dtype) {
  return ForNativeType(dtype, []<typename T>(T /*type*/) -> SweepKernel {
    if constexpr (std::is_same_v<T, float> && (UnaryVector<Def> || BinaryVector<Def>)) {
      return nullptr;
    } else {
      return ScalarKernel<Def, T>();
    }
  });
}

// Returns `pick(definition)` for the definition of `op`.
template <typename Pick>
auto WithDefinition(Op op, Pick pick) {
  return [&]<int... kOps>(std::integer_sequence<int, kOps...> /*ops*/) {
    decltype(pick(Definition<Op::kCopy>())) kernel = nullptr;
    ((kernel = op == Op{kOps} ? pick(Definition<Op{kOps}>()) : kernel), ...);
    return kernel;
  }
  (std::make_integer_sequence<int, static_cast<int>(Op::kCount)>());
}

SweepKernel PickMath(Op op, DType dtype) {
  return WithDefinition(op, [&]<class Def>(Def /*def*/) { return KernelOf<Def>(dtype); });
}

StageKernel PickOperation(Op op, bool reversed, DType other, Access access) {
  return WithDefinition(
      op, [&]<class Def>(Def /*def*/) { return StageOf<Def>(reversed, other, access); });
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

SweepKernel MathKernel(Op op, DType dtype) { return TFMT_DISPATCH(PickMath)(op, dtype); }

StageKernel OperationStage(Op op, bool reversed, DType other, Access access) {
  return TFMT_DISPATCH(PickOperation)(op, reversed, other, access);
}

}  // namespace tfmt
#endif
