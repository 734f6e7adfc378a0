#include "quantize/exactness.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/status.h"
#include "cpu/kernels/one_element.h"

namespace tfmt {
namespace {

template <typename... Parts>
absl::Status Inexact(const Parts&... parts) {
  return absl::FailedPreconditionError(Cat(parts...));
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

// The same numbers in the type of `to`, which holds all of those of `from`.
Cells Widened(const Cells& cells, const Encoding::Field& from, const Encoding::Field& to,
              Arena& arena) {
  if (cells.data == nullptr || SameType(from, to)) return cells;
  const Cells wide = arena.New(cells.count, NumberBytes(to));
  if (IsFloat(from.dtype)) {
    CastLanes(cells.data, from.dtype, wide.data, to.dtype, cells.size());
    return wide;
  }
  const uint32_t shift = BiasOf(to) - BiasOf(from);
  for (int64_t i = 0; i < cells.size(); ++i) SetNumber(wide, i, NumberAt(cells, i) + shift);
  return wide;
}

// Whether each value is a code of its own times the scale.
bool OnlyScales(const Encoding& encoding) {
  return SoleCodeField(encoding) >= 0 && encoding.terms[kZero].empty() &&
         encoding.terms[kOffset].empty();
}

// The power of two that takes the table of `to` to that of `from`, or 1.
float FactorOfTables(const Encoding& from, const Dial& to) {
  const std::optional<Dial> codes = Dial::For(from, from.terms[kCode]);
  if (!codes || codes->counts() || to.counts() || codes->levels().count != to.levels().count)
    return 1;
  const float factor = std::abs(codes->extreme() / to.extreme());
  return factor == std::ldexp(1.F, std::ilogb(factor)) ? factor : 1;
}

// A built-in format that holds all values of `encoding` exactly, or "".
std::string ExactHome(const Encoding& encoding) {
  int64_t group = 0;
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) group = std::gcd(group, encoding.fields[node.field].cell.columns);
    }
  }
  const std::optional<ByteCode> code = ByteCodeOf(encoding);
  if (!code || std::ranges::any_of(encoding.fields, &Encoding::Field::carried) ||
      encoding.groups >= 0 || encoding.flat || !encoding.axes.empty() || group == 0 ||
      group > 8192) {
    return "";
  }
  const int bits = std::max<int>(std::bit_ceil<unsigned>(code->bits), 2);
  const std::optional<float> zero = WholeZero(encoding);
  if (encoding.terms[kOffset].empty() && group % 16 == 0) {
    const bool packs = zero >= 0 && zero < 1 << bits;
    return Cat("matmul_nbits(bits=", bits, ",group_size=", group & -group, ",scale_dtype=f32",
               packs ? ")" : ",zero_points=float)");
  }
  if (zero != 0 || group % (32 / bits) != 0) return "";
  return Cat("mlx(bits=", bits, ",group_size=", group, ",scale_dtype=f32)");
}

}  // namespace

ExactConversion::ExactConversion(const Encoding& from, const FormulaRoutine& source,
                                 const Encoding& to, const FormulaRoutine& target)
    : from_(from),
      to_(to),
      source_(source),
      target_(target),
      sliced_from_(from),
      sliced_to_(to),
      whole_zeros_(IsWholeTerm(from, kZero) && IsWholeTerm(to, kZero)) {
  if (!ByteCodeOf(from) || !ByteCodeOf(to)) return;
  source_code_ = ByteCodeOf(from);
  target_code_ = ByteCodeOf(to);
}

absl::StatusOr<ExactConversion> ExactConversion::Create(const Encoding& from,
                                                        const FormulaRoutine& source,
                                                        const Encoding& to,
                                                        const FormulaRoutine& target) {
  ExactConversion exact(from, source, to, target);
  TFMT_ASSIGN_OR_RETURN(exact.origins_, CarriedOrigins(from, to));
  if (!CopyFormulaIfAlike(exact.sliced_from_.joined(), exact.sliced_to_.joined(), exact.origins_)) {
    exact.dials_ = Dials::For(to);
    if (!exact.dials_)
      return Inexact("the destination can only take copies of codes that mean the same as its own");
    exact.scale_factor_ = FactorOfTables(from, exact.dials_->code);
    exact.copies_scale_ =
        exact.scale_factor_ == 1 && CopyTermIfAlike(from, to, kScale, exact.origins_);
  }
  exact.choice_ = exact.ChooseRoute();
  return exact;
}

