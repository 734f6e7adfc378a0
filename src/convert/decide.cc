#include "convert/decide.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/loss.h"
#include "convert/graph_text.h"
#include "convert/judge.h"
#include "convert/mixes/weighing.h"
#include "convert/notes.h"
#include "convert/output_layouts.h"
#include "convert/selection.h"
#include "io/archive/internals.h"
#include "io/values/cast_loss.h"

namespace tfmt {
namespace {

constexpr char kFormatScope[] =
    "the tensors of the format's rank. An encoding applies to the encoded tensors, or if there are "
    "none, to the floating-point matrices that its blocks fit";
constexpr char kDTypeScope[] =
    "the floating-point tensors. With an axis or groups, it applies only to those of rank 2 or "
    "more";

// The values of all rules that choose a tensor's form.
struct RuleValues {
  static absl::StatusOr<RuleValues> Parse(const Rules& rules) {
    RuleValues values;
    TFMT_ASSIGN_OR_RETURN(values.formats, ParseValues("format", rules.formats, ParseFormatRule));
    TFMT_ASSIGN_OR_RETURN(values.variants,
                          ParseValues("variant", rules.variants, ParseVariantRule));
    TFMT_ASSIGN_OR_RETURN(values.dtypes, ParseValues("dtype", rules.dtypes, ParseDTypeRule));
    values.has_mix = rules.mix || rules.size;
    for (size_t i = 0; i < values.formats.size() && values.has_mix; ++i) {
      if (rules.formats[i].glob || !values.formats[i].format.value_or(Format()).is_encoded())
        continue;
      return AsUsageError(Invalid(RuleText("format", rules.formats[i]), " and the ",
                                  rules.mix ? "mix" : "size", " would both ",
                                  "choose every type; give the rule a glob, or leave one out"));
    }
    return values;
  }

  std::vector<Format> Encodings() const {
    std::vector<Format> encodings;
    for (const FormatRule& rule : formats) {
      if (rule.format && rule.format->is_encoded()) encodings.push_back(*rule.format);
    }
    return encodings;
  }

  bool ChangeValues() const {
    return has_mix || !Encodings().empty() ||
           std::any_of(dtypes.begin(), dtypes.end(), [](auto& rule) { return rule.dtype; });
  }

  std::vector<FormatRule> formats;
  std::vector<FormatRule> variants;
  std::vector<DTypeRule> dtypes;
  bool has_mix = false;
};

// Refuses the rules that are wrong for the whole input, whichever tensors they would hit.
absl::Status CheckWholeInput(const Judge& judge, const RuleValues& values) {
  if (const auto why = judge.runtime.ObjectionToInput())
    TFMT_RETURN_IF_ERROR(CheckAllowed(judge.allow, Loss::kUnloadable, *why));
  const std::string& raw_because = judge.model.catalog().raw_because;
  if (!raw_because.empty() && values.ChangeValues()) {
    TFMT_RETURN_IF_ERROR(CheckAllowed(
        judge.allow, Loss::kValues, "the input's quantized weights are raw arrays (", raw_because,
        "), so a dtype or an encoding would take their codes for weights; copy it with no such "
        "rule, or decode it with the program that quantized it"));
  }
  for (const Format encoding : values.Encodings()) {
    if (const auto why = judge.runtime.ObjectionToEncoding(encoding))
      TFMT_RETURN_IF_ERROR(CheckAllowed(judge.allow, Loss::kUnloadable, *why));
  }
  return absl::OkStatus();
}

absl::Status CheckHoldsMix(std::optional<FileType> output) {
  if (!output || output == FileType::kGguf || output == FileType::kTfmt) return absl::OkStatus();
  return AsUsageError(
      Invalid("a mix or a size gives ggml's types, which only a .gguf or a .tfmt file holds; for ",
              "a folder, give an encoding such as --format mlx"));
}

class Decider {
 public:
  Decider(const Judge& judge, const RuleValues& values, const Selection& selection, const Mix* mix,
          std::optional<FileType> output)
      : judge_(judge),
        values_(values),
        encodings_(values.Encodings()),
        selection_(selection),
        mix_(mix),
        layouts_(output) {}

