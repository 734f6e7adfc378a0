#include "tfmt/format.h"

#include <algorithm>
#include <utility>

#include "base/table_lock.h"
#include "base/text.h"
#include "base/type_info.h"
#include "encoding/encoding.h"
#include "layout/intern.h"
#include "layout/map_edit.h"
#include "tfmt/layout.h"

namespace tfmt {

namespace {

thread_local InternAllowance* current_allowance = nullptr;

}  // namespace

InternAllowance::Scope::Scope(InternAllowance& allowance) {
  // These two stand in for the others, so they are made before anything is charged.
  [[maybe_unused]] const Format always[] = {Format(), Format::Mapped()};
  before_ = std::exchange(current_allowance, &allowance);
}

InternAllowance::Scope::~Scope() { current_allowance = before_; }

Format InternFormat(std::unique_ptr<TensorFormat> format, std::string identity) {
  // Never destroyed, so handles stay valid in other objects' destructors.
  static auto& table = *new std::map<std::tuple<std::string, FormatParams, std::string>,
                                     std::unique_ptr<TensorFormat>>;
  format->name_ = format->Spelling();
  if (format->encoding_ != nullptr) identity += PrintEncoding(*format->encoding_);
  std::tuple key(format->kind(), format->params(), std::move(identity));
  // About what the format and its key take.
  const auto bytes =
      static_cast<int64_t>(1024 + 3 * format->name_.size() + 256 * std::get<1>(key).size() +
                           (format->encoding_ != nullptr ? 4 : 1) * std::get<2>(key).size());
  auto lock = LockTables();
  if (current_allowance != nullptr && !table.contains(key)) {
    if (current_allowance->bytes_left < bytes) {
      lock.unlock();
      return Format::Mapped();
    }
    current_allowance->bytes_left -= bytes;
  }
  return Format(table.try_emplace(std::move(key), std::move(format)).first->second.get());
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

bool Format::is_encoded() const { return format_->encoding_ != nullptr; }

bool Format::HasTypeInfo() const { return tfmt::HasTypeInfo(*format_); }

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