RouteChoice ExactConversion::ChooseRoute() const {
  const auto compare = [](std::string_view reason) {
    return RouteChoice{Route::kDecodeAndCompare, "decode and compare", reason};
  };
  const auto shift = [](std::string_view reason) {
    return RouteChoice{Route::kShiftCodes, "shift the codes", reason};
  };
  if (!dials_) return {Route::kCopyFields, "copy the fields", "the formulas are alike"};
  if (HoldsBareFloats(to_)) return compare("the destination holds the values themselves");
  if (!source_code_) return compare("the codes are not small whole numbers on both sides");
  const bool free_zero = dials_->zero.finest() != nullptr;
  const bool free_offset = dials_->offset.finest() != nullptr;
  if (!free_offset && source_[kOffset].constant() != target_[kOffset].constant())
    return compare("the destination has no place for the offset");
  if (!IsWholeTerm(from_, kZero) && !(free_zero && source_code_->lowest == target_code_->lowest))
    return compare("the source's zero may not be whole, and cannot be copied");
  if (free_zero) return shift("the destination has a zero to set");
  if (!IsWholeTerm(to_, kZero)) return compare("the destination's zero is not whole");
  if (!free_offset) return shift("the zeros differ by whole numbers");
  if (WholeZero(from_) == WholeZero(to_)) return shift("the zeros are the same");
  if (from_.terms[kOffset].empty() && target_[kZero].constant()) {
    return {Route::kZeroIntoOffset, "turn the zero into an offset",
            "the destination has an offset and no zero to set"};
  }
  return compare("the zero must join an offset, which may round");
}

void ExactConversion::CopyFields(FieldCells in, FieldCells& out, Arena& arena) const {
  // Only formulas that are alike as a whole are compared with their slices joined.
  const bool joins = choice_.route == Route::kCopyFields;
  const Encoding& from = joins ? sliced_from_.joined() : from_;
  const Encoding& to = joins ? sliced_to_.joined() : to_;
  if (joins) sliced_from_.Join(in, arena);
  out.resize(origins_.size());
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (const int origin = origins_[i]; origin >= 0)
      out[i] = Widened(in[origin], from.fields[origin], to.fields[i], arena);
  }
  if (joins) sliced_to_.Cut(out, arena);
}

absl::Status ExactConversion::ConvertGroups(const FieldCells& in, Extents size, FieldCells& out,
                                            Arena& arena) const {
  if (to_.groups >= 0) out[to_.groups] = GroupsInOrder(to_, 0, size.columns, arena);
  if (from_.groups < 0) return absl::OkStatus();
  const Cells& groups = in[from_.groups];
  if (to_.groups >= 0 && GroupSize(from_) == GroupSize(to_) &&
      SameType(from_.fields[from_.groups], to_.fields[to_.groups])) {
    out[to_.groups] = groups;
  } else if (std::memcmp(groups.data, GroupsInOrder(from_, 0, size.columns, arena).data,
                         groups.row_bytes()) != 0) {
    return Inexact(
        "the source scatters each group's columns, as GPTQ's act-order does, and the destination "
        "cannot record that");
  }
  return absl::OkStatus();
}

Cells ExactConversion::SetZero(const AffineTerms& terms, FieldCells& out, Arena& arena) const {
  // This zero would leave each byte code as it is. Other codes go to the middle.
  const Levels levels = dials_->code.levels();
  const float moved = source_code_ ? target_code_->lowest - source_code_->lowest
                                   : std::ceil((levels.lowest + levels.highest) / 2);
  Cells zero =
      moved == 0 ? terms.zero : Combine(Op::kAdd, terms.zero, arena.Constant(moved), arena);
  if (const std::optional<float> fixed = target_[kOffset].constant();
      fixed && fixed != source_[kOffset].constant()) {
    const Cells excess = Combine(Op::kSubtract, terms.offset, arena.Constant(*fixed), arena);
    zero = Combine(Op::kSubtract, zero, Quotient(excess, terms.scale, arena), arena);
  }
  if (dials_->zero.finest() != nullptr && dials_->zero.Match(zero, target_[kZero], out, arena))
    return arena.Constant(0);
  return Combine(Op::kSubtract, target_[kZero].Run(out, arena), zero, arena);
}

