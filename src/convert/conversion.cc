#include "convert/conversion.h"

#include "convert/embedding.h"
#include "io/archive/internals.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

absl::Status CheckBlocksFit(Format encoding, DimSpan shape) {
  TFMT_RETURN_IF_ERROR(Layout::Create(DType::kF32, shape, encoding).status());
  return CheckWholeGroups(encoding, shape);
}

}  // namespace

absl::StatusOr<Conversion> Conversion::Create(const Archive& input, const Rules& rules,
                                              Purpose purpose) {
  Conversion self(input, purpose);
  self.requantize_ = rules.requantize;
  TFMT_ASSIGN_OR_RETURN(self.formats_, ParseValues("format", rules.formats, ParseFormatRule));
  TFMT_ASSIGN_OR_RETURN(self.variants_, ParseValues("variant", rules.variants, ParseFormat));
  TFMT_ASSIGN_OR_RETURN(self.dtypes_, ParseValues("dtype", rules.dtypes, ParseDTypeRule));
  TFMT_ASSIGN_OR_RETURN(self.selection_, SelectTensors(input.names(), rules));
  const std::vector<std::string>& names = self.selection_.input_names;
  const std::string_view among =
      names.size() < input.names().size() ? "among the selected tensors" : "";
  const auto index = [&](std::string_view kind, const std::vector<Rule>& list) {
    absl::StatusOr<RuleIndex> made = RuleIndex::Create(kind, list, names);
    return among.empty() ? made : Within(among, std::move(made));
  };
  TFMT_ASSIGN_OR_RETURN(self.format_index_, index("format", rules.formats));
  TFMT_ASSIGN_OR_RETURN(self.variant_index_, index("variant", rules.variants));
  TFMT_ASSIGN_OR_RETURN(self.dtype_index_, index("dtype", rules.dtypes));
  for (const std::string& name : names)
    self.has_encoded_ |= ArchiveInternals::EntryOf(input, name).variants[0].layout->is_encoded();
  self.PassOverMisfits();
  if (const std::string& why = ArchiveInternals::CatalogOf(input).raw_because;
      !why.empty() && rules.formats.size() + rules.dtypes.size() > 0)
    return Invalid("the input has raw arrays, whose values no rule may change: ", why);
  if (purpose != Purpose::kLoad) TFMT_RETURN_IF_ERROR(self.CheckBareRules());
  return self;
}

bool Conversion::Suits(const DTypeRule& rule, const StoredTensor& stored) const {
  if (IsBytes(stored)) return false;
  // A file with one tensor leaves no doubt about what is meant.
  if (!rule.dtype || (purpose_ == Purpose::kConvert && input_.names().size() == 1)) return true;
  // Biases and norms gain nothing from scales along an axis.
  const bool along_axis = rule.quantize && (rule.quantize->axis || rule.quantize->group_size);
  return (IsFloat(stored.layout.dtype()) || stored.quantized) &&
         (!along_axis || stored.layout.rank() > 1);
}

bool Conversion::IsForEncodings(size_t tensor, const StoredTensor& stored) const {
  // A glob beats a bare rule, so a tensor that one gives a dtype is left out.
  return !IsBytes(stored) && (IsFloat(stored.layout.dtype()) || stored.quantized) &&
         (stored.layout.is_encoded() || !has_encoded_) &&
         !dtype_index_.Winner(tensor, [](size_t /*bare*/) { return false; });
}

bool Conversion::Takes(Format encoding, const StoredTensor& stored) const {
  return (IsFloat(stored.layout.dtype()) || stored.quantized) &&
         (stored.layout.rank() > 1 || input_.names().size() == 1) &&
         CheckBlocksFit(encoding, stored.layout.shape()).ok();
}

