// Packing weights as ggml's CPU kernels read them.

#include <algorithm>

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "base/status.h"
#include "encoding/built_in/kinds.h"
#include "io/foreign/gguf/gguf.h"
#include "tfmt/pack.h"

namespace tfmt {
namespace {

struct GgmlPlatform {
  std::string isa;
  std::vector<std::string> repacks;
};

// The repack that llama.cpp picks for each type. All other types stay as GGUF has them.
std::vector<GgmlPlatform> GgmlPlatforms() {
  return {
      {"avx2", {"q4_0_8x8", "q4_k_8x8", "iq4_nl_8x8", "mxfp4_8x8"}},
      {"avx512", {"q4_0_8x8", "q4_k_8x8", "iq4_nl_8x8", "mxfp4_8x8", "q2_k_8x8"}},
      {"dotprod",
       {"q4_0_4x4", "q8_0_4x4", "iq4_nl_4x4", "mxfp4_4x4", "q4_k_8x4", "q5_k_8x4", "q6_k_8x4"}},
      {"i8mm",
       {"q4_0_4x8", "q8_0_4x8", "iq4_nl_4x4", "mxfp4_4x4", "q4_k_8x8", "q5_k_8x8", "q6_k_8x8"}}};
}

// Empty if ggml repacks nothing here.
std::string GgmlIsaOfThisCpu() {
#ifdef __aarch64__
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) return "i8mm";
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? "dotprod" : "";
#else
  return __builtin_cpu_supports("avx512f") ? "avx512"
         : __builtin_cpu_supports("avx2")  ? "avx2"
                                           : "";
#endif
}

// llama.cpp repacks only the operands of its matrix products: matrices, and stacks of experts. It
// reads other stacks, such as attn_k_b with one matrix for each head, as GGUF has them.
bool IsMatrixOrExperts(std::string_view name, DimSpan shape) {
  // ggml does not count outer axes of extent 1.
  while (shape.size() > 1 && shape.front() == 1) shape.remove_prefix(1);
  return shape.size() == (name.ends_with("exps.weight") ? 3 : 2);
}

// Whether this is GGUF's name for a table whose rows are looked up.
bool IsLookedUp(std::string_view name) {
  constexpr std::string_view kEndings[] = {"embd.weight",
                                           "embed_tokens.weight",
                                           "token_types.weight",
                                           "attn_rel_b.weight",
                                           "_ape.weight",
                                           "markov_w1.weight",
                                           "selector_predecessor.weight",
                                           "selector_successor.weight"};
  return std::any_of(std::begin(kEndings), std::end(kEndings),
                     [&](auto ending) { return name.ends_with(ending); });
}

class GgmlChooser final : public LayoutChooser {
 public:
  explicit GgmlChooser(GgmlPlatform platform) : platform_(std::move(platform)) {}

  absl::StatusOr<std::string> Start(const Archive& /*input*/) override {
    return "ggml on " + platform_.isa;
  }

  // A tensor that is not repacked is asked for as GGUF has it, since another chooser may repack it.
  absl::StatusOr<Packing> Choose(const Archive& input, const std::string& name) override {
    TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, input.Describe(name));
    const std::optional<Format> type = GgmlFormatOf(stored.layout.format());
    if (!type) return Packing{};
    const DimSpan shape = stored.layout.shape();
    TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(DType::kF32, shape, *type));
    const auto repack =
        std::find_if(platform_.repacks.begin(), platform_.repacks.end(),
                     [&](auto& each) { return GgmlTypeOfRepack(each) == (*type)->kind(); });
    const auto stays = [&](std::string_view why) {
      return Packing{.layout = plain, .note = Cat("left as ", type->name(), ", ", why)};
    };
    if (repack == platform_.repacks.end())
      return stays("which ggml does not repack for this instruction set");
    const bool is_output = name == "token_embd.weight" && !input.Contains("output.weight");
    if (IsLookedUp(name) && !is_output) return stays("for looking up rows");
    if (!IsMatrixOrExperts(name, shape))
      return stays("since ggml repacks only matrices and stacks of experts");
    const absl::StatusOr<Layout> packed =
        Layout::Create(DType::kF32, shape, *BuiltInEncoding(*repack));
    if (!packed.ok()) return stays(Cat("in a shape that ", *repack, " does not fit"));
    if (!is_output) return Packing{.layout = *packed, .note = "packed as " + *repack};
    return Packing{.layout = *packed,
                   .note = Cat("packed as ", *repack, " for the output layer, and kept as ",
                               type->name(), " for looking up rows"),
                   .other_layouts = {plain}};
  }

 private:
  GgmlPlatform platform_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LayoutChooser>> CreateGgmlChooser(std::string_view isa) {
  const std::string name = Trim(isa).empty() ? GgmlIsaOfThisCpu() : LowerCase(Trim(isa));
  for (GgmlPlatform& platform : GgmlPlatforms()) {
    if (platform.isa == name) return std::make_unique<GgmlChooser>(std::move(platform));
  }
  return AsUsageError(Invalid("ggml repacks for avx2, avx512, dotprod and i8mm, not for ",
                              name.empty() ? "this CPU" : Quoted(isa)));
}

}  // namespace tfmt
