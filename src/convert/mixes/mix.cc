#include "convert/mixes/mix.h"

#include <algorithm>

#include "base/status.h"
#include "convert/mixes/presets.h"
#include "convert/runtimes/runtime.h"
#include "encoding/built_in/kinds.h"
#include "encoding/encoding.h"
#include "io/foreign/gguf/gguf.h"
#include "io/system/system.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

// The type that a weight of `shape` gets if `asked` is wanted. As in llama-quantize, one that the
// blocks do not fit gets a type with shorter blocks, or else f16.
MixedType TypeThatFits(Format asked, DimSpan shape, const Runtime& llama_cpp) {
  if (Layout::Create(DType::kF32, shape, asked).ok()) return {.encoding = asked};
  const Exception misfit = {Exception::Cause::kUnsuited,
                            Cat("the blocks of ", asked.name(), " do not fit")};
  for (const Format other : llama_cpp.Fallbacks(asked)) {
    if (Layout::Create(DType::kF32, shape, other).ok())
      return {.encoding = other, .exception = misfit};
  }
  return {.dtype = DType::kF16, .exception = misfit};
}

absl::StatusOr<Mix> MixOfPreset(const Preset& preset, const InputModel& model,
                                const Selection& selection, bool has_imatrix) {
  if (!WritableEncoding(preset.type)) {
    return AsUsageError(Invalid("the mix ", preset.name, " needs the type ", preset.type,
                                ", which tfmt cannot write; it can write the mixes ",
                                Preset::WritableNames()));
  }
  std::vector<Weight> weights;
  TFMT_ASSIGN_OR_RETURN(Mix mix,
                        Mix::Blank(Cat("the mix ", preset.name), model, selection, weights));
  mix.file_type = preset.file_type;
  std::vector<PresetWeight> named;
  for (const Weight& weight : weights)
    named.push_back({selection.output_names[weight.number], weight.shape.back()});
  const auto types = PresetTypes(preset, named, model.archive().metadata_in_place(), has_imatrix);
  const std::unique_ptr<Runtime> llama_cpp = NewLlamaCppRuntime(model);
  for (const Weight& weight : weights) {
    const std::string_view type = types.at(selection.output_names[weight.number]);
    mix.types[weight.number] = TypeThatFits(*BuiltInEncoding(type), weight.shape, *llama_cpp);
  }
  return mix;
}

// The type that `theirs` has, for the tensor `own`.
MixedType CopiedType(const StoredTensor& theirs, const Candidate& own, const Runtime& llama_cpp) {
  const Layout& layout = theirs.layout;
  const Layout& stored = own.stored.layout;
  if (!IsReal(own.stored) || (!theirs.unknown && !IsReal(theirs))) return {};
  if (!theirs.unknown && layout.format() == stored.format() && layout.dtype() == stored.dtype())
    return {};
  const Format format = GgmlFormatOf(layout.format()).value_or(Format());
  if (theirs.unknown || (format.is_encoded() && !WritableEncoding(format.name()))) {
    return {.refusal =
                Invalid("the mix gives it the type ",
                        theirs.unknown ? Printable(theirs.unknown->dtype) : format.name(),
                        ", which tfmt cannot write; give such tensors another, as in --format ",
                        Quoted(Cat(own.source, "=q3_k")))};
  }
  const std::optional<Objection> objection = llama_cpp.ObjectionTo(own, layout.dtype(), format);
  if (objection && objection->level == Objection::Level::kUnloadable)
    return {.exception = {Exception::Cause::kRuntime, objection->why}};
  return format.is_encoded() ? TypeThatFits(format, stored.shape(), llama_cpp)
                             : MixedType{.dtype = layout.dtype()};
}

