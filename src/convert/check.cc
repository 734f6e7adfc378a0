// The second step of a conversion: refusing the losses that show in its decisions.

#include "base/loss.h"
#include "convert/conversion.h"
#include "convert/mixes/budget.h"
#include "convert/notes.h"
#include "convert/output_metadata.h"
#include "convert/own_input.h"
#include "io/archive/file_type.h"
#include "io/archive/internals.h"
#include "io/foreign/npy.h"
#include "io/values/losses.h"

namespace tfmt {
namespace {

// What a tensor has that only a .tfmt file holds, or "".
std::string_view AttributeOf(const Catalog::Attributes& attributes) {
  if (attributes.sequences) return "lengths";
  if (attributes.set) return "members";
  if (!attributes.axis_names.empty()) return "axis names";
  return attributes.compute_dtype ? "compute dtype" : "";
}

// Variants must have the same values, so only the first can be quantized from floats.
absl::Status CheckVariants(const Decision& decision, const StoredTensor& stored) {
  if (decision.layout().is_encoded() || stored.layout.is_encoded() || stored.quantized)
    return absl::OkStatus();
  for (const auto& layout : decision.layouts) {
    if (!layout->is_encoded()) continue;
    return Invalid(
        "a variant in ", layout->format().name(),
        " would have other values than the first one; make the encoding the tensor's format");
  }
  return absl::OkStatus();
}

// Refuses an output that is the importance matrix, or the file whose mix is copied.
absl::Status CheckKeepsFilesOfRules(const Rules& rules, const std::string& output,
                                    const AllowedLosses& allow) {
  const std::optional<FileId> replaced = FileId::Of(output);
  for (const std::optional<std::string>& path : {rules.imatrix, rules.mix}) {
    if (!path || !replaced || FileId::Of(*path) != replaced) continue;
    return CheckAllowed(allow, Loss::kOverwrite, Quoted(output),
                        " is one of the conversion's inputs; write to another path");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Conversion>> Conversion::Create(
    const Archive& given, const std::string& output, FileType type, const Rules& rules,
    const ConvertOptions& options, const History& history, const Mix* sized) {
  if (options.shard_size) TFMT_RETURN_IF_ERROR(CheckShardedOutput(output));
  TFMT_RETURN_IF_ERROR(CheckKeepsFilesOfRules(rules, output, options.allow));
  if (rules.size && sized == nullptr) {
    const auto plan = [&](const Mix& mix) -> absl::StatusOr<ConversionPlan> {
      TFMT_ASSIGN_OR_RETURN(const auto trial,
                            Create(given, output, type, rules, options, history, &mix));
      return trial->Plan();
    };
    TFMT_ASSIGN_OR_RETURN(const Mix mix, MixForSize(given, rules, options.progress, plan));
    return Create(given, output, type, rules, options, history, &mix);
  }
  // A file of scaled FP8 weights is copied as it lies, unless the output can hold them encoded.
  const bool copies = type != FileType::kTfmt && rules.formats.empty() && rules.dtypes.empty() &&
                      !rules.mix && !rules.size;
  TFMT_ASSIGN_OR_RETURN(const Archive input, copies ? ArchiveInternals::Unjoined(given) : given);
  std::unique_ptr<Conversion> self(new Conversion(input, rules.requantize));
  ExportTarget& target = self->target_;
  target = {.path = output,
            .type = type,
            .shard_size = options.shard_size,
            .allow = options.allow,
            .source_folder = ArchiveInternals::FolderOf(input),
            .old_names = history.old_names};
  if (options.drop_attributes) target.allow.insert(Loss::kAttributes);
  TFMT_ASSIGN_OR_RETURN(Decisions decisions,
                        Decide(self->model_, rules, type, target.allow, sized));
  self->decisions_ = std::move(decisions.tensors);
  self->unarranged_ = std::move(decisions.unarranged);
  self->notes_ = std::move(decisions.notes);

  bool lossy = history.lossy;
  for (const Decision& decision : self->decisions_) {
    const StoredTensor stored = *input.Describe(decision.source);
    lossy = lossy || !IsReversible(decision, stored, rules.requantize);
    if (decision.is_left_out()) continue;
    TFMT_RETURN_IF_ERROR(self->CheckTensor(decision, stored));
    const auto& attributes = ArchiveInternals::EntryOf(input, decision.source).attributes();
    lossy = lossy || (type != FileType::kTfmt && !AttributeOf(attributes).empty());
    if (decision.name != decision.source) {
      const auto earlier = history.old_names.find(std::string(decision.source));
      target.old_names[decision.name] =
          earlier != history.old_names.end() ? earlier->second : std::string(decision.source);
    }
  }
  TFMT_ASSIGN_OR_RETURN(const bool drops_metadata,
                        ChooseMetadata(input, self->decisions_, decisions.record, options, target));
  TFMT_RETURN_IF_ERROR(self->CheckOutput(lossy || drops_metadata));
  NotePadding(input, self->decisions_, self->notes_);
  if (input.type() == FileType::kFolder && !TypeOfPath(output))
    self->notes_.emplace_back("the output is one .tfmt file; end its name in / to write a folder");
  return self;
}

absl::Status Conversion::CheckTensor(const Decision& decision, const StoredTensor& stored) {
  const auto about_it = [&](const absl::Status& status) {
    return status.ok() ? status : Within("tensor " + Quoted(decision.source), status);
  };
  const Layout& layout = decision.layout();
  const DType dtype = layout.dtype();
  const bool is_cast = dtype != stored.layout.dtype();
  if (stored.quantized && is_cast && !IsFloat(dtype) && !decision.quantize) {
    TFMT_RETURN_IF_ERROR(about_it(CheckAllowed(
        target_.allow, Loss::kValues, "a cast to ", dtype,
        " would lose its scales; quantize it again, as in '",
        BitWidth(dtype) <= 8 && dtype != DType::kBool ? dtype : DType::kS8, "(axis=0)'")));
  }
  if (target_.type == FileType::kTfmt) return about_it(CheckVariants(decision, stored));
  if (decision.quantize || (stored.quantized && !is_cast && !layout.is_encoded()))
    return ScalesWouldBeLost(target_.type, decision.source);
  if (target_.type == FileType::kNpz && NpzMemberName(decision.name) != decision.name) {
    notes_.push_back(Cat("the name ", Quoted(decision.name),
                         " is not safe in a zip file, so other programs see it as ",
                         Quoted(NpzMemberName(decision.name))));
  }
  const std::string_view attribute =
      AttributeOf(ArchiveInternals::EntryOf(input(), decision.source).attributes());
  return attribute.empty() ? absl::OkStatus()
                           : about_it(CheckDropsAttribute(attribute, target_.allow));
}

absl::Status Conversion::CheckOutput(bool lossy) {
  TFMT_RETURN_IF_ERROR(CheckIsNoShard(input(), target_.path));
  const std::vector<std::string> files = FilesBehind(input());
  target_.input_files = IdsOf(files);
  if (lossy && ReplacesInput(input(), files, target_)) {
    TFMT_RETURN_IF_ERROR(CheckAllowed(
        target_.allow, Loss::kOverwrite, Quoted(target_.path),
        " is the input, and the output would not hold all of it; write to another path"));
  }
  const std::string& raw_because = model_.catalog().raw_because;
  if (raw_because.empty() || target_.type != FileType::kFolder || target_.old_names.empty() ||
      model_.config().empty())
    return absl::OkStatus();
  return CheckAllowed(target_.allow, Loss::kUnloadable,
                      "tfmt cannot bring the config up to date with new names, because it does "
                      "not know the quantization (",
                      raw_because, ")");
}

}  // namespace tfmt
