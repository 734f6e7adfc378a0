// Tensors and archives with oneDNN 2.6 or 3.x. Link tfmt::onednn. What oneDNN's public API cannot
// express is refused, and the error names it. All but SetIsa are safe to call from many threads.

#ifndef TFMT_ONEDNN_H_
#define TFMT_ONEDNN_H_

#include <oneapi/dnnl/dnnl.hpp>

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tfmt/archive.h"
#include "tfmt/pack.h"
#include "tfmt/tensor.h"

#pragma GCC visibility push(default)
namespace tfmt::onednn {

// The descriptor of `layout`, for memory that starts at its first element.
absl::StatusOr<dnnl::memory::desc> ToDesc(const Layout& layout);

// Refuses opaque formats and weights with a compensation buffer; GetWeights loads those.
absl::StatusOr<Layout> FromDesc(const dnnl::memory::desc& desc);

// A dnnl::memory does not own the bytes that it wraps, so keep this while it is in use.
struct Memory {
  dnnl::memory memory;
  Storage storage;
  bool copied = false;
};

// Shares the stored numbers of `tensor` with a CPU engine. A view is copied if other elements lie
// where oneDNN expects padding.
absl::StatusOr<Memory> ToMemory(const Tensor& tensor, const dnnl::engine& engine,
                                Copying copying = Copying::kIfNeeded);

// A tensor over the bytes of `memory`, which it keeps alive.
absl::StatusOr<Tensor> FromMemory(const dnnl::memory& memory);

// What weights are used for. Their shape is the one in model files: (out, in / groups, ...) for a
// convolution, (out, in, ...) for an inner product, and (..., in, out) for a matmul.
struct Problem {
  enum class Kind { kConvolution, kInnerProduct, kMatMul };

  Kind kind = Kind::kConvolution;
  int64_t batch = 1;                       // For a matmul, the rows of its left side.
  std::optional<DType> source_dtype = {};  // By default that of the weights, or u8 for s8.
  // For a convolution, one number per spatial axis, or one for all.
  Dims size = {};  // The spatial size of the input.
  Dims stride = {1};
  Dims padding = {0};
  Dims dilation = {1};
  int64_t groups = 1;
};

// Returns the inference primitive for `problem`, with every layout left to oneDNN. Its
// weights_desc(0) is the layout that oneDNN prefers. That changes with the problem, the version,
// the CPU and the thread count.
absl::StatusOr<dnnl::primitive_desc> AskForWeights(const Problem& problem, DType dtype,
                                                   DimSpan shape, const dnnl::engine& engine);

// The same for weights that lie in `weights`. A layout that oneDNN has no kernel for gives its slow
// reference code, with "ref" in impl_info_str().
absl::StatusOr<dnnl::primitive_desc> PrimitiveFor(const Problem& problem, const Layout& weights,
                                                  const dnnl::engine& engine);

// Returns a layout for such weights that has a JIT kernel over a wide range of input sizes, batches
// and thread counts. The error is NotFound if there is none, as for a dtype that the CPU cannot
// compute in.
absl::StatusOr<Layout> PortableLayout(Problem::Kind kind, DType dtype, DimSpan shape);

// Stores `weights` as `wanted` describes them. A form that no Layout can express is made by oneDNN,
// and stored beside the plain values under oneDNN's version and ISA.
absl::Status AddWeights(ArchiveWriter& writer, std::string_view name, const Tensor& weights,
                        const dnnl::memory::desc& wanted);

// Returns the weights `name` in the form `wanted`. They are mapped if the file holds exactly that
// form, and are otherwise a reordered copy. Like AddWeights, it refuses to round real values to
// integers with no scale.
//
//   absl::StatusOr<Memory> weights = GetWeights(archive, "conv1", conv.weights_desc(0), engine);
absl::StatusOr<Memory> GetWeights(const Archive& archive, std::string_view name,
                                  const dnnl::memory::desc& wanted, const dnnl::engine& engine,
                                  Copying copying = Copying::kIfNeeded);

// The chooser with which Pack stores weights for oneDNN on the current ISA. Each rule says what the
// tensors that it matches are for: "conv(size=56,stride=2,padding=1)", "inner_product(batch=64)",
// "matmul(rows=128)" or "none". Without brackets, the layout suits any size. Without a rule,
// weights of rank 4 are taken for a convolution's, and those of rank 2 for an inner product's.
absl::StatusOr<std::unique_ptr<LayoutChooser>> CreateLayoutChooser(
    const std::vector<Rule>& operations = {});

// Caps oneDNN's instruction set, at "avx2" or "avx512_core" for example, and refuses one that the
// CPU lacks. oneDNN allows this once per process, before its first use.
absl::Status SetIsa(std::string_view isa);

// "oneDNN 3.13.4 on avx2"
std::string Platform();

}  // namespace tfmt::onednn
#pragma GCC visibility pop

#endif  // TFMT_ONEDNN_H_
