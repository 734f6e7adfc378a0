#include "convert/decision_feed.h"

#include <atomic>
#include <map>
#include <mutex>

#include "convert/compare.h"
#include "convert/output.h"
#include "io/archive/internals.h"
#include "io/system/checksum.h"
#include "io/values/cast_loss.h"
#include "io/values/losses.h"
#include "tfmt/element.h"
#include "tfmt/encoding.h"
#include "tfmt/reduce.h"

namespace tfmt {

struct DecisionExports::Shared {
  // A short text that stands for the layout, with the description of its encoding.
  const std::string& DigestOf(const Layout& layout) {
    std::string& digest = digests[&layout];
    if (!digest.empty()) return digest;
    const std::string bytes = SerializeLayout(layout);
    return digest = Cat(Checksum(bytes.data(), std::ssize(bytes)));
  }

  Archive input;
  bool requantize;
  AllowedLosses allow;
  std::map<const Layout*, std::string> digests = {};  // Only the thread that plans uses it.
};

namespace {

absl::StatusOr<double> QuantizingError(const Tensor& values, DType dtype,
                                       const QuantizeOptions& options) {
  TFMT_ASSIGN_OR_RETURN(const Tensor quantized, Quantize(values, Format(), dtype, options));
  TFMT_ASSIGN_OR_RETURN(const auto difference, CompareValues(values, quantized));
  return difference ? difference->relative_rms : 0;
}

absl::StatusOr<Tensor> ValuesOf(const Archive& input, const Decision& decision) {
  return decision.load ? decision.load() : ValuesOrBytes(input, std::string(decision.source));
}

absl::Status CheckLossesOf(const Tensor& values, const Layout& wanted, const Decision& decision,
                           bool requantize, const AllowedLosses& allow) {
  const absl::Status lost = decision.quantize ? CheckCarriedFields(values, Format(), allow)
                                              : CheckLosses(values, wanted, allow, requantize);
  return lost.ok() ? lost : Within("tensor " + Quoted(decision.source), lost);
}

// Casts a few megabytes now, if the result shows that nothing is lost.
std::optional<Tensor> CastAtOnce(const Tensor& values, const Layout& wanted,
                                 const Decision& decision, const AllowedLosses& allow) {
  const bool can = !decision.quantize && wanted.size_bytes() <= 2 * PartBytes() &&
                   !allow.contains(Loss::kValues) && values.shape() == wanted.shape() &&
                   CheckCarriedFields(values, Format(), allow).ok();
  return can ? CastIfHarmless(values, wanted) : std::nullopt;
}

// Quantizes `values` now if a reorder into the decision's layout would not give the right codes.
// They are the tensor from the index `first` of its first axis on.
absl::StatusOr<Tensor> ReadyToReorder(const Tensor& values, int64_t first, const Decision& decision,
                                      bool requantize) {
  const Layout& layout = decision.layout();
  if (decision.importance != nullptr) {
    Tensor importance = *decision.importance;
    if (layout.rank() > 2 && values.shape() != layout.shape()) {
      const int64_t matrices = importance.shape()[0] / layout.shape()[0];
      TFMT_ASSIGN_OR_RETURN(importance, Slice(importance, 0, first * matrices,
                                              (first + values.shape()[0]) * matrices));
    }
    return Within("tensor " + Quoted(decision.source),
                  Quantize(values, layout.format(), importance));
  }
  const bool has_codes = values.layout().is_encoded() || values.quantization() != nullptr;
  if (!requantize || !has_codes || !layout.is_encoded()) return values;
  return Within("tensor " + Quoted(decision.source), Requantize(values, layout.format()));
}

class DecisionFeed final : public Feed {
 public:
  DecisionFeed(std::shared_ptr<DecisionExports::Shared> shared, const Decision& decision)
      : shared_(std::move(shared)),
        decision_(decision),
        entry_(ArchiveInternals::EntryOf(shared_->input, decision.source)) {}

  std::string Recipe() const override {
    std::string recipe = Cat(decision_.name, "\n", decision_.source, "\n",
                             decision_.load ? "made " : "", shared_->DigestOf(stored()));
    for (const auto& layout : decision_.layouts) recipe += " " + shared_->DigestOf(*layout);
    return recipe + HowItIsQuantized(decision_);
  }

  int64_t InputBytes() const override {
    const Catalog& catalog = ArchiveInternals::CatalogOf(shared_->input);
    const bool is_gathered = !entry_.attributes().pieces.empty();
    const int64_t bytes =
        is_gathered ? stored().size_bytes() : catalog.BytesOf(entry_, entry_.variants[0].payload);
    if (!decision_.load || stored().element_count() == 0) return bytes;
    // It may be a part of its source, or be made of several like it.
    return static_cast<int64_t>(static_cast<double>(bytes) /
                                static_cast<double>(stored().element_count()) *
                                static_cast<double>(decision_.layout().element_count()));
  }