  absl::Status IndexRules(const Rules& rules) {
    const std::vector<std::string>& names = selection_.input_names;
    TFMT_ASSIGN_OR_RETURN(formats_, RuleList::Create("format", kFormatScope, rules.formats, names));
    TFMT_ASSIGN_OR_RETURN(variants_,
                          RuleList::Create("variant", kFormatScope, rules.variants, names));
    TFMT_ASSIGN_OR_RETURN(dtypes_, RuleList::Create("dtype", kDTypeScope, rules.dtypes, names));
    return absl::OkStatus();
  }

  // `number` is the tensor's place in the selection. A layout that the output cannot hold is kept
  // for Finish to refuse, since a mistake in the rules is the likelier cause.
  absl::Status DecideTensor(size_t number, Decision& decision) {
    const Archive& input = judge_.model.archive();
    const StoredTensor stored = *input.Describe(decision.source);
    const Candidate tensor = {decision.source, decision.name, stored, judge_.requantize};
    const std::string subject = "tensor " + Quoted(decision.source);
    Form form = {stored.layout.dtype()};
    if (decision.source != kGraphTextTensor) {
      TFMT_ASSIGN_OR_RETURN(form, Within(subject, ApplyRules(number, tensor, decision)));
    }
    auto layouts = layouts_.Of(ArchiveInternals::EntryOf(input, decision.source), form);
    unheld_.Update(Within(subject, layouts.status()));
    if (layouts.ok()) decision.layouts = *std::move(layouts);
    return absl::OkStatus();
  }

  absl::Status Finish(bool writes, Warnings& notes) const {
    for (const RuleList* list : {&formats_, &variants_, &dtypes_}) {
      TFMT_RETURN_IF_ERROR(list->CheckGlobsApply());
      if (writes) TFMT_RETURN_IF_ERROR(list->CheckBareRulesApply());
    }
    if (writes) {
      dtypes_.NoteOverridden(notes);
      formats_.NoteOverridden(notes);
    }
    return unheld_;
  }

 private:
  using FormatChoice = RuleList::Choice<std::optional<Format>>;

  absl::StatusOr<FormatChoice> ChooseFormats(RuleList& list, const std::vector<FormatRule>& rules,
                                             size_t number, const Candidate& tensor, DType dtype) {
    return list.Choose<std::optional<Format>>(number, [&](size_t rule, Aim aim) {
      return judge_.OfFormat(rules[rule], aim, tensor, dtype, dtypes_.HasGlobFor(number));
    });
  }

  // What the mix asks for a tensor, or null if a rule with a glob has its say.
  const MixedType* MixedTypeOf(size_t number, bool has_format) const {
    const bool is_claimed =
        dtypes_.HasGlobFor(number) || (has_format && formats_.HasGlobFor(number));
    return mix_ == nullptr || is_claimed ? nullptr : &mix_->types[number];
  }

  absl::StatusOr<Form> ApplyRules(size_t number, const Candidate& tensor, Decision& decision) {
    const Layout& stored = tensor.stored.layout;
    TFMT_ASSIGN_OR_RETURN(const auto dtype,
                          dtypes_.Choose<DTypeRule>(number, [&](size_t rule, Aim aim) {
                            return judge_.OfDType(values_.dtypes[rule], aim, tensor);
                          }));
    const DTypeRule cast = dtype.values.empty() ? DTypeRule() : dtype.values[0];
    Form form = {cast.dtype.value_or(stored.dtype())};
    TFMT_ASSIGN_OR_RETURN(const FormatChoice format,
                          ChooseFormats(formats_, values_.formats, number, tensor, form.dtype));
    if (!format.values.empty()) form.format = format.values[0];
    const MixedType* mixed = MixedTypeOf(number, !format.values.empty());
    if (mixed != nullptr) TFMT_RETURN_IF_ERROR(mixed->refusal);
    if (mixed != nullptr && (mixed->encoding || mixed->dtype)) {
      form = {.dtype = mixed->dtype.value_or(DType::kF32),
              .format = mixed->encoding,
              .decodes = stored.is_encoded() && mixed->dtype};
      decision.rule = mix_->rule;
      decision.exception = mixed->exception;
    } else if (form.format && form.format->is_encoded()) {
      form.dtype = DType::kF32;
      decision.rule = format.rule;
      decision.exception = format.exception;
    } else {
      form.decodes = stored.is_encoded() && (cast.dtype || form.format);
      decision.quantize = cast.quantize;
      const bool both = !format.rule.empty() && !dtype.rule.empty();
      decision.rule = Cat(dtype.rule, both ? " and " : "", format.rule);
      decision.exception = dtype.exception ? dtype.exception : format.exception;
      if (mixed != nullptr && !decision.exception && decision.rule.empty())
        decision.exception = mixed->exception;
      if (stored.is_encoded() && !form.decodes)
        TFMT_RETURN_IF_ERROR(KeepEncoding(tensor, format.exception, form));
    }
    TFMT_ASSIGN_OR_RETURN(const FormatChoice variants,
                          ChooseFormats(variants_, values_.variants, number, tensor, form.dtype));
    for (auto variant = variants.values.rbegin(); variant != variants.values.rend(); ++variant)
      form.variants.push_back(**variant);
    if (!decision.exception) decision.exception = variants.exception;
    return form;
  }

