// Carrying out decisions while loading.

#include "convert/converted_archive.h"

#include <unordered_map>

#include "convert/conversion.h"
#include "convert/output.h"
#include "io/archive/file_type.h"
#include "io/archive/input_watch.h"
#include "io/archive/internals.h"
#include "io/archive/tensor_cache.h"
#include "io/values/cast_loss.h"
#include "io/values/losses.h"
#include "ops/reorder.h"

namespace tfmt {

struct ConvertedArchive::Impl {
  explicit Impl(const Archive& archive)
      : model(archive), allow(ArchiveInternals::Allowed(archive)) {}

  const Archive& input() const { return model.archive(); }

  absl::StatusOr<size_t> NumberOf(std::string_view name) const {
    const auto found = numbers.find(name);
    if (found != numbers.end()) return found->second;
    return absl::NotFoundError(Cat("there is no tensor ", Quoted(name)));
  }

  bool IsUnchanged(const Decision& decision) const {
    const auto& stored = ArchiveInternals::EntryOf(input(), decision.source).variants[0].layout;
    return decision.layouts[0] == stored && !decision.quantize && !decision.load;
  }

  absl::StatusOr<Tensor> Convert(const Decision& decision) const {
    TFMT_ASSIGN_OR_RETURN(const Tensor values, CheckedValues(input(), decision, requantize, allow));
    const Layout& layout = decision.layout();
    const auto convert = [&]() -> absl::StatusOr<Tensor> {
      if (!decision.quantize) return CopyAs(values, layout);
      if (decision.quantize->scale_dtype == DType::kF16)
        TFMT_RETURN_IF_ERROR(CheckedQuantization(values, decision, allow).status());
      const bool holds = Layout::Create(layout.dtype(), layout.shape(), layout.format()).ok();
      return Quantize(values, holds ? layout.format() : Format(), layout.dtype(),
                      *decision.quantize);
    };
    absl::StatusOr<Tensor> result = Within("tensor " + Quoted(decision.source), convert());
    ReleasePages(input(), std::string(decision.source));
    return result;
  }

  absl::StatusOr<Tensor> Get(size_t number) const {
    const Decision& decision = decisions[number];
    if (IsUnchanged(decision)) return input().Get(decision.source);
    const Layout& layout = decision.layout();
    if (!decision.quantize && !decision.load) {
      absl::StatusOr<LoadedTensor> lying =
          input().Get(decision.source, layout.format(), layout.dtype(), Copying::kNever);
      if (lying.ok()) return std::move(lying->tensor);
      if (!absl::IsFailedPrecondition(lying.status())) return lying.status();
    }
    return converted.Get(number, true, [&] { return Convert(decision); });
  }

  // The entry of a tensor as Get gives it. New payloads are added to `catalog`.
  absl::StatusOr<Catalog::Entry> EntryOf(const Decision& decision, Catalog& catalog) const {
    const Catalog::Entry& old = ArchiveInternals::EntryOf(input(), decision.source);
    if (IsUnchanged(decision)) return old;
    const auto array = [&](const std::shared_ptr<const Layout>& layout) {
      catalog.payloads.push_back({0, layout->size_bytes()});
      return Catalog::Array{layout, catalog.payloads.size() - 1};
    };
    Catalog::Entry entry = {{array(decision.layouts[0])}};
    Catalog::Attributes& more = entry.EditAttributes() = old.attributes();
    more.opaque.clear();
    more.pieces.clear();
    if (decision.quantize || decision.layout().is_encoded() ||
        decision.layout().dtype() != old.variants[0].layout->dtype())
      more.parameters.clear();
    if (!decision.quantize) return entry;
    TFMT_ASSIGN_OR_RETURN(const std::vector<Layout> parameters, ParameterLayouts(decision));
    for (const Layout& layout : parameters)
      more.parameters.push_back(array(std::make_shared<Layout>(layout)));
    return entry;
  }

