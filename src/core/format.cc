#include "tfmt/format.h"

#include <algorithm>
#include <mutex>

#include "core/intern.h"
#include "core/map_edit.h"
#include "core/text.h"
#include "tfmt/layout.h"

namespace tfmt {

Format InternFormat(std::unique_ptr<TensorFormat> format, std::string identity) {
  struct Table {
    std::mutex mutex;
    std::map<std::tuple<std::string, FormatParams, std::string>, std::unique_ptr<TensorFormat>>
        formats;
  };
  // Never destroyed, so handles stay valid in other objects' destructors.
  static auto& table = *new Table;
  format->name_ = format->Spelling();
  std::tuple key(format->kind(), format->params(), std::move(identity));
  const std::lock_guard lock(table.mutex);
  return Format(table.formats.try_emplace(std::move(key), std::move(format)).first->second.get());
}

Format::Format() {
  static const Format strided = InternFormat(NewStridedFormat());
  format_ = strided.format_;
}

Format Format::Mapped() {
  static const Format mapped = InternFormat(NewMappedFormat());
  return mapped;
}

const std::string& Format::name() const { return format_->name_; }

std::string TensorFormat::Spelling() const {
  std::string list;
  for (const auto& [key, value] : params()) list += Cat(list.empty() ? "" : ",", key, "=", value);
  return list.empty() ? kind() : Cat(kind(), "(", list, ")");
}

OffsetFunction TensorFormat::MakeOffsetFunction(DType /*dtype*/, DimSpan /*shape*/) const {
  return nullptr;
}

absl::Status TensorFormat::CheckStrides(DType /*dtype*/, const IndexMap& /*map*/) const {
  return absl::OkStatus();
}

bool TensorFormat::IsContiguous(DType dtype, const IndexMap& map) const {
  const absl::StatusOr<IndexMap> own = Lower(dtype, map.shape);
  return own.ok() &&
         std::equal(own->digits.begin(), own->digits.end(), map.digits.begin(), map.digits.end(),
                    [](const Digit& a, const Digit& b) { return a.size == 1 || a == b; });
}

int64_t TensorFormat::SpanEnd(DType /*dtype*/, const IndexMap& /*map*/, int64_t touched_end) const {
  return touched_end;
}

Layout TensorFormat::Collapse(const Layout& layout) const {
  IndexMap map = layout.map();
  CollapseAxes(map, 0, map.rank());
  // A stride that is never taken is reported as 1.
  if (map.digits.size() == 1 && map.digits[0].size <= 1) map.digits[0].stride = 1;
  return Layout::FromMap(layout.dtype(), map, handle(), layout.owns_padding()).value_or(layout);
}

Format TensorFormat::FormatOfView(const IndexMap& /*view*/) const { return handle(); }

}  // namespace tfmt