  // For an encoded tensor that no rule changes. If a rule skipped it, and its encoding cannot stand
  // beside that rule's, it is decoded, which keeps its values.
  absl::Status KeepEncoding(const Candidate& tensor, const Exception& skipped, Form& form) const {
    const Format own = tensor.stored.layout.format();
    form.decodes = skipped && std::any_of(encodings_.begin(), encodings_.end(), [&](Format asked) {
                     return !judge_.runtime.Mixes(own, asked);
                   });
    if (form.decodes) return absl::OkStatus();
    const std::optional<Objection> objection = judge_.runtime.ObjectionTo(tensor, DType::kF32, own);
    if (!objection || objection->level != Objection::Level::kUnloadable ||
        judge_.model.archive().type() == layouts_.output())
      return absl::OkStatus();
    return CheckAllowed(judge_.allow, Loss::kUnloadable, "it is in ", own.name(), ", but ",
                        objection->why, "; decode it (--dtype ", Quoted(Cat(tensor.source, "=f32")),
                        ")");
  }

  const Judge& judge_;
  const RuleValues& values_;
  std::vector<Format> encodings_;
  const Selection& selection_;
  const Mix* mix_;
  OutputLayouts layouts_;
  RuleList formats_;
  RuleList variants_;
  RuleList dtypes_;
  absl::Status unheld_;
};

// An array such as input_scale means nothing once its layer leaves its encoding.
void LeaveOutStaleArrays(const InputModel& model, std::vector<Decision>& decisions) {
  const auto& owners = model.catalog().quantization_arrays;
  if (owners.empty()) return;
  std::set<std::string_view> changed;
  for (const Decision& decision : decisions) {
    const Layout& old =
        *ArchiveInternals::EntryOf(model.archive(), decision.source).variants[0].layout;
    if (old.is_encoded() && !decision.is_left_out() && decision.layout().format() != old.format())
      changed.insert({decision.source, ""});
  }
  for (Decision& decision : decisions) {
    const auto owner = owners.find(std::string(decision.source));
    if (owner != owners.end() && changed.contains(owner->second) && !decision.is_left_out())
      decision.LeaveOut("such arrays belong to the input's quantization");
  }
}

}  // namespace

absl::Status Arrange(const InputModel& model, FileType output, const AllowedLosses& allow,
                     std::vector<Decision>& decisions) {
  TFMT_RETURN_IF_ERROR(UpdateGraphText(model.archive(), decisions, allow));
  return RuntimeFor(model, output)->Arrange(decisions, allow);
}

absl::StatusOr<Decisions> Decide(const InputModel& model, const Rules& rules,
                                 std::optional<FileType> output, const AllowedLosses& allow,
                                 const Mix* sized) {
  TFMT_ASSIGN_OR_RETURN(const RuleValues values, RuleValues::Parse(rules));
  const std::vector<std::string>& names = model.archive().names();
  TFMT_ASSIGN_OR_RETURN(const Selection selection, SelectTensors(names, rules));
  const std::vector<std::string>& selected = selection.input_names;
  const bool has_encoded = std::any_of(selected.begin(), selected.end(), [&](const auto& name) {
    return ArchiveInternals::EntryOf(model.archive(), name).variants[0].layout->is_encoded();
  });
  const std::unique_ptr<Runtime> runtime = RuntimeFor(model, output.value_or(FileType::kTfmt));
  const Judge judge = {model, *runtime, allow, rules.requantize, has_encoded, output.has_value()};
  TFMT_RETURN_IF_ERROR(CheckWholeInput(judge, values));

  TFMT_ASSIGN_OR_RETURN(const Weighing weighing, Weighing::Create(model, rules.imatrix));
  std::optional<Mix> mix;
  if (values.has_mix) TFMT_RETURN_IF_ERROR(CheckHoldsMix(output));
  if (rules.mix) {
    TFMT_ASSIGN_OR_RETURN(mix, Mix::Read(*rules.mix, model, selection, rules.imatrix.has_value()));
  }

  Decider decider(judge, values, selection, mix ? &*mix : sized, output);
  const absl::Status indexed = decider.IndexRules(rules);
  TFMT_RETURN_IF_ERROR(
      selected.size() < names.size() ? Within("among the selected tensors", indexed) : indexed);
  Decisions decisions;
  decisions.tensors.reserve(names.size());
  size_t number = 0;
  for (const std::string& name : names) {
    if (number == selected.size() || selected[number] != name) {
      decisions.tensors.push_back({.source = name, .name = name, .rule = "--only or --exclude"});
      continue;
    }
    decisions.tensors.push_back({name, selection.output_names[number]});
    TFMT_RETURN_IF_ERROR(decider.DecideTensor(number++, decisions.tensors.back()));
  }
  TFMT_RETURN_IF_ERROR(decider.Finish(output.has_value(), decisions.notes));
  LeaveOutStaleArrays(model, decisions.tensors);
  std::vector<Decision> unarranged = decisions.tensors;
  TFMT_RETURN_IF_ERROR(Arrange(model, output.value_or(FileType::kTfmt), allow, decisions.tensors));
  if (std::ranges::any_of(decisions.tensors,
                          [](const Decision& each) { return each.load != nullptr; }))
    decisions.unarranged = std::move(unarranged);
  NoteExceptions(model.archive(), decisions.tensors, output.has_value(), decisions.notes);
  TFMT_ASSIGN_OR_RETURN(const bool is_weighed,
                        weighing.Apply(rules, decisions.tensors, decisions.notes));
  if (is_weighed) decisions.record = weighing.file()->Record();
  if (mix && mix->file_type)
    decisions.record.pairs.push_back({"general.file_type", {std::vector{*mix->file_type}}});
  return decisions;
}

bool IsReversible(const Decision& decision, const StoredTensor& stored, bool requantize) {
  if (decision.is_left_out() || decision.quantize) return false;
  const Layout& layout = decision.layout();
  if (!layout.is_encoded()) {
    return !stored.layout.is_encoded() &&
           CastIsExact(stored.layout.dtype(), stored.quantized, layout.dtype());
  }
  const bool has_codes = stored.layout.is_encoded() || stored.quantized;
  return has_codes && (!requantize || layout.format() == stored.layout.format());
}

absl::StatusOr<std::vector<Layout>> ParameterLayouts(const Decision& decision) {
  const QuantizeOptions& options = *decision.quantize;
  const DimSpan shape = decision.layout().shape();
  Dims scales(shape.size(), 1);
  if (options.axis || options.group_size) {
    const int rank = decision.layout().rank();
    const int axis = (options.axis.value_or(rank > 1 ? 1 : 0) + rank) % rank;
    if (options.group_size) scales.assign(shape.begin(), shape.end());
    scales[axis] = CeilDiv(shape[axis], options.group_size.value_or(1));
  }
  std::vector<Layout> layouts;
  TFMT_ASSIGN_OR_RETURN(Layout own, Layout::Create(options.scale_dtype, scales));
  layouts.push_back(std::move(own));
  const DType dtype = decision.layout().dtype();
  if (options.scale == ScaleRule::kAsymmetric || !IsSigned(dtype))
    layouts.push_back(*Layout::Create(dtype, scales));
  return layouts;
}

}  // namespace tfmt
