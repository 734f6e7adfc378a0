#include "convert/judge.h"

#include "base/loss.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/gguf/gguf.h"

namespace tfmt {
namespace {

using Cause = Exception::Cause;
using FormatVerdict = Verdict<std::optional<Format>>;

const Exception kOnlyBytes = {Cause::kBytes, "tfmt only copies sets and dtypes that it lacks"};
const Exception kNoMatrix = {Cause::kUnsuited, "vectors and integers are not quantized"};
const Exception kDeliberate = {
    Cause::kDefault, "f32 among narrower weights is deliberate, and only a glob changes it"};
const Exception kTied = {
    Cause::kDefault,
    "a tied embedding is also the output layer, which fewer than 8 bits can ruin, and only a glob "
    "gives it fewer"};
const Exception kTiedByWildcard = {
    Cause::kDefault,
    "a wildcard asks for that, although a tied embedding is also the output layer, which fewer "
    "than 8 bits can ruin"};

absl::Status CheckBlocksFit(Format encoding, DimSpan shape) {
  TFMT_RETURN_IF_ERROR(Layout::Create(DType::kF32, shape, encoding).status());
  return CheckWholeGroups(encoding, shape);
}

bool HasUnder8Bits(const Layout& layout) { return layout.size_bytes() < layout.element_count(); }

// The encoding of the same family with codes of 8 bits, if there is one.
std::optional<Format> With8Bits(Format encoding) {
  FormatParams params = encoding->params();
  if (!GgmlFormatOf(encoding) && !params.contains("bits")) return std::nullopt;
  params["bits"] = "8";
  const absl::StatusOr<Format> wider =
      GgmlFormatOf(encoding) ? ParseFormat("q8_0") : MakeFormat(encoding->kind(), params);
  return wider.ok() ? std::optional(*wider) : std::nullopt;
}

DType With8Bits(DType dtype) {
  if (IsFloat(dtype)) return DType::kF8E4M3;
  return IsSigned(dtype) ? DType::kS8 : DType::kU8;
}

// The exception for which the rule skips the tensor, if the runtime objects strongly enough.
absl::StatusOr<Exception> AskRuntime(const Judge& judge, Aim aim, const Candidate& tensor,
                                     DType dtype, Format format) {
  const std::optional<Objection> objection = judge.runtime.ObjectionTo(tensor, dtype, format);
  if (!objection) return Exception();
  if (aim == Aim::kExactName) {
    if (objection->level != Objection::Level::kUnloadable) return Exception();
    TFMT_RETURN_IF_ERROR(CheckAllowed(judge.allow, Loss::kUnloadable, objection->why));
    return Exception();
  }
  if (aim == Aim::kWildcard && objection->level == Objection::Level::kPoorDefault)
    return Exception();
  return Exception{Cause::kRuntime, objection->why};
}

// For a tensor that the blocks of `encoding` do not fit, as `misfit` says.
FormatVerdict FallBack(const Judge& judge, Aim aim, const Candidate& tensor, Format encoding,
                       const absl::Status& misfit) {
  FormatVerdict verdict = {
      .exception = {Cause::kUnsuited, Cat("the blocks of ", encoding.name(), " do not fit")},
      .detail = std::string(misfit.message())};
  if (encoding->params().contains("group_size"))
    verdict.exception.why += ", unless you give a smaller group_size";
  if (aim == Aim::kExactName) return verdict;
  for (const Format other : judge.runtime.Fallbacks(encoding)) {
    if (!CheckBlocksFit(other, tensor.stored.layout.shape()).ok()) continue;
    verdict.value = other;
    break;
  }
  return verdict;
}

// Keeps a bare rule from giving a tied embedding fewer than 8 bits, and notes a wildcard that does.
FormatVerdict SpareTiedEmbedding(const Judge& judge, Aim aim, const Candidate& tensor,
                                 FormatVerdict verdict) {
  const Layout& stored = tensor.stored.layout;
  const Format asked = **verdict.value;
  const bool has_codes = stored.is_encoded() || tensor.stored.quantized;
  // An exact conversion of codes that are narrow already loses nothing more.
  if ((has_codes && !judge.requantize && HasUnder8Bits(stored)) || stored.format() == asked ||
      !judge.model.IsTiedEmbedding(tensor.source) ||
      !HasUnder8Bits(*Layout::Create(DType::kF32, stored.shape(), asked)))
    return verdict;
  if (aim == Aim::kWildcard) return {.value = asked, .exception = kTiedByWildcard};
  const std::optional<Format> wider = With8Bits(asked);
  const bool stays = stored.is_encoded() && judge.runtime.Mixes(stored.format(), asked);
  if (stays || !wider || !CheckBlocksFit(*wider, stored.shape()).ok() ||
      judge.runtime.ObjectionTo(tensor, DType::kF32, *wider))
    return {.exception = kTied};
  return {.value = wider, .exception = kTied};
}

absl::StatusOr<FormatVerdict> OfEncoding(const Judge& judge, const FormatRule& rule, Aim aim,
                                         const Candidate& tensor, DType dtype) {
  const StoredTensor& stored = tensor.stored;
  // A file with one tensor leaves no doubt about what is meant, and neither does an exact name.
  const bool is_matrix = stored.layout.rank() > 1 || judge.model.archive().names().size() == 1;
  if (aim != Aim::kExactName && (!IsReal(stored) || !is_matrix))
    return FormatVerdict{.exception = kNoMatrix};
  TFMT_ASSIGN_OR_RETURN(const Format encoding,
                        judge.runtime.Complete(*rule.format, rule.stated, tensor, dtype));
  TFMT_ASSIGN_OR_RETURN(const Exception objection,
                        AskRuntime(judge, aim, tensor, DType::kF32, encoding));
  if (objection) return FormatVerdict{.exception = objection};
  if (aim == Aim::kBare && judge.model.IsDeliberateF32(stored))
    return FormatVerdict{.exception = kDeliberate};
  const absl::Status fits = CheckBlocksFit(encoding, stored.layout.shape());
  FormatVerdict verdict =
      fits.ok() ? FormatVerdict{.value = encoding} : FallBack(judge, aim, tensor, encoding, fits);
  if (aim == Aim::kExactName || !verdict.value) return verdict;
  return SpareTiedEmbedding(judge, aim, tensor, std::move(verdict));
}

}  // namespace

absl::StatusOr<Verdict<DTypeRule>> Judge::OfDType(const DTypeRule& rule, Aim aim,
                                                  const Candidate& tensor) const {
  using DTypeVerdict = Verdict<DTypeRule>;
  const StoredTensor& stored = tensor.stored;
  if (!rule.dtype) return DTypeVerdict{rule};
  if (IsBytes(stored))
    return DTypeVerdict{.exception = aim == Aim::kBare ? Exception() : kOnlyBytes};
  const int rank = stored.layout.rank();
  const bool along_axis = rule.quantize && (rule.quantize->axis || rule.quantize->group_size);
  // A file with one tensor leaves no doubt about what a conversion means. But a program may load
  // any file with one dtype, even one of token ids.
  const bool is_alone = model.archive().names().size() == 1 && (writes || IsReal(stored));
  if (aim == Aim::kBare && !is_alone && (!IsReal(stored) || (along_axis && rank < 2)))
    return DTypeVerdict{};
  if (along_axis) {
    // Groups lie along the only axis of a vector, but a wildcard does not mean vectors.
    const int axis = rule.quantize->axis.value_or(aim == Aim::kWildcard || rank > 1 ? 1 : 0);
    if (axis < -rank || axis >= rank) {
      return DTypeVerdict{
          .exception = {Cause::kUnsuited, Cat("scales along axis ", axis, " need more axes")}};
    }
  }
  TFMT_ASSIGN_OR_RETURN(const Exception objection,
                        AskRuntime(*this, aim, tensor, *rule.dtype, Format()));
  if (objection) return DTypeVerdict{.exception = objection};
  if (aim == Aim::kExactName) return DTypeVerdict{rule};
  if (aim == Aim::kBare && BitWidth(*rule.dtype) < 32 && model.IsDeliberateF32(stored))
    return DTypeVerdict{.exception = kDeliberate};
  if (!rule.quantize || BitWidth(*rule.dtype) >= 8 || !model.IsTiedEmbedding(tensor.source))
    return DTypeVerdict{rule};
  if (aim == Aim::kWildcard) return DTypeVerdict{rule, kTiedByWildcard};
  return DTypeVerdict{DTypeRule{With8Bits(*rule.dtype), rule.quantize}, kTied};
}

absl::StatusOr<FormatVerdict> Judge::OfFormat(const FormatRule& rule, Aim aim,
                                              const Candidate& tensor, DType dtype,
                                              bool claimed) const {
  const StoredTensor& stored = tensor.stored;
  const bool is_bare = aim == Aim::kBare;
  if (!rule.format) return FormatVerdict{.value = std::optional<Format>()};
  if (IsBytes(stored)) return FormatVerdict{.exception = is_bare ? Exception() : kOnlyBytes};
  const Format format = *rule.format;
  if (format.is_encoded()) {
    const bool is_meant =
        IsReal(stored) && !claimed && (stored.layout.is_encoded() || !has_encoded);
    return is_bare && !is_meant ? FormatVerdict() : OfEncoding(*this, rule, aim, tensor, dtype);
  }
  const absl::Status fits = Layout::Create(dtype, stored.layout.shape(), format).status();
  if (fits.ok() || !is_bare) return FormatVerdict{.value = format};
  if (format->rank() != stored.layout.rank()) return FormatVerdict();
  return FormatVerdict{.exception = {Cause::kUnsuited, Cat(format.name(), " does not fit")},
                       .detail = std::string(fits.message())};
}

}  // namespace tfmt
