#include "compute/ops/encoded/recoder.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>

#include "core/status.h"

namespace tfmt {
namespace {

template <typename... Parts>
absl::Status Inexact(const Parts&... parts) {
  return absl::FailedPreconditionError(Cat(parts...));
}

// Whether each of `scales` times any byte is exact in f32.
bool AreShort(const Cells& scales) {
  return std::all_of(scales.floats(), scales.floats() + scales.size(), [](float scale) {
    return std::bit_cast<uint32_t>(scale) % 256 == 0 && std::abs(scale) < 0x1p100F;
  });
}

std::pair<float, float> RangeOf(const Cells& cells) {
  std::pair<float, float> range;
  const bool known =
      CurrentArrayKernels().extremes(cells.floats(), cells.size(), &range.first, &range.second, 1);
  return known ? range : std::pair(-INFINITY, INFINITY);
}

absl::Status TermDoesNotFit(const Encoding& encoding, int term) {
  std::string types;
  for (const Encoding::Node& node : encoding.terms[term]) {
    if (node.reads_field())
      types += Cat(types.empty() ? "" : " and ", TypeText(encoding.fields[node.field]));
  }
  if (types.empty()) return Inexact("the destination has no ", kTermNames[term], " to set");
  return Inexact(term == kOffset ? "an " : "a ", kTermNames[term], " does not fit the ", types,
                 " that the destination has for it");
}

}  // namespace

absl::StatusOr<Recoder> Recoder::Create(Format from, Format to) {
  assert(from.is_encoded() && to.is_encoded());
  Recoder recoder(*EncodingOf(from), *EncodingOf(to));
  const Encoding& source = recoder.from_;
  const Encoding& target = recoder.to_;
  TFMT_ASSIGN_OR_RETURN(recoder.origins_, CarriedOrigins(source, target));
  if (CopyFormulaIfAlike(source, target, recoder.origins_)) return recoder;
  recoder.dials_ = Dials::For(target);
  if (!recoder.dials_)
    return Inexact("the destination can only take copies of codes that mean the same as its own");
  const std::optional<Dial> codes = Dial::For(source, source.terms[kCode]);
  if (codes && !codes->counts() && !recoder.dials_->code.counts() &&
      codes->levels().count == recoder.dials_->code.levels().count) {
    const float factor = std::abs(codes->extreme() / recoder.dials_->code.extreme());
    if (factor == std::ldexp(1.F, std::ilogb(factor))) recoder.scale_factor_ = factor;
  }
  recoder.copies_scale_ =
      recoder.scale_factor_ == 1 && CopyTermIfAlike(source, target, kScale, recoder.origins_);
  return recoder;
}

std::optional<std::vector<int>> Recoder::Copies() const {
  const bool all = std::find(origins_.begin(), origins_.end(), -1) == origins_.end();
  return all && !dials_ && from_.groups < 0 ? std::optional(origins_) : std::nullopt;
}

absl::Status Recoder::ConvertGroups(const FieldCells& in, Extents size, FieldCells& out,
                                    Arena& arena) const {
  if (to_.groups >= 0) out[to_.groups] = GroupsInOrder(to_, size.columns, arena);
  if (from_.groups < 0) return absl::OkStatus();
  const Cells& groups = in[from_.groups];
  if (to_.groups >= 0 && GroupSize(from_) == GroupSize(to_) &&
      SameType(from_.fields[from_.groups], to_.fields[to_.groups])) {
    out[to_.groups] = groups;
  } else if (std::memcmp(groups.data, GroupsInOrder(from_, size.columns, arena).data,
                         groups.row_bytes()) != 0) {
    return Inexact(
        "the source scatters each group's columns, as GPTQ's act-order does, and the destination "
        "cannot record that");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Cells>> Recoder::ConvertShift(const AffineTerms& terms,
                                                           FieldCells& out, Arena& arena) const {
  using enum Encoding::Instruction;
  const Encoding::Field* codes = ByteCodeField(from_);
  const Levels levels = dials_->code.levels();
  bool proven = codes != nullptr && ByteCodeField(to_) != nullptr;
  // The zero that would leave each code's byte as it is. Other codes go to the middle.
  const float held = proven ? static_cast<float>(BiasOf(*codes)) + levels.lowest
                            : std::ceil((levels.lowest + levels.highest) / 2);
  Cells zero = Combine(kAdd, terms.zero, arena.Constant(held), arena);
  proven = proven && (IsWholeTerm(from_, kZero) ||
                      (BiasOf(*codes) == 0 && levels.lowest == 0 && dials_->zero.finest()));
  const bool has_offset = !from_.terms[kOffset].empty();
  if (dials_->offset.finest() == nullptr) {
    const Cells excess =
        Combine(kSubtract, terms.offset, EvaluateTerm(to_, kOffset, out, arena), arena);
    if (RangeOf(excess) != std::pair(0.F, 0.F)) {
      zero = Combine(kSubtract, zero, Quotient(excess, terms.scale, arena), arena);
      proven = false;
    }
  }
  if (dials_->zero.finest() != nullptr && !dials_->zero.Match(zero, out, arena)) {
    // The codes may still be able to make up for it.
    proven = proven && IsWholeTerm(from_, kZero) && IsWholeTerm(to_, kZero);
  } else if (dials_->zero.finest() == nullptr) {
    proven = proven && IsWholeTerm(to_, kZero);
  }
  Cells shift = Combine(kSubtract, EvaluateTerm(to_, kZero, out, arena), zero, arena);
  if (dials_->offset.finest() != nullptr) {
    Cells offset = terms.offset;
    if (RangeOf(shift) != std::pair(0.F, 0.F)) {
      offset = Combine(kAdd, offset, Combine(kMultiply, shift, terms.scale, arena), arena);
      const auto [low, high] = RangeOf(shift);
      proven = proven && !has_offset && AreShort(terms.scale) && std::max(-low, high) <= 256 &&
               RangeOf(EvaluateTerm(to_, kZero, out, arena)) == std::pair(0.F, 0.F);
      shift = arena.Constant(0);
    }
    if (!dials_->offset.Match(offset, out, arena)) return TermDoesNotFit(to_, kOffset);
  }
  return proven ? std::optional(shift) : std::nullopt;
}

absl::Status Recoder::ShiftCodes(const Cells& codes, const Cells& shift, FieldCells& out,
                                 Arena& arena) const {
  const int bits = ByteCodeField(to_)->bits;
  Cells& result = out[dials_->code.field()] = codes;
  const auto [least, most] = RangeOf(shift);
  if (least == 0 && most == 0 && ByteCodeField(from_)->bits <= bits) return absl::OkStatus();
  const Cells steps = least == most ? arena.Constant(least)
                                    : Spread(shift, {codes.count.rows, shift.count.columns}, arena);
  const int64_t length = codes.size() / steps.size();
  result = arena.New(codes.count, 1);
  int outside = std::max(-least, most) < 256 ? 0 : 1;
  for (int64_t group = 0; group < steps.size() && outside == 0; ++group) {
    const int step = static_cast<int>(steps.floats()[group]);
    const uint8_t* from = codes.data + group * length;
    uint8_t* to = result.data + group * length;
    // A code fits if it is at most `room` above `lowest`. One below that wraps around.
    const auto lowest = static_cast<uint8_t>(std::max(-step, 0));
    const int room = std::min((1 << bits) - 1 - step, 255) - lowest;
    uint8_t furthest = 0;
#pragma omp simd reduction(max : furthest)
    for (int64_t i = 0; i < length; ++i) {
      to[i] = static_cast<uint8_t>(from[i] + step);
      const auto above = static_cast<uint8_t>(from[i] - lowest);
      furthest = above > furthest ? above : furthest;
    }
    outside = int{furthest > room};
  }
  if (outside == 0) return absl::OkStatus();
  return Inexact("a code minus its zero point does not fit the ", bits, " bits of the destination");
}

absl::Status Recoder::ConvertByValue(const FieldCells& in, Extents size, FieldCells& out,
                                     Arena& arena) const {
  TFMT_ASSIGN_OR_RETURN(const Cells values, DecodeCells(from_, in, size, arena));
  TFMT_ASSIGN_OR_RETURN(const AffineTerms terms,
                        GatherGroups(to_, out, EvaluateTerms(to_, out, arena), arena));
  Prefetcher idle;
  dials_->SetCodes(values, terms, Encoding::Rounding::kHalfEven, out, idle, arena);
  TFMT_ASSIGN_OR_RETURN(const Cells again, DecodeCells(to_, out, size, arena));
  if (SameValues(values, again, arena)) return absl::OkStatus();
  return Inexact(
      "with the same scales, the codes of the destination cannot give all of the values");
}

absl::Status Recoder::ConvertTerms(const FieldCells& in, Extents size, FieldCells& out,
                                   Arena& arena) const {
  AffineTerms terms = EvaluateTerms(from_, in, arena);
  if (scale_factor_ != 1)
    terms.scale = Combine(Encoding::Instruction::kMultiply, terms.scale,
                          arena.Constant(scale_factor_), arena);
  if (!copies_scale_ && !dials_->scale.Match(terms.scale, out, arena))
    return TermDoesNotFit(to_, kScale);
  TFMT_ASSIGN_OR_RETURN(std::optional<Cells> shift, ConvertShift(terms, out, arena));
  if (shift && from_.groups >= 0) {
    TFMT_ASSIGN_OR_RETURN(
        const AffineTerms gathered,
        GatherGroups(from_, in, {*shift, arena.Constant(0), arena.Constant(0)}, arena));
    shift = gathered.zero;
  }
  if (!shift) return ConvertByValue(in, size, out, arena);
  const absl::Status status =
      ShiftCodes(Spread(in[from_.terms[kCode][0].field], size, arena), *shift, out, arena);
  // A code does not matter where its scale is 0.
  return status.ok() || ConvertByValue(in, size, out, arena).ok() ? absl::OkStatus() : status;
}

absl::StatusOr<FieldCells> Recoder::Run(const FieldCells& fields, Extents size,
                                        Arena& arena) const {
  FieldCells out(origins_.size());
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (origins_[i] >= 0) out[i] = fields[origins_[i]];
  }
  TFMT_RETURN_IF_ERROR(ConvertGroups(fields, size, out, arena));
  if (dials_) TFMT_RETURN_IF_ERROR(ConvertTerms(fields, size, out, arena));
  return out;
}

namespace {

// A built-in format that holds all values of `encoding` exactly, or "".
std::string ExactHome(const Encoding& encoding) {
  const Encoding::Field* codes = ByteCodeField(encoding);
  int64_t group = 0;
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) group = std::gcd(group, encoding.fields[node.field].cell.columns);
    }
  }
  std::string home;
  const bool carries = std::any_of(encoding.fields.begin(), encoding.fields.end(),
                                   std::mem_fn(&Encoding::Field::carried));
  if (codes != nullptr && !carries && encoding.groups < 0 && !encoding.flat && group > 0 &&
      group <= 8192) {
    const int bits = codes->bits <= 2 ? 2 : codes->bits <= 4 ? 4 : 8;
    if (encoding.terms[kOffset].empty() && group % 16 == 0) {
      home = Cat("matmul_nbits(bits=", bits, ",group_size=", group & -group, ",scale_dtype=f32",
                 WholeZero(encoding) ? ")" : ",zero_points=float)");
    } else if (WholeZero(encoding) == 0 && group % (32 / bits) == 0) {
      home = Cat("mlx(bits=", bits, ",group_size=", group, ",scale_dtype=f32)");
    }
  }
  return home;
}

}  // namespace

std::string ExactAlternatives(Format from) {
  const std::string home = from.is_encoded() ? ExactHome(*EncodingOf(from)) : "";
  return Cat("; ", home.empty() ? "" : Cat("converting to ", home, " would be exact, as would "),
             "decoding to f32", home.empty() ? " would keep every value" : "",
             ". To allow the loss, convert with Requantize, to(requantize=True) or --requantize");
}

}  // namespace tfmt