absl::StatusOr<std::optional<Cells>> ExactConversion::ConvertTerms(const FieldCells& in,
                                                                   Extents size, FieldCells& out,
                                                                   Arena& arena) const {
  CopyFields(in, out, arena);
  if (choice_.route == Route::kDecodeAndCompare && HoldsBareFloats(to_)) return std::nullopt;
  TFMT_RETURN_IF_ERROR(ConvertGroups(in, size, out, arena));
  if (choice_.route == Route::kCopyFields) {
    if (!source_code_) return std::nullopt;
    // A wider signed code is held with a larger bias.
    const bool widens = source_code_->bits != target_code_->bits;
    return arena.Constant(widens ? source_code_->lowest - target_code_->lowest : 0);
  }

  // A scale that is copied is read only where it takes part in an offset.
  const bool free_offset = dials_->offset.finest() != nullptr;
  const bool reads_scale = !copies_scale_ || free_offset || choice_.route != Route::kShiftCodes;
  AffineTerms terms = {source_[kZero].Run(in, arena),
                       reads_scale ? source_[kScale].Run(in, arena) : Cells{},
                       source_[kOffset].Run(in, arena)};
  if (scale_factor_ != 1)
    terms.scale = Combine(Op::kMultiply, terms.scale, arena.Constant(scale_factor_), arena);
  if (!copies_scale_ && !dials_->scale.Match(terms.scale, target_[kScale], out, arena))
    return TermDoesNotFit(to_, kScale);
  Cells shift = SetZero(terms, out, arena);
  const float furthest = LargestSize(shift);
  const bool into_offset =
      free_offset && (furthest != 0 || choice_.route == Route::kZeroIntoOffset);
  if (into_offset) {
    const Cells lost = Combine(Op::kMultiply, shift, terms.scale, arena);
    terms.offset =
        from_.terms[kOffset].empty() ? lost : Combine(Op::kAdd, terms.offset, lost, arena);
  }
  // An offset that the formula lacks counts as -0, but other programs write 0.
  if (!into_offset && from_.terms[kOffset].empty()) terms.offset = arena.Constant(0);
  if (free_offset && !dials_->offset.Match(terms.offset, target_[kOffset], out, arena))
    return TermDoesNotFit(to_, kOffset);

  // Where a panel's numbers fall outside what the route has proven, it is decoded and compared.
  if (choice_.route == Route::kDecodeAndCompare) return std::nullopt;
  if (furthest == 0) return arena.Constant(0);
  if (choice_.route == Route::kShiftCodes)
    return whole_zeros_ && !into_offset ? std::optional(shift) : std::nullopt;
  const float lowest = target_code_->lowest - *target_[kZero].constant();
  const bool exact_products =
      furthest <= 256 && lowest >= -256 && lowest <= 0 &&
      CurrentGroupKernels().are_short(terms.scale.floats(), terms.scale.size());
  return exact_products ? std::optional(arena.Constant(0)) : std::nullopt;
}

bool ExactConversion::AlwaysFits(const Cells& shift) const {
  const auto [least, most] = RangeOf(shift);
  const auto room = static_cast<float>((1 << target_code_->bits) - (1 << source_code_->bits));
  // With groups, a shift belongs to columns that lie anywhere.
  return least >= 0 && most <= room && (from_.groups < 0 || least == most);
}

bool ExactConversion::ShiftsWithoutFail() const {
  if (choice_.route != Route::kShiftCodes || !source_[kZero].constant() ||
      !source_[kOffset].constant() || from_.groups >= 0 || to_.terms[kScale].size() != 1 ||
      dials_->scale.finest() == nullptr ||
      std::ranges::any_of(from_.fields, &Encoding::Field::carried)) {
    return false;
  }
  const Encoding::Field& scale = to_.fields[dials_->scale.finest()->field()];
  if (!copies_scale_ && scale.dtype != DType::kF32) return false;
  // Nothing else depends on the data, so any numbers show what happens.
  Arena arena;
  FieldCells in;
  for (const Encoding::Field& field : from_.fields) {
    if (&field != &from_.fields[source_code()] && !CellsNest(field.cell, scale.cell)) return false;
    SetNumber(in.emplace_back(arena.New({}, NumberBytes(field))), 0, 0);
  }
  FieldCells out;
  const auto shift = ConvertTerms(in, {}, out, arena);
  return dials_->offset.finest() == nullptr && shift.ok() && *shift && AlwaysFits(**shift);
}

