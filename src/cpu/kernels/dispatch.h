// Choosing among the per-target copies of a kernel. Include this before any Highway header.

#ifndef TFMT_CPU_KERNELS_DISPATCH_H_
#define TFMT_CPU_KERNELS_DISPATCH_H_

#include <array>

// Every target costs build time and library size, so only these are compiled, and the compiler's
// baseline. The kernels keep vectors in arrays, which rules out the scalable targets. The baselines
// SSE2 and NEON without AES are given by number, since Highway 1.0 has no names for them.
#define HWY_DISABLED_TARGETS \
  (~(TFMT_X86_TARGETS | HWY_NEON | HWY_EMU128 | HWY_SCALAR | 1LL << 14 | 1LL << 29))
#ifndef TFMT_X86_TARGETS  // The sanitizers' build, which is slow, has fewer.
#define TFMT_X86_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE4)
#endif

namespace tfmt {

// In the order of TFMT_DISPATCH's table.
enum class Simd { kAvx512, kAvx2, kSse4, kNeon, kPortable };

Simd CurrentSimd();

}  // namespace tfmt

// The copy of `function` for the current target. Highway's own dispatch is not used, since capping
// it would also cap the host program's use of Highway.
#define TFMT_DISPATCH(function)                                                        \
  std::array<decltype(&HWY_STATIC_DISPATCH(function)), 5>{                             \
      HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_SSE4(function), \
      HWY_CHOOSE_NEON(function), &HWY_STATIC_DISPATCH(function)}[static_cast<int>(CurrentSimd())]

#endif  // TFMT_CPU_KERNELS_DISPATCH_H_
