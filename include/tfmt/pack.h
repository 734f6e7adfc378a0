// Storing a file's weights in the layouts that a library's kernels read. tfmt/onednn.h has the
// chooser for oneDNN.

#ifndef TFMT_PACK_H_
#define TFMT_PACK_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfmt/convert.h"

#pragma GCC visibility push(default)
namespace tfmt {

// How to store one tensor. An empty one leaves the tensor as it is.
struct Packing {
  std::optional<Layout> layout = {};
  // A form that no Layout can express, to be stored beside the values. See
  // ArchiveWriter::AddOpaque.
  std::string opaque_key = {};
  Storage opaque = {};
  // What was done or assumed, worded to follow a count: "3 tensors " and then "packed for any
  // batch".
  std::string note = {};
  // For a tensor that the platform uses in several ways.
  std::vector<Layout> other_layouts = {};
};

// Knows the layouts that one platform wants. One call of Pack uses it at a time.
class LayoutChooser {
 public:
  virtual ~LayoutChooser() = default;

  // Pack calls this first. It returns the name of the platform, for the report.
  virtual absl::StatusOr<std::string> Start(const Archive& input) = 0;
  // Pack then calls this once for each of the input's names, in order.
  virtual absl::StatusOr<Packing> Choose(const Archive& input, const std::string& name) = 0;
};

// Repacks ggml's types as llama.cpp does on the instruction set `isa`: "avx2", "avx512", "dotprod"
// or "i8mm". By default it is that of this CPU. It needs neither such a CPU nor ggml.
absl::StatusOr<std::unique_ptr<LayoutChooser>> CreateGgmlChooser(std::string_view isa = {});

// Stores each encoded matrix as PyTorch's int4 kernel for the CPU reads it, if that changes no
// value. `isa` is "avx512", "avx2" or "default"; without it, it is the one that PyTorch picks in
// this process. The kernel needs `scale_dtype` to be that of its activations: f32, bf16 or f16.
absl::StatusOr<std::unique_ptr<LayoutChooser>> CreateTorchChooser(std::string_view isa = {},
                                                                  DType scale_dtype = DType::kF32);

struct PackOptions {
  bool add = false;  // Keeps the variants that the input has.
  std::optional<int64_t> shard_size = {};
  ProgressCallback progress = {};
};

// What one chooser did.
struct PackedTarget {
  std::string platform;
  std::vector<std::string> notes;
};

// Writes `input` to the .tfmt file `output`, one tensor at a time and atomically. Each chooser adds
// a variant to the tensors that it packs. No value changes.
//
//   std::unique_ptr<LayoutChooser> chooser = *onednn::CreateLayoutChooser();
//   absl::StatusOr<std::vector<PackedTarget>> report = Pack(input, "packed.tfmt", {chooser.get()});
absl::StatusOr<std::vector<PackedTarget>> Pack(const Archive& input, const std::string& output,
                                               absl::Span<LayoutChooser* const> choosers,
                                               const PackOptions& options = {});

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_PACK_H_
