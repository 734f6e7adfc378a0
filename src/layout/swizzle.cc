#include "layout/swizzle.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "base/table_lock.h"
#include "layout/axis_map.h"

namespace tfmt {
namespace {

absl::Status CheckXorTerm(const XorTerm& term) {
  constexpr int kOffsetBits = 32;
  const auto [bits, source, target] = term;
  const auto wrong = [&](std::string_view why) {
    return Invalid("the XOR term (bits=", term.bits, ", source=", term.source,
                   ", target=", term.target, ") ", why);
  };
  if (bits < 1 || std::min(source, target) < 0 || std::max(source, target) > kOffsetBits - bits) {
    return wrong("must have 1 or more bits, all among bits 0 to 31");
  }
  if (std::abs(source - target) < bits) {
    return wrong("changes bits that it reads; its source and its target must not overlap");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const Swizzle*> Swizzle::OfTerms(absl::Span<const XorTerm> terms,
                                                size_t most_lists) {
  if (terms.empty()) return nullptr;
  if (terms.size() > kMaxXorTerms) {
    return Invalid(terms.size(), " XOR terms are past the limit of ", kMaxXorTerms);
  }
  std::vector<int> key;
  int64_t block = 1;
  for (const XorTerm& term : terms) {
    TFMT_RETURN_IF_ERROR(CheckXorTerm(term));
    key.insert(key.end(), {term.bits, term.source, term.target});
    block = std::max(block, int64_t{1} << (term.target + term.bits));
  }
  const std::vector<XorTerm> own(terms.begin(), terms.end());
  Swizzle swizzle = {own, [own](int64_t offset) { return ApplyXorTerms(own, offset); }, block};
  static auto& table = *new std::map<std::vector<int>, Swizzle>;
  const auto lock = LockTables();
  if (const auto known = table.find(key); known != table.end()) return &known->second;
  if (table.size() >= most_lists) {
    return absl::ResourceExhaustedError(
        Cat("the different lists of XOR terms in this process are past the limit of ", most_lists));
  }
  return &table.try_emplace(key, std::move(swizzle)).first->second;
}

const Swizzle* Swizzle::OfFunction(Format format, DType dtype, const IndexMap& lowered) {
  const Dims& shape = lowered.shape;
  OffsetFunction function = format->MakeOffsetFunction(dtype, shape);
  if (!function) return nullptr;
  const int64_t slots =
      format->SpanEnd(dtype, lowered, OffsetRange(lowered, lowered.PaddedShape()).second);
  static auto& table = *new std::map<std::tuple<const TensorFormat*, DType, Dims>, Swizzle>;
  const auto lock = LockTables();
  const auto [entry, is_new] =
      table.try_emplace({format.As<TensorFormat>(), dtype, shape},
                        Swizzle{{}, std::move(function), slots, format, dtype, shape});
  return &entry->second;
}

absl::Status Swizzle::CheckUsable() const {
  if (function.target<MissingFunction>() == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(Cat("format ", Quoted(format.name()),
                                           " has an offset function, so it needs the plug-in that ",
                                           "wrote it (--plugin LIB, or LoadPlugin)"));
}

uint64_t Swizzle::Fingerprint(int64_t span) const {
  if (const auto* missing = function.target<MissingFunction>()) return missing->fingerprint;
  // Files hold this number, so the arithmetic never changes.
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  uint64_t hash = 0;
  for (uint64_t i = 1; i <= 256; ++i) {
    const auto offset = static_cast<int64_t>((i * kGolden >> 8) % span);
    hash = (hash + function(offset) + 1) * kGolden;
    hash ^= hash >> 32;
  }
  return hash | 1;
}

int64_t XorRunLength(absl::Span<const XorTerm> terms) {
  int lowest = terms[0].source;
  for (const XorTerm& term : terms) lowest = std::min({lowest, term.source, term.target});
  return int64_t{1} << lowest;
}

int64_t XorPeriod(absl::Span<const XorTerm> terms) {
  int end = 0;
  for (const XorTerm& term : terms)
    end = std::max(end, std::max(term.source, term.target) + term.bits);
  return int64_t{1} << end;
}

}  // namespace tfmt