  InputModel model;
  AllowedLosses allow;
  bool requantize = false;
  bool leaves_out = false;
  std::vector<Decision> decisions;  // Of the tensors that are not left out.
  std::vector<std::string> names;
  Warnings notes;
  std::unordered_map<std::string_view, size_t> numbers;  // By new name.
  TensorCache converted;
};

absl::StatusOr<ConvertedArchive> ConvertedArchive::Create(const Archive& input,
                                                          const Rules& rules) {
  auto impl = std::make_shared<Impl>(input);
  impl->requantize = rules.requantize;
  TFMT_ASSIGN_OR_RETURN(Decisions decisions, Decide(impl->model, rules, {}, impl->allow));
  impl->leaves_out = std::erase_if(decisions.tensors, std::mem_fn(&Decision::is_left_out)) > 0;
  impl->decisions = std::move(decisions.tensors);
  impl->notes = std::move(decisions.notes);
  impl->numbers.reserve(impl->decisions.size());
  for (const Decision& decision : impl->decisions) {
    impl->numbers.emplace(decision.name, impl->names.size());
    impl->names.push_back(decision.name);
  }
  return ConvertedArchive(std::move(impl));
}

const std::vector<std::string>& ConvertedArchive::names() const { return impl_->names; }
const Warnings& ConvertedArchive::notes() const { return impl_->notes; }

std::optional<std::string> ConvertedArchive::InputName(std::string_view name) const {
  const auto found = impl_->numbers.find(name);
  if (found == impl_->numbers.end()) return std::nullopt;
  return std::string(impl_->decisions[found->second].source);
}

absl::StatusOr<Tensor> ConvertedArchive::Get(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const size_t number, impl_->NumberOf(name));
  return impl_->Get(number);
}

absl::StatusOr<Tensor> ConvertedArchive::GetSlice(std::string_view name,
                                                  absl::Span<const AxisSlice> slices) const {
  TFMT_ASSIGN_OR_RETURN(const size_t number, impl_->NumberOf(name));
  const Decision& decision = impl_->decisions[number];
  const Layout& layout = decision.layout();
  const bool encodes = layout.is_encoded() && !impl_->IsUnchanged(decision);
  // Scales depend on the whole tensor, and a tensor that was loaded may have been written.
  if (decision.quantize || decision.load || encodes || impl_->converted.Find(number)) {
    TFMT_ASSIGN_OR_RETURN(const Tensor whole, impl_->Get(number));
    TFMT_ASSIGN_OR_RETURN(const Tensor view, SliceAxes(whole, slices));
    // A view that cuts blocks needs those around it.
    absl::StatusOr<Tensor> copy = Copy(view);
    if (copy.ok() || !whole.layout().is_encoded()) return copy;
    TFMT_ASSIGN_OR_RETURN(const Tensor all, Copy(whole));
    return SliceAxes(all, slices);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor part, impl_->input().GetSlice(decision.source, slices));
  if (part.dtype() == layout.dtype() && part.layout().is_encoded() == layout.is_encoded())
    return part;
  TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(layout.dtype(), part.shape()));
  TFMT_RETURN_IF_ERROR(
      Within("tensor " + Quoted(decision.source), CheckLosses(part, plain, impl_->allow)));
  return CopyAs(part, plain);
}

absl::StatusOr<Warnings> ConvertedArchive::Save(const std::string& output, const Rules& rules,
                                                const ConvertOptions& options) const {
  Catalog catalog = impl_->model.catalog();
  catalog.names = impl_->names;
  catalog.entries.clear();
  bool is_input = !impl_->leaves_out;
  Conversion::History history = {impl_->leaves_out};
  for (const Decision& decision : impl_->decisions) {
    TFMT_ASSIGN_OR_RETURN(Catalog::Entry entry, impl_->EntryOf(decision, catalog));
    catalog.entries.push_back(std::move(entry));
    const StoredTensor stored = *impl_->input().Describe(decision.source);
    history.lossy = history.lossy || !IsReversible(decision, stored, impl_->requantize);
    if (decision.name != decision.source) history.old_names[decision.name] = decision.source;
    is_input = is_input && decision.name == decision.source && impl_->IsUnchanged(decision);
  }
  catalog.unjoined = nullptr;
  if (!is_input) catalog.folder = ArchiveInternals::FolderOf(impl_->input());
  const auto load = [impl = impl_](size_t number, size_t variant) {
    const Decision& decision = impl->decisions[number];
    if (!impl->IsUnchanged(decision)) return impl->Get(number);
    return ArchiveInternals::Peek(impl->input(), decision.source, variant);
  };
  TFMT_ASSIGN_OR_RETURN(
      const Archive loaded,
      is_input ? impl_->input()
               : ArchiveInternals::FromLoader(std::move(catalog), load, &impl_->input()));
  TFMT_ASSIGN_OR_RETURN(const FileType type, OutputType(output));
  return WithWatchedInputs({&loaded}, [&]() -> absl::StatusOr<Warnings> {
    TFMT_ASSIGN_OR_RETURN(const auto conversion,
                          Conversion::Create(loaded, output, type, rules, options, history));
    return conversion->Write(options.progress);
  });
}

absl::StatusOr<Warnings> CastWarnings(const Tensor& source, DType dtype) {
  TFMT_ASSIGN_OR_RETURN(Warnings warnings, CastLosses(source, dtype));
  for (std::string& warning : warnings) warning.insert(0, "the tensor ");
  return warnings;
}

}  // namespace tfmt
