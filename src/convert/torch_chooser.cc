// Packing weights as PyTorch's int4 kernel for the CPU reads them.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/status.h"
#include "encoding/built_in/kinds.h"
#include "encoding/terms.h"
#include "io/foreign/folder/roles.h"
#include "tfmt/pack.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

constexpr std::string_view kTorchIsas[] = {"avx512", "avx2", "default"};

// PyTorch follows its variable if that names one of its paths, and otherwise the CPU.
std::string TorchIsaOfThisProcess() {
#ifdef __x86_64__
  const char* chosen = std::getenv("ATEN_CPU_CAPABILITY");
  if (chosen != nullptr && std::ranges::count(kTorchIsas, chosen) > 0) return chosen;
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    return "avx512";
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "avx2";
#endif
  return "default";
}

// The largest group of the kernel's within which the encoding's terms are the same. It may be too
// small for the kernel.
int64_t CommonGroup(const Encoding& encoding, int64_t columns) {
  constexpr int64_t kLargestGroup = 256;
  int64_t group = std::gcd(kLargestGroup, columns);
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) group = std::gcd(group, encoding.fields[node.field].cell.columns);
    }
  }
  return group;
}

// The table that also serves as the output layer. It is the one with the most rows, in a model that
// has no such layer of its own.
std::string TiedEmbeddingOf(const Archive& input) {
  std::pair<int64_t, std::string> largest;
  for (const std::string& name : input.names()) {
    const Layout layout = input.Describe(name)->layout;
    const Role role = RoleOf(name, layout.shape());
    if (role == Role::kOutput) return "";
    if (role == Role::kEmbedding) largest = std::max(largest, {layout.shape()[0], name});
  }
  return largest.second;
}

class TorchChooser final : public LayoutChooser {
 public:
  TorchChooser(std::string isa, DType scale_dtype)
      : isa_(std::move(isa)), scale_dtype_(scale_dtype) {}

  absl::StatusOr<std::string> Start(const Archive& input) override {
    tied_ = TiedEmbeddingOf(input);
    return Cat("PyTorch on ", isa_, ", with ", scale_dtype_, " activations");
  }

  // A tensor that is not packed is asked for as it is, since another chooser may pack it.
  absl::StatusOr<Packing> Choose(const Archive& input, const std::string& name) override {
    TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, input.Describe(name));
    const Layout& own = stored.layout;
    if (!own.is_encoded()) return Packing{};
    const auto stays = [&](std::string_view why) {
      return Packing{.layout = own, .note = Cat("left as ", own.format().name(), ", ", why)};
    };
    if (RoleOf(name, own.shape()) == Role::kEmbedding && name != tied_)
      return stays("for looking up rows");
    constexpr int64_t kRowsOfKernel = 16;
    if (own.rank() < 2 || own.shape().end()[-2] % kRowsOfKernel != 0)
      return stays("since the kernel takes only matrices whose rows are a multiple of 16");
    const int64_t group = CommonGroup(*EncodingOf(own.format()), own.shape().back());
    const absl::StatusOr<Format> format = BuiltInEncoding(
        "torch_int4",
        {{"isa", isa_}, {"group_size", Cat(group)}, {"scale_dtype", Cat(scale_dtype_)}});
    if (!format.ok()) return stays("since the kernel has no groups of fewer than 32 columns");
    // Whether the scales and the codes fit depends on the values.
    TFMT_ASSIGN_OR_RETURN(const Tensor values, input.Get(name));
    const absl::StatusOr<Tensor> packed = To(values, *format);
    if (absl::IsFailedPrecondition(packed.status()))
      return stays(Cat("since 4 bits and scales of ", scale_dtype_, " would change values"));
    TFMT_RETURN_IF_ERROR(packed.status());
    if (name != tied_)
      return Packing{.layout = packed->layout(), .note = "packed as " + format->name()};
    return Packing{.layout = packed->layout(),
                   .note = Cat("packed as ", format->name(), " for the output layer, and kept as ",
                               own.format().name(), " for looking up rows"),
                   .other_layouts = {own}};
  }

 private:
  std::string isa_;
  DType scale_dtype_;
  std::string tied_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LayoutChooser>> CreateTorchChooser(std::string_view isa,
                                                                  DType scale_dtype) {
  const std::string name = Trim(isa).empty() ? TorchIsaOfThisProcess() : LowerCase(Trim(isa));
  if (std::ranges::count(kTorchIsas, name) == 0) {
    return AsUsageError(
        Invalid("PyTorch packs for avx512, avx2 and default, not for ", Quoted(isa)));
  }
  if (scale_dtype != DType::kF32 && scale_dtype != DType::kBF16 && scale_dtype != DType::kF16) {
    return AsUsageError(
        Invalid("PyTorch's int4 kernel takes scales of f32, bf16 or f16, not ", scale_dtype));
  }
  return std::make_unique<TorchChooser>(name, scale_dtype);
}

}  // namespace tfmt
