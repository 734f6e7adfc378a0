// How the stages of a chain pass a strip on. See chain.h.

// Included once per target.
#if defined(TFMT_CPU_KERNELS_STRIP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TFMT_CPU_KERNELS_STRIP_INL_H_
#undef TFMT_CPU_KERNELS_STRIP_INL_H_
#else
#define TFMT_CPU_KERNELS_STRIP_INL_H_
#endif

#include "cpu/kernels/chain.h"
#include "cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {

using Strip = Floats[kStripVectors];

// Every compiler passes the built-in vector types in registers, but not always a struct of one.
#if HWY_TARGET == HWY_EMU128
using Register = Floats;
HWY_INLINE Register ToRegister(Floats v) { return v; }
#else
using Register = decltype(Floats::raw);
HWY_INLINE Register ToRegister(Floats v) { return v.raw; }
#endif

// Makes the compiler compute `v` here. It would otherwise read all of a strip's table first, and
// save registers on the stack to hold the entries.
HWY_INLINE void FinishNow([[maybe_unused]] Floats& v) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("" : "+v"(v.raw));
#endif
}

// A strip's place: the stage at hand, the operands' addresses, and the number of its first vector.
struct Position {
  HWY_INLINE uint8_t* base() const { return slots[stage->slot]; }

  // The address of vector k, which takes kBytes.
  template <Access kAccess, int kBytes>
  HWY_INLINE uint8_t* Vector(int k) const {
    if constexpr (kAccess == Access::kTable || kAccess == Access::kSplat) {
      return base() + stage->table[first + k];
    } else if constexpr (kAccess == Access::kDense) {
      return base() + first * kBytes + k * kBytes;
    } else {
      return base() + stage->table[first] + k * kBytes;
    }
  }

  // Fetches the lines of a later strip.
  template <Access kAccess, int kBytes>
  HWY_INLINE void LookAhead() const {
    if constexpr (kAccess == Access::kTable || kAccess == Access::kStrips) {
      const Position later = {stage, slots, first + kVectorsAhead};
      TFMT_UNROLL for (int k = 0; k < kStripVectors; k += kLineBytes / kBytes) {
        __builtin_prefetch(later.Vector<kAccess, kBytes>(k));
      }
    }
  }

  const Stage* stage;
  uint8_t* const* slots;
  int64_t first;
};

using LaterStage = void (*)(const Stage*, uint8_t* const*, int64_t, Register, Register, Register,
                            Register, Register, Register, Register, Register);

// At the end of a stage, compilers turn this call into a jump.
HWY_INLINE void PassOn(Position at, const Strip& v) {
  reinterpret_cast<LaterStage>(at.stage[1].kernel)(
      at.stage + 1, at.slots, at.first, ToRegister(v[0]), ToRegister(v[1]), ToRegister(v[2]),
      ToRegister(v[3]), ToRegister(v[4]), ToRegister(v[5]), ToRegister(v[6]), ToRegister(v[7]));
}

// These make a stage of `Work::Do(position, strip)`.

template <class Work, bool kLast>
HWY_FLATTEN void ContinueStrip(const Stage* stage, uint8_t* const* slots, int64_t first, Register a,
                               Register b, Register c, Register d, Register e, Register f,
                               Register g, Register h) {
  Strip v = {Floats{a}, Floats{b}, Floats{c}, Floats{d},
             Floats{e}, Floats{f}, Floats{g}, Floats{h}};
  Work::Do({stage, slots, first}, v);
  if constexpr (!kLast) PassOn({stage, slots, first}, v);
}

template <class Work, bool kLast = false>
StageKernel AsStage() {
  return reinterpret_cast<StageKernel>(LaterStage{ContinueStrip<Work, kLast>});
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare.
#define TFMT_EACH_VECTOR(k) TFMT_UNROLL for (int k = 0; k < kStripVectors; ++k)

}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // TFMT_CPU_KERNELS_STRIP_INL_H_
