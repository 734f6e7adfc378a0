#include "compute/kernels/fold.h"

#include <algorithm>

#include "compute/kernels/dispatch.h"
#include "compute/kernels/native_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/kernels/fold.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/kernels/ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfmt::HWY_NAMESPACE {
namespace {

template <Op kOp, typename T, typename Accumulator>
void FoldRows(const uint8_t* values, int64_t count, uint8_t* accumulators, int64_t width) {
  for (; count > 0; count -= width, values += width * sizeof(T)) {
    const int64_t length = std::min(count, width);
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) {
      const auto value = static_cast<Accumulator>(+LoadOne<T>(values, i));
      StoreOne(Definition<kOp>::Scalar(LoadOne<Accumulator>(accumulators, i), value), accumulators,
               i);
    }
  }
}

template <typename T>
FoldKernel FoldOf(FoldOp op) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  if (op == FoldOp::kSum) return FoldRows<Op::kAdd, T, Sum>;
  return op == FoldOp::kMin ? FoldRows<Op::kMinimum, T, T> : FoldRows<Op::kMaximum, T, T>;
}

FoldKernel PickFold(FoldOp op, DType dtype) {
  return ForNativeType(dtype, [op]<typename T>(T /*type*/) { return FoldOf<T>(op); });
}

}  // namespace
}  // namespace tfmt::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfmt {

FoldKernel FoldKernelOf(FoldOp op, DType dtype) { return TFMT_DISPATCH(PickFold)(op, dtype); }

}  // namespace tfmt
#endif
