// What the files of this layer share. They translate between layouts and oneDNN's descriptors.
//
// A blocked descriptor has one stride for each axis, and a list of inner blocks. Those are the
// digits of an index map. Take nChw16c with the shape (2, 17, 5, 3): the outermost digits give the
// strides (480, 240, 48, 16), and the one digit that is left gives a block of 16 on axis 1. A map
// whose other digits do not lie densely and innermost has no descriptor, and is refused. In the
// other direction, weights in a form that no map expresses are stored as opaque bytes, beside their
// plain values.

#ifndef TFMT_INTEROP_ONEDNN_SUPPORT_H_
#define TFMT_INTEROP_ONEDNN_SUPPORT_H_

#include <omp.h>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "interop/onednn/version.h"
#include "tfmt/onednn.h"

namespace tfmt::onednn {

// Returns `call()`, which gives a status or a StatusOr, or the error that oneDNN threw.
template <typename Function>
auto Catching(Function call) -> decltype(call()) {
  try {
    return call();
  } catch (const dnnl::error& error) {
    const auto code = error.status == dnnl_unimplemented   ? absl::StatusCode::kUnimplemented
                      : error.status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                                           : absl::StatusCode::kInvalidArgument;
    // The rest of its message is advice on oneDNN's own logging.
    return absl::Status(code, Cat("oneDNN ", SplitText(error.what(), '.')[0]));
  }
}

absl::StatusOr<DataType> ToDataType(DType dtype);
absl::StatusOr<DType> FromDataType(DataType type);

// `layout` under another shape, with the same padding; nothing if digits cannot say that.
std::optional<Layout> Reshaped(const Layout& layout, DimSpan shape);

const dnnl::engine& CpuEngine();

// Sets OpenMP's thread count, which is what oneDNN plans for and runs on, while it lives.
class PlannedThreads {
 public:
  explicit PlannedThreads(int threads) { omp_set_num_threads(threads); }
  PlannedThreads(const PlannedThreads&) = delete;
  PlannedThreads& operator=(const PlannedThreads&) = delete;
  ~PlannedThreads() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

// `weights` in new memory, reordered by oneDNN, with any compensation that `wanted` has. It throws
// dnnl::error.
absl::StatusOr<Storage> PackByOneDnn(const Tensor& weights, const Desc& wanted);

// How weights are stored for a descriptor: in a layout, or else as opaque bytes. Calls `load` for
// the values only if oneDNN must pack them.
absl::StatusOr<Packing> PackingFor(const Layout& weights, const Desc& wanted,
                                   absl::FunctionRef<absl::StatusOr<Tensor>()> load);

}  // namespace tfmt::onednn

#endif  // TFMT_INTEROP_ONEDNN_SUPPORT_H_