absl::StatusOr<Mix> MixOfFile(const std::string& path, const InputModel& model,
                              const Selection& selection) {
  Mix mix = {"the mix of " + Quoted(path), {}};
  TFMT_ASSIGN_OR_RETURN(const Archive other, Within("the mix", Archive::Open(path)));
  if (other.type() != FileType::kGguf)
    return Invalid(Quoted(path), " is no GGUF file, so it has no mix of ggml's types to copy");
  const std::unique_ptr<Runtime> llama_cpp = NewLlamaCppRuntime(model);
  const std::vector<std::string>& names = selection.output_names;
  if (std::ranges::none_of(names, [&](const std::string& name) { return other.Contains(name); }))
    return Invalid(mix.rule, " fits no tensor, since the two files have no name in common");
  for (size_t i = 0; i < names.size(); ++i) {
    const absl::StatusOr<StoredTensor> theirs = other.Describe(names[i]);
    const StoredTensor stored = *model.archive().Describe(selection.input_names[i]);
    mix.types.push_back(
        theirs.ok() ? CopiedType(*theirs, {selection.input_names[i], names[i], stored}, *llama_cpp)
                    : MixedType{.exception = {Exception::Cause::kUnsuited,
                                              Cat(Quoted(path), " has no such tensor")}});
  }
  mix.file_type = FindInteger(other.metadata_in_place(), "general.file_type");
  return mix;
}

}  // namespace

std::optional<Format> WritableEncoding(std::string_view name) {
  const absl::StatusOr<Format> format = BuiltInEncoding(name);
  if (!format.ok() || EncodingOf(*format)->fit.rule == Encoding::Rule::kNone) return std::nullopt;
  return *format;
}

absl::StatusOr<Mix> Mix::Blank(std::string rule, const InputModel& model,
                               const Selection& selection, std::vector<Weight>& weights) {
  const std::vector<std::string>& names = selection.output_names;
  Mix mix = {std::move(rule), std::vector<MixedType>(names.size())};
  if (!model.IsForLlamaCpp() &&
      std::ranges::none_of(names, [](auto& name) { return name.starts_with("blk."); })) {
    return Invalid(mix.rule, " is for a model whose tensors have llama.cpp's names, such as ",
                   "'blk.0.attn_q.weight'; convert a model's folder with --llama-cpp DIR, or ",
                   "choose encodings with --format");
  }
  const std::unique_ptr<Runtime> llama_cpp = NewLlamaCppRuntime(model);
  const Format any_encoding = *BuiltInEncoding("q8_0");
  for (size_t i = 0; i < names.size(); ++i) {
    const StoredTensor stored = *model.archive().Describe(selection.input_names[i]);
    const DimSpan shape = stored.layout.shape();
    if (!IsReal(stored) || shape.size() < 2 || stored.layout.element_count() <= shape.back() ||
        !names[i].ends_with("weight"))
      continue;
    const Candidate tensor = {selection.input_names[i], names[i], stored};
    if (const auto objection = llama_cpp->ObjectionTo(tensor, DType::kF32, any_encoding)) {
      mix.types[i].exception = {Exception::Cause::kRuntime, objection->why};
    } else {
      weights.push_back({i, {shape.begin(), shape.end()}});
    }
  }
  if (weights.empty()) return Invalid(mix.rule, " finds no matrix to quantize");
  return mix;
}

absl::StatusOr<Mix> Mix::Read(const std::string& choice, const InputModel& model,
                              const Selection& selection, bool has_imatrix) {
  if (const Preset* preset = Preset::Find(choice))
    return MixOfPreset(*preset, model, selection, has_imatrix);
  if (NameIsTaken(choice) || choice.find_first_of("./") != std::string::npos)
    return MixOfFile(choice, model, selection);
  if (ParseDType(Trim(choice)).ok())
    return AsUsageError(
        Invalid(Quoted(choice), " is a dtype and not a mix; give it as the dtype (--dtype)"));
  return AsUsageError(Invalid("there is no mix ", Quoted(choice), "; give a GGUF file, or one of ",
                              Preset::WritableNames()));
}

}  // namespace tfmt