void Conversion::PassOverMisfits() {
  const auto takes = [&](std::optional<Format> format, size_t tensor) {
    return !format || !format->is_encoded() || Takes(*format, Describe(tensor));
  };
  format_index_.PassOver([&](size_t rule, size_t tensor) { return takes(formats_[rule], tensor); });
  variant_index_.PassOver(
      [&](size_t rule, size_t tensor) { return takes(variants_[rule], tensor); });
  dtype_index_.PassOver([&](size_t rule, size_t tensor) {
    const std::optional<QuantizeOptions>& scales = dtypes_[rule].quantize;
    if (!scales || (!scales->axis && !scales->group_size)) return true;
    const int rank = Describe(tensor).layout.rank();
    return scales->axis.value_or(1) >= -rank && scales->axis.value_or(1) < rank;
  });
}

bool Conversion::Suits(std::optional<Format> rule, size_t tensor,
                       const StoredTensor& stored) const {
  if (IsBytes(stored) || !rule) return !IsBytes(stored);
  if (rule->is_encoded()) return IsForEncodings(tensor, stored) && Takes(*rule, stored);
  // A conversion says why a tensor of the right rank does not fit, and a load passes it over.
  if ((*rule)->rank() && purpose_ != Purpose::kLoad) return (*rule)->rank() == stored.layout.rank();
  return Layout::Create(ChooseDType(tensor, stored).dtype, stored.layout.shape(), *rule).ok();
}

Conversion::Request Conversion::ChooseDType(size_t tensor, const StoredTensor& stored) const {
  const std::optional<size_t> rule =
      dtype_index_.Winner(tensor, [&](size_t bare) { return Suits(dtypes_[bare], stored); });
  if (!rule || IsBytes(stored)) return {stored.layout.dtype()};
  return {.dtype = dtypes_[*rule].dtype.value_or(stored.layout.dtype()),
          .quantize = dtypes_[*rule].quantize,
          .decodes = stored.layout.is_encoded() && dtypes_[*rule].dtype};
}

Conversion::Request Conversion::Choose(size_t tensor, const StoredTensor& stored) const {
  Request request = ChooseDType(tensor, stored);
  if (IsBytes(stored)) return request;
  const std::optional<size_t> format = format_index_.Winner(
      tensor, [&](size_t bare) { return Suits(formats_[bare], tensor, stored); });
  if (format) request.format = formats_[*format];
  if (request.encodes()) request = {.dtype = DType::kF32, .format = request.format};
  request.decodes =
      request.decodes || (stored.layout.is_encoded() && request.format && !request.encodes());
  for (const size_t rule : variant_index_.All(
           tensor, [&](size_t bare) { return Suits(variants_[bare], tensor, stored); })) {
    request.variants.push_back(variants_[rule]);
  }
  return request;
}

absl::Status Conversion::CheckBareRules() const {
  const auto check_formats = [&](const RuleIndex& index, const auto& formats) {
    const auto suits = [&](size_t rule, size_t tensor) {
      return Suits(formats[rule], tensor, Describe(tensor));
    };
    return index.CheckBareRules(
        suits,
        "the tensors of the format's rank. An encoding applies to the encoded tensors, or if there "
        "are none, to the floating-point matrices that its blocks fit");
  };
  TFMT_RETURN_IF_ERROR(check_formats(format_index_, formats_));
  TFMT_RETURN_IF_ERROR(check_formats(variant_index_, variants_));
  return dtype_index_.CheckBareRules(
      [&](size_t rule, size_t tensor) { return Suits(dtypes_[rule], Describe(tensor)); },
      "the floating-point tensors. With an axis or groups, it applies only to those of rank 2 or "
      "more");
}

