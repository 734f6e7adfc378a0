#include "convert/derived/exact_type.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "convert/output.h"
#include "encoding/built_in/kinds.h"
#include "io/archive/internals.h"
#include "io/foreign/gguf/gguf.h"
#include "io/slabs.h"
#include "tfmt/view.h"

namespace tfmt {
namespace {

// The types that llama.cpp runs and tfmt writes, by size. Of two with one size, the one that runs
// on more devices comes first.
constexpr std::string_view kTypesBySize =
    "q1_0 tq2_0 q2_0 q2_k q3_k mxfp4 iq4_xs q4_0 iq4_nl q4_k nvfp4 q4_1 q5_0 q5_k q5_1 q6_k q8_0";

absl::StatusOr<bool> ConvertsExactly(const Tensor& values, Format type) {
  const absl::StatusOr<Layout> layout = Layout::Create(DType::kF32, values.shape(), type);
  if (!layout.ok()) return false;
  const absl::Status status =
      Slabs(values, *layout).ForEach([](const Storage& /*bytes*/) { return absl::OkStatus(); });
  if (status.ok() || absl::IsFailedPrecondition(status)) return status.ok();
  return status;
}

// Tries types on the tensors of an archive. It keeps the last tensor, since most types fail on the
// first rows of the first one.
class TypeTrials {
 public:
  explicit TypeTrials(const Archive& input) : input_(input) {}
  TypeTrials(const TypeTrials&) = delete;
  TypeTrials& operator=(const TypeTrials&) = delete;
  ~TypeTrials() { Release(); }

  absl::StatusOr<bool> HoldsAll(Format type, const std::set<std::string>& sources) {
    constexpr int64_t kFirstRows = 32;
    for (const std::string& source : sources) {
      TFMT_RETURN_IF_ERROR(Load(source));
      TFMT_ASSIGN_OR_RETURN(const Tensor start,
                            Slice(*values_, 0, 0, values_->rank() > 2 ? 1 : kFirstRows));
      for (const Tensor& part : {start, *values_}) {
        TFMT_ASSIGN_OR_RETURN(const bool exact,
                              Within("tensor " + Quoted(source), ConvertsExactly(part, type)));
        if (!exact) return false;
      }
    }
    return true;
  }

 private:
  absl::Status Load(const std::string& source) {
    if (values_ && source == name_) return absl::OkStatus();
    Release();
    name_ = source;
    TFMT_ASSIGN_OR_RETURN(values_, ArchiveInternals::Peek(input_, source));
    return absl::OkStatus();
  }

  void Release() {
    if (values_) ReleasePages(input_, name_);
    values_.reset();
  }

  const Archive& input_;
  std::string name_;
  std::optional<Tensor> values_;
};

// The layout of `shape` in `type`, if the moves keep its blocks whole.
std::optional<Layout> WithWholeBlocks(Format type, DimSpan shape,
                                      absl::Span<const ValueMove> moves) {
  absl::StatusOr<Layout> layout = Layout::Create(DType::kF32, shape, type);
  const auto keeps = [&](const ValueMove& move) { return move.KeepsBlocks(BlockSizeOf(*layout)); };
  if (!layout.ok() || !std::ranges::all_of(moves, keeps)) return std::nullopt;
  return *std::move(layout);
}

}  // namespace

absl::StatusOr<ExactType> FindExactType(const Archive& input, DimSpan shape,
                                        absl::Span<const ValueMove> moves) {
  std::set<std::string> sources;
  for (const ValueMove& move : moves) sources.insert(move.source);
  const auto format_of = [&](const std::string& source) {
    return ArchiveInternals::EntryOf(input, source).variants[0].layout->format();
  };
  const Format first = format_of(*sources.begin());
  bool is_one_format = true;
  for (const std::string& source : sources) {
    if (!format_of(source).is_encoded())
      return ExactType{.why_none = "they join quantized weights with plain ones"};
    is_one_format = is_one_format && format_of(source) == first;
  }
  ExactType none = {.why_none = "a transpose or a move of columns cuts their blocks"};
  if (const std::optional<Format> own = GgmlFormatOf(first); own && is_one_format) {
    none.layout = WithWholeBlocks(*own, shape, moves);
    return none;
  }
  TypeTrials trials(input);
  for (const std::string_view name : SplitText(kTypesBySize, ' ')) {
    TFMT_ASSIGN_OR_RETURN(const Format type, BuiltInEncoding(name));
    std::optional<Layout> layout = WithWholeBlocks(type, shape, moves);
    if (!layout) continue;
    none.why_none = Cat("none of ggml's types holds their values in ", first.name(), " exactly");
    TFMT_ASSIGN_OR_RETURN(const bool holds, trials.HoldsAll(type, sources));
    if (holds) return ExactType{std::move(layout)};
  }
  return none;
}

}  // namespace tfmt
