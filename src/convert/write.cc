// The last step of a conversion: carrying out its decisions, one tensor at a time.

#include "convert/compare.h"
#include "convert/conversion.h"
#include "convert/output.h"
#include "io/archive/internals.h"
#include "io/values/losses.h"
#include "tfmt/element.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"

namespace tfmt {
namespace {

absl::StatusOr<double> QuantizingError(const Tensor& values, DType dtype,
                                       const QuantizeOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Tensor quantized, Quantize(values, Format(), dtype, options));
  TFMT_ASSIGN_OR_RETURN(const auto difference, CompareValues(values, quantized));
  return difference ? difference->relative_rms : 0;
}

}  // namespace

absl::StatusOr<Tensor> CheckedValues(const Archive& input, const Decision& decision,
                                     bool requantize, const AllowedLosses& allow) {
  TFMT_ASSIGN_OR_RETURN(Tensor values, decision.load
                                           ? decision.load()
                                           : ValuesOrBytes(input, std::string(decision.source)));
  const Layout& layout = decision.layout();
  const auto subject = [&] { return "tensor " + Quoted(decision.source); };
  const absl::Status lost = decision.quantize ? CheckCarriedFields(values, Format(), allow)
                                              : CheckLosses(values, layout, allow, requantize);
  if (!lost.ok()) return Within(subject(), lost);
  if (decision.importance != nullptr)
    return Within(subject(), Quantize(values, layout.format(), *decision.importance));
  const bool has_codes = values.layout().is_encoded() || values.quantization() != nullptr;
  if (!requantize || !has_codes || !layout.is_encoded()) return values;
  return Within(subject(), Requantize(values, layout.format()));
}

absl::StatusOr<Quantization> CheckedQuantization(const Tensor& values, const Decision& decision,
                                                 const AllowedLosses& allow) {
  const DType dtype = decision.layout().dtype();
  QuantizeOptions options = *decision.quantize;
  TFMT_ASSIGN_OR_RETURN(Quantization chosen, ChooseQuantization(values, dtype, options));
  if (options.scale_dtype != DType::kF16 || allow.contains(Loss::kValues) ||
      values.layout().element_count() == 0)
    return chosen;
  // Rounding up to f16 can double only a scale that is near the smallest f16.
  TFMT_ASSIGN_OR_RETURN(const Tensor least, Min(chosen.scales));
  if (*GetElement<double>(least, {}) > 0x1p-22) return chosen;
  TFMT_ASSIGN_OR_RETURN(const double error, QuantizingError(values, dtype, options));
  options.scale_dtype = DType::kF32;
  TFMT_ASSIGN_OR_RETURN(const double usual_error, QuantizingError(values, dtype, options));
  const Underflow underflow = {error, usual_error};
  if (!underflow.is_harmful()) return chosen;
  return RefuseUnderflow(Cat(dtype, "(scale_dtype=f16)"), underflow);
}

std::vector<Export> Conversion::Exports() const {
  std::vector<Export> exports;
  // The last tensor that was loaded. Its pages are released when the next one's turn comes.
  const auto loaded = std::make_shared<std::optional<std::string>>();
  for (const Decision& decision : decisions_) {
    if (decision.is_left_out()) continue;
    const Catalog::Entry& entry = ArchiveInternals::EntryOf(input(), decision.source);
    const std::optional<UnknownArray>& unknown = entry.attributes().unknown;
    const auto load = [this, loaded, &decision] {
      if (*loaded) ReleasePages(input(), **loaded);
      *loaded = decision.source;
      return CheckedValues(input(), decision, requantize_, target_.allow);
    };
    exports.push_back({decision.name, decision.layout(), load,
                       unknown ? std::make_shared<UnknownArray>(*unknown) : nullptr,
                       entry.variants[0].layout->dtype() != decision.layout().dtype()});
  }
  return exports;
}

absl::Status Conversion::WriteArchive(const ExportTarget& target) const {
  TFMT_ASSIGN_OR_RETURN(const auto writer, CreateTfmtWriter(target));
  Copier copier(input(), *writer);
  for (const Decision& decision : decisions_) {
    if (decision.is_left_out()) continue;
    const std::string source(decision.source);
    TFMT_ASSIGN_OR_RETURN(const Tensor values,
                          CheckedValues(input(), decision, requantize_, target_.allow));
    StoreAs as;
    for (const auto& layout : decision.layouts) as.layouts.push_back(*layout);
    if (decision.quantize) {
      TFMT_ASSIGN_OR_RETURN(
          as.quantization,
          Within("tensor " + Quoted(source), CheckedQuantization(values, decision, target_.allow)));
    }
    TFMT_RETURN_IF_ERROR(copier.Copy(source, decision.name, values, as));
    for (const std::string& key : KeptOpaqueForms(input(), decision))
      TFMT_RETURN_IF_ERROR(copier.CopyOpaque(source, decision.name, key));
  }
  return writer->Commit();
}

absl::StatusOr<Warnings> Conversion::Write(const ProgressCallback& progress) const {
  OutputSize size;
  for (const Decision& decision : decisions_) {
    if (decision.is_left_out()) continue;
    size.input_bytes += input().Describe(decision.source)->total_bytes;
    for (const auto& layout : decision.layouts) size.output_bytes += layout->size_bytes();
  }
  Warnings notes = notes_;
  TFMT_RETURN_IF_ERROR(
      WriteOutput(target_, size, progress, [&](const ExportTarget& target) -> absl::Status {
        if (target_.type == FileType::kTfmt) return WriteArchive(target);
        TFMT_ASSIGN_OR_RETURN(const Warnings more, SaveExports(target, Exports()));
        notes.insert(notes.end(), more.begin(), more.end());
        return absl::OkStatus();
      }));
  return notes;
}

}  // namespace tfmt
