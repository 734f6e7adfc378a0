#include "core/swizzle.h"

#include <map>

#include "core/axis_map.h"
#include "core/status.h"
#include "core/table_lock.h"

namespace tfmt {

const Swizzle* Swizzle::Of(Format format, DType dtype, const IndexMap& lowered) {
  const Dims& shape = lowered.shape;
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return nullptr;
  OffsetFunction function = format->MakeOffsetFunction(dtype, shape);
  if (!function) return nullptr;
  const int64_t slots =
      format->SpanEnd(dtype, lowered, OffsetRange(lowered, lowered.PaddedShape()).second);
  static auto& table = *new std::map<std::tuple<const TensorFormat*, DType, Dims>, Swizzle>;
  const auto lock = LockTables();
  const auto [entry, is_new] =
      table.try_emplace({format.As<TensorFormat>(), dtype, shape},
                        Swizzle{format, dtype, shape, slots, std::move(function)});
  return &entry->second;
}

absl::Status Swizzle::CheckUsable() const {
  if (function.target<MissingFunction>() == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("format ", Quoted(format.name()),
                                           " has an offset function, so it needs the plug-in that ",
                                           "wrote it (--plugin LIB, or LoadPlugin)"));
}

uint64_t Swizzle::Fingerprint() const {
  if (const auto* missing = function.target<MissingFunction>()) return missing->fingerprint;
  // Files hold this number, so the arithmetic never changes.
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  uint64_t hash = 0;
  for (uint64_t i = 1; i <= 256; ++i) {
    const auto offset = static_cast<int64_t>((i * kGolden >> 8) % slots);
    hash = (hash + function(offset) + 1) * kGolden;
    hash ^= hash >> 32;
  }
  return hash | 1;
}

}  // namespace tfmt