std::optional<GroupShifts> GroupShifts::Of(const Cells& shift, Extents size, Arena& arena) {
  const auto [least, most] = RangeOf(shift);
  const Extents count = least == most ? Extents{} : Extents{size.rows, shift.count.columns};
  const int64_t group_size = least == most ? kMaxElements : size.columns / count.columns;
  if (group_size % kCodeStep != 0) return std::nullopt;
  const Cells shifts = arena.New(count, sizeof(int16_t));
  CastLanes(least == most ? shift.data : Spread(shift, count, arena).data, DType::kF32, shifts.data,
            DType::kS16, RoundUp(shifts.size(), kLongestStrip));
  return GroupShifts{reinterpret_cast<int16_t*>(shifts.data), least == most ? 0 : count.columns,
                     group_size};
}

bool ExactConversion::ShiftCodes(const Cells& codes, const Cells& shift, FieldCells& out,
                                 Arena& arena) const {
  const Cells result = out[target_code()] = arena.New(codes.count, 1);
  const int highest = (1 << target_code_->bits) - 1;
  const std::optional<GroupShifts> groups = GroupShifts::Of(shift, codes.count, arena);
  if (groups && codes.size() % kCodeStep == 0) {
    Prefetcher idle;
    return ShiftKernelOf(CodeShape::kBytes, CodeShape::kBytes)(
               DenseRow(codes.data), groups->shifts, groups->group_size, DenseRow(result.data),
               codes.size(), idle) <= highest;
  }
  const Cells sums = arena.New(codes.count);
  CastLanes(codes.data, DType::kU8, sums.data, DType::kF32, codes.size());
  const Cells shifted = Combine(Op::kAdd, sums, shift, arena);
  CastLanes(shifted.data, DType::kF32, result.data, DType::kU8, codes.size());
  const auto [least, most] = RangeOf(shifted);
  return least >= 0 && most <= static_cast<float>(highest);
}

bool ExactConversion::DecodeAndCompare(const FieldCells& in, Extents size, FieldCells& out,
                                       Arena& arena) const {
  const Cells values = source_.Values(in, size, arena);
  // Where a scale is 0 the values do not tell the codes, so those of a table are first kept as they
  // are.
  if (copies_scale_ && OnlyScales(from_) && OnlyScales(to_) && dials_->code.counts()) {
    out[dials_->code.field()] = dials_->code.Set(source_[kCode].Run(in, arena), arena);
    if (SameValues(values, target_.Values(out, size, arena), arena)) return true;
  }
  Prefetcher idle;
  out[dials_->code.field()] = HoldsBareFloats(to_)
                                  ? dials_->code.Set(values, arena)
                                  : dials_->CodesFor({values}, target_.TermsOfValues(out, arena),
                                                     Encoding::Rounding::kHalfEven, idle, arena);
  return SameValues(values, target_.Values(out, size, arena), arena);
}

absl::Status ExactConversion::ConvertCodes(const FieldCells& in, Extents size,
                                           const std::optional<Cells>& shift, FieldCells& out,
                                           Arena& arena) const {
  if (choice_.route == Route::kCopyFields) {
    if (!source_code_) return absl::OkStatus();
    const Cells& codes = in[source_code()];
    const bool widens = source_code_->bits != target_code_->bits;
    out[target_code()] =
        widens ? Widened(codes, from_.fields[source_code()], to_.fields[target_code()], arena)
               : codes;
    return absl::OkStatus();
  }
  if (!shift) {
    if (DecodeAndCompare(in, size, out, arena)) return absl::OkStatus();
    if (HoldsBareFloats(to_))
      return Inexact("a value does not fit ", to_.fields[dials_->code.field()].dtype);
    return Inexact(
        "with the same scales, the codes of the destination cannot give all of the values");
  }
  AffineTerms own = {*shift, arena.Constant(0), arena.Constant(0)};
  if (from_.groups >= 0) own = source_.Gather(own, in[from_.groups], size.columns, arena);
  // A code does not matter where its scale is 0, so one that does not fit has a second chance.
  if (ShiftCodes(Spread(in[source_code()], size, arena), own.zero, out, arena) ||
      DecodeAndCompare(in, size, out, arena)) {
    return absl::OkStatus();
  }
  return Inexact("a code minus its zero point does not fit the ", target_code_->bits,
                 " bits of the destination");
}

std::string ExactAlternatives(Format from) {
  const std::string home = from.is_encoded() ? ExactHome(*EncodingOf(from)) : "";
  return Cat("; ", home.empty() ? "" : Cat("converting to ", home, " would be exact, as would "),
             "decoding to f32", home.empty() ? " would keep every value" : "",
             ". To allow the loss, convert with Requantize, to(requantize=True) or --requantize");
}

}  // namespace tfmt