  int64_t RowUnit(DimSpan shape) const override {
    const Layout& wanted = decision_.layout();
    const bool has_codes = stored().is_encoded() || !entry_.attributes().parameters.empty();
    // Whether codes are kept or made anew depends on all values.
    const bool may_requantize = (shared_->requantize || decision_.importance != nullptr) &&
                                has_codes && wanted.is_encoded() &&
                                wanted.format() != stored().format();
    if (decision_.load || decision_.quantize || may_requantize || shape != stored().shape())
      return 0;
    int64_t unit = SeparableRows(stored());
    // Any rows can be decoded.
    if (unit == 0 && !wanted.is_encoded()) unit = 1;
    if (!wanted.is_encoded() && shape[0] % unit != 0) unit = 1;
    return unit > 0 && ArchiveInternals::CanPeekRows(shared_->input, decision_.source, unit) ? unit
                                                                                             : 0;
  }

  InputRanges ReadsOf(std::optional<Rows> rows) const override {
    return decision_.load ? InputRanges()
                          : ArchiveInternals::ReadsOf(shared_->input, decision_.source, rows);
  }

  // Some losses are judged by their share of all values, so rows only raise a suspicion.
  absl::StatusOr<Tensor> Load(Rows rows) const override {
    TFMT_ASSIGN_OR_RETURN(const Tensor values,
                          ArchiveInternals::PeekRows(shared_->input, decision_.source, rows));
    const Layout& whole = decision_.layout();
    TFMT_ASSIGN_OR_RETURN(const Layout wanted,
                          Layout::Create(whole.dtype(), values.shape(),
                                         whole.is_encoded() ? whole.format() : Format()));
    if (std::optional<Tensor> cast = CastAtOnce(values, wanted, decision_, shared_->allow))
      return *std::move(cast);
    if (!whole_is_checked_ &&
        !CheckLossesOf(values, wanted, decision_, shared_->requantize, shared_->allow).ok())
      TFMT_RETURN_IF_ERROR(CheckWhole());
    return ReadyToReorder(values, rows.first, decision_, shared_->requantize);
  }

  absl::StatusOr<Tensor> LoadWhole() const {
    TFMT_ASSIGN_OR_RETURN(Tensor values, ValuesOf(shared_->input, decision_));
    if (std::optional<Tensor> cast =
            CastAtOnce(values, decision_.layout(), decision_, shared_->allow)) {
      values = *std::move(cast);
    } else {
      TFMT_RETURN_IF_ERROR(CheckLossesOf(values, decision_.layout(), decision_, shared_->requantize,
                                         shared_->allow));
      TFMT_ASSIGN_OR_RETURN(values, ReadyToReorder(values, 0, decision_, shared_->requantize));
    }
    if (!decision_.load) return values;
    // What `load` reads is not known, so all of its source is released with the values.
    Storage storage = values.storage();
    storage.owner = std::shared_ptr<void>(storage.data, [this, owner = storage.owner](void*) {
      ReleasePages(shared_->input, std::string(decision_.source));
    });
    return values.Rebind(storage);
  }

 private:
  const Layout& stored() const { return *entry_.variants[0].layout; }

  absl::Status CheckWhole() const {
    const std::lock_guard lock(checking_);
    if (whole_is_checked_ || !refusal_.ok()) return refusal_;
    TFMT_ASSIGN_OR_RETURN(const Tensor values,
                          ValuesOrBytes(shared_->input, std::string(decision_.source)));
    refusal_ =
        CheckLossesOf(values, decision_.layout(), decision_, shared_->requantize, shared_->allow);
    whole_is_checked_ = refusal_.ok();
    return refusal_;
  }

  std::shared_ptr<DecisionExports::Shared> shared_;
  const Decision& decision_;
  const Catalog::Entry& entry_;
  mutable std::mutex checking_;
  mutable absl::Status refusal_;
  mutable std::atomic<bool> whole_is_checked_ = false;
};

}  // namespace

absl::StatusOr<Tensor> CheckedValues(const Archive& input, const Decision& decision,
                                     bool requantize, const AllowedLosses& allow) {
  TFMT_ASSIGN_OR_RETURN(const Tensor values, ValuesOf(input, decision));
  TFMT_RETURN_IF_ERROR(CheckLossesOf(values, decision.layout(), decision, requantize, allow));
  return ReadyToReorder(values, 0, decision, requantize);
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

std::string HowItIsQuantized(const Decision& decision) {
  if (decision.importance != nullptr)
    return Cat(" importance ", ContentHash(*decision.importance).value_or(""));
  if (!decision.quantize) return "";
  const QuantizeOptions& options = *decision.quantize;
  return Cat(" scales ", options.axis ? Cat(*options.axis) : "", " ",
             options.group_size.value_or(0), " ", static_cast<int>(options.scale), " ",
             options.scale_dtype);
}

DecisionExports::DecisionExports(const Archive& input, bool requantize, AllowedLosses allow)
    : shared_(std::make_shared<Shared>(Shared{input, requantize, std::move(allow)})) {}

Export DecisionExports::For(const Decision& decision) const {
  const Catalog::Entry& entry = ArchiveInternals::EntryOf(shared_->input, decision.source);
  const std::optional<UnknownArray>& unknown = entry.attributes().unknown;
  const auto feed = std::make_shared<DecisionFeed>(shared_, decision);
  return {decision.name,
          decision.layout(),
          [feed] { return feed->LoadWhole(); },
          unknown ? std::make_shared<UnknownArray>(*unknown) : nullptr,
          entry.variants[0].layout->dtype() != decision.layout().dtype(),
          feed};
}

}  // namespace tfmt