void Conversion::WarnOfMisfits(Warnings& warnings) const {
  struct Skipped {
    int64_t count = 0;
    std::string first;
  };
  Skipped misfits;
  Skipped others;
  const auto encodes = [&](size_t rule) { return formats_[rule] && formats_[rule]->is_encoded(); };
  for (size_t tensor = 0; tensor < size(); ++tensor) {
    const std::optional<size_t> passed = format_index_.PassedOver(tensor);
    const std::optional<size_t> rule = passed ? passed : format_index_.Winner(tensor, encodes);
    const bool by_dtype = dtype_index_.PassedOver(tensor).has_value();
    if (!by_dtype && (!rule || !encodes(*rule))) continue;
    const StoredTensor stored = Describe(tensor);
    const Request request = Choose(tensor, stored);
    if (request.format || request.quantize ||
        (!by_dtype && !passed && !IsForEncodings(tensor, stored)))
      continue;
    const absl::Status misfit = by_dtype || stored.layout.rank() < 2
                                    ? absl::OkStatus()
                                    : CheckBlocksFit(*formats_[*rule], stored.layout.shape());
    if (Skipped& kind = misfit.ok() ? others : misfits; kind.count++ == 0) {
      kind.first = Cat(Quoted(selection_.input_names[tensor]), misfit.ok() ? "" : ": ",
                       std::string(misfit.message()));
    }
  }
  if (misfits.count > 0) {
    warnings.push_back(Cat("the blocks do not fit ", CountText(misfits.count, "tensor"),
                           ", so those stay unquantized; one is ", misfits.first));
  }
  if (others.count > 0) {
    warnings.push_back(Cat("vectors and integers are not quantized, so the rules skip ",
                           CountText(others.count, "tensor"), ", such as ", others.first));
  }
}

void Conversion::WarnOfTiedEmbedding(Warnings& warnings) const {
  const auto is_narrow = [](DType dtype, Format format, DimSpan shape) {
    if (!format.is_encoded()) return BitWidth(dtype) < 8;
    const absl::StatusOr<Layout> layout = Layout::Create(DType::kF32, shape, format);
    return layout.ok() && layout->size_bytes() < layout->element_count();
  };
  for (size_t tensor = 0; tensor < size() && formats_.size() + dtypes_.size() > 0; ++tensor) {
    const std::string& name = selection_.input_names[tensor];
    if (!IsTiedEmbedding(input_, name)) continue;
    const StoredTensor stored = Describe(tensor);
    const Layout& old = stored.layout;
    const Request request = Choose(tensor, stored);
    // An exact conversion of codes loses nothing more.
    if ((old.is_encoded() && request.encodes() && !requantize_) ||
        is_narrow(old.dtype(), old.format(), old.shape()) ||
        !is_narrow(request.dtype, request.format.value_or(Format()), old.shape())) {
      continue;
    }
    warnings.push_back(Cat(
        "the embedding ", Quoted(name),
        " is tied, so it is also the output layer, where fewer than 8 bits can ruin the model; ",
        "keep it (", request.encodes() ? "--format " : "--dtype ", Quoted(name + "=keep"),
        "), or give it 8 bits"));
  }
}

Warnings Conversion::RuleWarnings() const {
  Warnings warnings;
  dtype_index_.WarnOfOverridden(
      [&](size_t rule, size_t tensor) { return Suits(dtypes_[rule], Describe(tensor)); }, warnings);
  format_index_.WarnOfOverridden(
      [&](size_t rule, size_t tensor) { return Suits(formats_[rule], tensor, Describe(tensor)); },
      warnings);
  WarnOfMisfits(warnings);
  WarnOfTiedEmbedding(warnings);
  const auto no_bare_rule = [](size_t /*rule*/) { return false; };
  for (size_t tensor = 0; tensor < size(); ++tensor) {
    const std::optional<size_t> dtype = dtype_index_.Winner(tensor, no_bare_rule);
    const std::optional<size_t> format = format_index_.Winner(tensor, no_bare_rule);
    const bool asked = (dtype && dtypes_[*dtype].dtype) || (format && formats_[*format]);
    if (!asked || !IsBytes(Describe(tensor))) continue;
    warnings.push_back(Cat("tensor ", Quoted(selection_.input_names[tensor]),
                           " is a set or has a dtype that tfmt lacks, so it was copied unchanged"));
  }
  return warnings;
}

absl::StatusOr<Layout> WithDType(const Layout& stored, DType dtype) {
  if (stored.is_encoded()) return Layout::Create(dtype, stored.shape());
  if (dtype == stored.dtype()) return stored;
  absl::StatusOr<Layout> same = Layout::Create(dtype, stored.shape(), stored.format());
  if (same.ok() && stored.is_contiguous()) return same;
  return Layout::FromMap(dtype, stored.map(), stored.format(), stored.owns_padding());
}

}  // namespace tfmt
