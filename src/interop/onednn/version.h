// All that differs between oneDNN 2 and 3. These functions throw dnnl::error.

#ifndef TFMT_INTEROP_ONEDNN_VERSION_H_
#define TFMT_INTEROP_ONEDNN_VERSION_H_

#include <oneapi/dnnl/dnnl.hpp>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tfmt/dtype.h"
#include "tfmt/index_map.h"

namespace tfmt::onednn {

using Desc = dnnl::memory::desc;
using DataType = dnnl::memory::data_type;

// The fields of a descriptor in oneDNN's blocked format.
struct Blocking {
  // The positions along each axis that one step of its stride covers.
  Dims BlockSizes() const;

  DataType type;
  dnnl::memory::dims dims = {};
  dnnl::memory::dims padded = {};
  dnnl::memory::dims strides = {};
  std::vector<Block> blocks = {};
  int64_t offset = 0;
};

absl::Span<const std::pair<DType, DataType>> DataTypes();
absl::Span<const std::pair<std::string_view, dnnl::cpu_isa>> Isas();

// The tags that this oneDNN enumerates, with their abstract names.
std::vector<std::pair<std::string, dnnl::memory::format_tag>> EnumeratedTags();

// Nothing for `any`, for an opaque format, and for padding before the first element.
std::optional<Blocking> ReadBlocking(const Desc& desc);

// The nearest that oneDNN can build, if anything. The caller checks what it got.
std::optional<Desc> BuildDesc(const Blocking& blocking);

dnnl::memory::dims DimsOf(const Desc& desc);
DataType TypeOf(const Desc& desc);

// Equal bytes mean equal descriptors, within one version. They are never turned back into one.
std::string BytesOf(const Desc& desc);

struct Operands {
  Desc source;
  Desc weights;
  Desc destination;
  Desc bias = {};
  dnnl::primitive_attr attributes = {};
};

// One number per spatial axis. `dilation` counts from 0, as oneDNN's does.
struct Sliding {
  dnnl::memory::dims stride;
  dnnl::memory::dims dilation;
  dnnl::memory::dims before;
  dnnl::memory::dims after;
};

void AppendEltwise(dnnl::post_ops& post_ops, dnnl::algorithm algorithm, float alpha, float beta);

// Lists of f32 that a kernel takes at each run, by the number of their argument.
using FloatArguments = std::vector<std::pair<int, std::vector<float>>>;

// Makes a kernel on integers compute scales[c] * (sum + bias[c]) before its post-ops, for each
// output channel c. `weight_axes` has a bit for each axis of the weights that counts those
// channels. An empty bias is none. Returns the arguments that the kernel then needs, its bias
// included.
FloatArguments ScaleSums(dnnl::primitive_attr& attributes, int weight_axes,
                         const std::vector<float>& scales, std::vector<float> bias);

// Makes the kernel take one zero point for its source, as an argument of each run.
void TakeSourceZeroPoint(dnnl::primitive_attr& attributes);

dnnl::primitive_desc Convolution(const Operands& operands, const Sliding& sliding,
                                 const dnnl::engine& engine);
dnnl::primitive_desc Pooling(const Operands& operands, dnnl::algorithm algorithm,
                             const dnnl::memory::dims& kernel, const Sliding& sliding,
                             const dnnl::engine& engine);
dnnl::primitive_desc Deconvolution(const Operands& operands, const Sliding& sliding,
                                   const dnnl::engine& engine);
// Along the last axis, with a scale and perhaps a shift.
dnnl::primitive_desc LayerNormalization(const Operands& operands, float epsilon, bool shifts,
                                        const dnnl::engine& engine);
dnnl::primitive_desc Softmax(const Operands& operands, int axis, const dnnl::engine& engine);
dnnl::primitive_desc InnerProduct(const Operands& operands, const dnnl::engine& engine);
dnnl::primitive_desc MatMul(const Operands& operands, const dnnl::engine& engine);
dnnl::primitive_desc Add(const Desc& a, const Desc& b, const Desc& sum, const dnnl::engine& engine);

// Makes and runs a reorder, and waits for it.
void RunReorder(dnnl::memory from, dnnl::memory to);

// Empties oneDNN's caches of primitives and kernels, and keeps them empty.
void TurnCachesOff();

}  // namespace tfmt::onednn

#endif  // TFMT_INTEROP_ONEDNN_VERSION_H_
