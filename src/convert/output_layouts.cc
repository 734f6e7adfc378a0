#include "convert/output_layouts.h"

#include "base/status.h"
#include "io/foreign/export.h"

namespace tfmt {
namespace {

using Layouts = OutputLayouts::Layouts;

// A layout with the addresses of `stored`, counted in elements, for another dtype. An encoded one
// gives row-major.
absl::StatusOr<Layout> WithDType(const Layout& stored, DType dtype) {
  if (stored.is_encoded()) return Layout::Create(dtype, stored.shape());
  absl::StatusOr<Layout> same = Layout::Create(dtype, stored.shape(), stored.format());
  if (same.ok() && stored.is_contiguous()) return same;
  absl::StatusOr<Layout> mapped =
      Layout::FromMap(dtype, stored.map(), stored.format(), stored.owns_padding());
  return mapped.ok() ? mapped : Layout::Create(dtype, stored.shape());
}

absl::StatusOr<Layout> LayoutInFormat(DimSpan shape, DType dtype, Format format) {
  return Layout::Create(format.is_encoded() ? DType::kF32 : dtype, shape, format);
}

absl::StatusOr<Layouts> ArchiveLayouts(const Catalog::Entry& entry, const Form& form) {
  const DimSpan shape = entry.variants[0].layout->shape();
  Layouts layouts;
  const auto add = [&](absl::StatusOr<Layout> layout) {
    if (layout.ok() && std::none_of(layouts.begin(), layouts.end(),
                                    [&](const auto& other) { return *other == *layout; }))
      layouts.push_back(std::make_shared<Layout>(*layout));
    return layout.status();
  };
  if (form.format) {
    TFMT_RETURN_IF_ERROR(add(LayoutInFormat(shape, form.dtype, *form.format)));
  } else {
    for (const Catalog::Array& variant : entry.variants) {
      const Layout& own = *variant.layout;
      if (own.is_encoded() ? !form.decodes : own.dtype() == form.dtype) {
        layouts.push_back(variant.layout);
      } else {
        TFMT_RETURN_IF_ERROR(add(WithDType(own, form.dtype)));
      }
    }
  }
  for (const Format format : form.variants)
    TFMT_RETURN_IF_ERROR(add(LayoutInFormat(shape, form.dtype, format)));
  return layouts;
}

// The one layout that a file of another type than .tfmt has for the tensor.
absl::StatusOr<Layout> ExportLayout(FileType type, const Catalog::Entry& entry, const Form& form) {
  const Layout& first = *entry.variants[0].layout;
  TFMT_ASSIGN_OR_RETURN(Layout plain, Layout::Create(form.dtype, first.shape()));
  std::vector<Format> formats = form.variants;
  if (form.format) formats.insert(formats.begin(), *form.format);
  for (const Format format : formats) {
    TFMT_ASSIGN_OR_RETURN(const Layout asked, LayoutInFormat(first.shape(), form.dtype, format));
    if (!format.is_encoded()) {
      if (asked.SameStructure(plain)) continue;
      return Invalid(
          "only a .tfmt file holds the format of this rule; other types of file are row-major");
    }
    TFMT_ASSIGN_OR_RETURN(const Layout held, ExportedLayout(type, asked));
    if (held.format() != format || format != form.format) {
      return Invalid("only a .tfmt file holds ", format.name(),
                     format == form.format ? "" : " as a variant");
    }
  }
  if (form.format && form.format->is_encoded())
    return Layout::Create(DType::kF32, first.shape(), *form.format);
  if (!first.is_encoded() || form.decodes) return plain;
  for (const Catalog::Array& variant : entry.variants) {
    if (absl::StatusOr<Layout> held = ExportedLayout(type, *variant.layout); held.ok()) return held;
  }
  return ExportedLayout(type, first);
}

}  // namespace

absl::StatusOr<Layouts> OutputLayouts::Of(const Catalog::Entry& entry, const Form& form) {
  Key key = {{}, form.dtype, form.decodes, {form.format ? form.format->name() : ""}};
  for (const Catalog::Array& variant : entry.variants)
    std::get<0>(key).push_back(variant.layout.get());
  for (const Format format : form.variants) std::get<3>(key).push_back(format.name());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  // An input whose tensors share no layouts would only fill the table.
  constexpr size_t kMostKnown = 4096;
  if (known_.size() == kMostKnown) known_.clear();
  if (output_.value_or(FileType::kTfmt) == FileType::kTfmt) {
    TFMT_ASSIGN_OR_RETURN(Layouts layouts, ArchiveLayouts(entry, form));
    return known_[key] = std::move(layouts);
  }
  TFMT_ASSIGN_OR_RETURN(Layout layout, ExportLayout(*output_, entry, form));
  const std::shared_ptr<const Layout>& first = entry.variants[0].layout;
  return known_[key] = {*first == layout ? first : std::make_shared<Layout>(std::move(layout))};
}

}  // namespace tfmt
