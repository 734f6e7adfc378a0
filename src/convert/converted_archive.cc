// Applying rules while loading.

#include "tfmt/internal/converted_archive.h"

#include <unordered_map>

#include "compute/ops/reorder.h"
#include "convert/cast_loss.h"
#include "convert/output.h"
#include "convert/write.h"
#include "io/archive/internals.h"
#include "tfmt/encoding.h"

namespace tfmt {
namespace {

// The format asked for, or else the tensor's own if that can hold the new dtype, or else row-major.
Format FormatForLoading(const Tensor& source, const Conversion::Request& request) {
  if (request.format) return *request.format;
  if (source.layout().is_encoded()) return {};
  return Layout::Create(request.dtype, source.shape(), source.format()).ok() ? source.format()
                                                                             : Format();
}

absl::StatusOr<Tensor> ConvertTensor(const std::string& name, const Tensor& source,
                                     const Conversion::Request& request, Warnings& warnings) {
  const Format format = FormatForLoading(source, request);
  if (request.quantize) return Quantize(source, format, request.dtype, *request.quantize);
  TFMT_ASSIGN_OR_RETURN(const Layout layout, LayoutIn(source.layout(), format, request.dtype));
  CastLosses losses;
  TFMT_RETURN_IF_ERROR(losses.Add(name, source, request.dtype));
  losses.AppendTo(warnings);
  return CopyAs(source, layout);
}

}  // namespace

struct ConvertedArchive::Impl {
  absl::StatusOr<size_t> NumberOf(std::string_view name) const {
    const auto found = numbers.find(name);
    if (found != numbers.end()) return found->second;
    return absl::NotFoundError(Cat("there is no tensor ", Quoted(name)));
  }

  Conversion conversion;
  std::unordered_map<std::string_view, size_t> numbers = {};  // By new name.
  TensorCache converted = {};
};

absl::StatusOr<ConvertedArchive> ConvertedArchive::Create(const Archive& input,
                                                          const Rules& rules) {
  TFMT_ASSIGN_OR_RETURN(Conversion conversion,
                        Conversion::Create(input, rules, Conversion::Purpose::kLoad));
  auto impl = std::make_shared<Impl>(Impl{std::move(conversion)});
  const std::vector<std::string>& names = impl->conversion.selection().output_names;
  impl->numbers.reserve(names.size());
  for (size_t i = 0; i < names.size(); ++i) impl->numbers.emplace(names[i], i);
  return ConvertedArchive(std::move(impl));
}

const std::vector<std::string>& ConvertedArchive::names() const {
  return impl_->conversion.selection().output_names;
}

std::optional<std::string> ConvertedArchive::InputName(std::string_view name) const {
  const auto found = impl_->numbers.find(name);
  if (found == impl_->numbers.end()) return std::nullopt;
  return impl_->conversion.selection().input_names[found->second];
}

absl::StatusOr<Tensor> ConvertedArchive::Get(std::string_view name, Warnings& warnings) const {
  TFMT_ASSIGN_OR_RETURN(const size_t tensor, impl_->NumberOf(name));
  const Archive& input = impl_->conversion.input();
  const std::string& stored_name = impl_->conversion.selection().input_names[tensor];
  const StoredTensor stored = impl_->conversion.Describe(tensor);
  const Conversion::Request request = impl_->conversion.Choose(tensor, stored);
  if (!request.quantize && request.dtype == stored.layout.dtype()) {
    if (!request.format && !request.decodes) return input.Get(stored_name);
    absl::StatusOr<LoadedTensor> lying =
        input.Get(stored_name, request.format.value_or(Format()), {}, Copying::kNever);
    if (lying.ok()) return std::move(lying->tensor);
    if (!absl::IsFailedPrecondition(lying.status())) return lying.status();
  }
  return impl_->converted.Get(tensor, true, [&]() -> absl::StatusOr<Tensor> {
    TFMT_ASSIGN_OR_RETURN(const Tensor source, ArchiveInternals::Peek(input, stored_name));
    absl::StatusOr<Tensor> result =
        !request.encodes()                ? ConvertTensor(stored_name, source, request, warnings)
        : impl_->conversion.requantizes() ? Requantize(source, *request.format)
                                          : To(source, *request.format);
    ReleasePages(input, stored_name);
    return Within(Cat("tensor ", Quoted(stored_name)), std::move(result));
  });
}

absl::StatusOr<Tensor> ConvertedArchive::GetSlice(std::string_view name,
                                                  absl::Span<const AxisSlice> slices,
                                                  Warnings& warnings) const {
  TFMT_ASSIGN_OR_RETURN(const size_t tensor, impl_->NumberOf(name));
  const std::string& stored_name = impl_->conversion.selection().input_names[tensor];
  const Conversion::Request request =
      impl_->conversion.Choose(tensor, impl_->conversion.Describe(tensor));
  // Scales depend on the whole tensor, and a tensor that was loaded may have been written.
  if (request.quantize || request.encodes() || impl_->converted.Find(tensor)) {
    TFMT_ASSIGN_OR_RETURN(const Tensor whole, Get(name, warnings));
    TFMT_ASSIGN_OR_RETURN(const Tensor view, SliceAxes(whole, slices));
    // A view that cuts blocks needs those around it.
    absl::StatusOr<Tensor> copy = Copy(view);
    if (copy.ok() || !whole.layout().is_encoded()) return copy;
    TFMT_ASSIGN_OR_RETURN(const Tensor all, Copy(whole));
    return SliceAxes(all, slices);
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor part, impl_->conversion.input().GetSlice(stored_name, slices));
  return part.dtype() == request.dtype && !request.decodes
             ? part
             : ConvertTensor(stored_name, part, {request.dtype}, warnings);
}

absl::StatusOr<Warnings> ConvertedArchive::Save(const std::string& output,
                                                const ConvertOptions& options) const {
  return WriteConversion(impl_->conversion, output, options, impl_->converted);
}

}  // namespace tfmt
