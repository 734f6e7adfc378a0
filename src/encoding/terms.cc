#include "encoding/terms.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/status.h"

namespace tfmt {
namespace {

// The value of a whole term if each of its fields is `number`.
float WholeValue(const Encoding::Term& term, float number) {
  std::vector<float> stack = {0};
  for (const Encoding::Node& node : term) {
    if (node.reads_field() || node.op == Encoding::Instruction::kNumber) {
      stack.push_back(node.reads_field() ? number : node.number);
    } else {
      stack.end()[-2] += node.op == Encoding::Instruction::kAdd ? stack.back() : -stack.back();
      stack.pop_back();
    }
  }
  return stack.back();
}

// Whether `to` can hold each number of `from`.
bool HoldsAllOf(const Encoding::Field& to, const Encoding::Field& from) {
  if (SameType(from, to)) return true;
  if (IsFloat(from.dtype)) {
    const bool holds_bytes =
        to.dtype == DType::kBF16 || (to.dtype == DType::kF16 && from.dtype != DType::kF8E8M0);
    return to.dtype == DType::kF32 || (from.bits <= 8 && holds_bytes);
  }
  return !IsFloat(to.dtype) && to.bits > from.bits && (IsSigned(to.dtype) || !IsSigned(from.dtype));
}

}  // namespace

int64_t GroupSize(const Encoding& encoding) {
  for (const int term : {kScale, kZero, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) return encoding.fields[node.field].cell.columns;
    }
  }
  return kWholeAxis;
}

int SoleCodeField(const Encoding& encoding) {
  const Encoding::Term& code = encoding.terms[kCode];
  if (std::ranges::count_if(code, &Encoding::Node::reads_field) != 1) return -1;
  const int number = std::ranges::find_if(code, &Encoding::Node::reads_field)->field;
  return encoding.fields[number].cell == Extents{} ? number : -1;
}

uint32_t HeldPadding(const Encoding& encoding, int field) {
  const int32_t number = field == SoleCodeField(encoding) ? encoding.filling.code : 0;
  return number + BiasOf(encoding.fields[field]);
}

bool HoldsBareFloats(const Encoding& encoding) {
  const int number = SoleCodeField(encoding);
  return number >= 0 && IsFloat(encoding.fields[number].dtype) &&
         encoding.terms[kCode].size() == 1 && encoding.terms[kZero].empty() &&
         encoding.terms[kScale].empty() && encoding.terms[kOffset].empty();
}

std::optional<ByteCode> ByteCodeOf(const Encoding& encoding) {
  const Encoding::Term& code = encoding.terms[kCode];
  const int number = SoleCodeField(encoding);
  if (number < 0 || !IsWholeTerm(encoding, kCode) || WholeValue(code, 1) < WholeValue(code, 0))
    return std::nullopt;
  const Encoding::Field& field = encoding.fields[number];
  if (field.bits > 8) return std::nullopt;
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field() && node.field == number) return std::nullopt;
    }
  }
  return ByteCode{number, field.bits, WholeValue(code, 0) - static_cast<float>(BiasOf(field))};
}

bool IsWholeTerm(const Encoding& encoding, int term) {
  const Encoding::Term& nodes = encoding.terms[term];
  return std::all_of(nodes.begin(), nodes.end(), [&](const Encoding::Node& node) {
    if (node.op == Encoding::Instruction::kField)
      return !IsFloat(encoding.fields[node.field].dtype);
    if (node.op == Encoding::Instruction::kNumber)
      return std::abs(node.number) <= 1 << 16 && node.number == std::floor(node.number);
    return node.op == Encoding::Instruction::kAdd || node.op == Encoding::Instruction::kSubtract;
  });
}

std::optional<float> WholeZero(const Encoding& encoding) {
  const std::optional<ByteCode> code = ByteCodeOf(encoding);
  const Encoding::Term& zero = encoding.terms[kZero];
  if (!code || !IsWholeTerm(encoding, kZero) ||
      std::ranges::any_of(zero, &Encoding::Node::reads_field))
    return std::nullopt;
  return WholeValue(zero, 0) - code->lowest;
}

absl::StatusOr<FieldOrigins> CarriedOrigins(const Encoding& from, const Encoding& to) {
  FieldOrigins origins(to.fields.size(), -1);
  for (int i = 0; i < std::ssize(from.fields); ++i) {
    const Encoding::Field& field = from.fields[i];
    if (!field.carried) continue;
    const int home = to.FindField(field.name);
    if (home < 0 || !to.fields[home].carried || !SameType(field, to.fields[home])) {
      return absl::FailedPreconditionError(
          Cat("the destination has no place for field ", field.name));
    }
    origins[home] = i;
  }
  return origins;
}

bool CopyTermIfAlike(const Encoding& from, const Encoding& to, int term, FieldOrigins& origins) {
  FieldOrigins more = origins;
  const auto alike = [&](const Encoding::Node& a, const Encoding::Node& b) {
    if (a.op != b.op || !a.reads_field()) return a.op == b.op && a.number == b.number;
    if (a.op == Encoding::Instruction::kLookUp &&
        from.tables[a.table].values != to.tables[b.table].values)
      return false;
    const int before = std::exchange(more[b.field], a.field);
    return HoldsAllOf(to.fields[b.field], from.fields[a.field]) &&
           (before < 0 || before == a.field);
  };
  const Encoding::Term& ours = from.terms[term];
  const Encoding::Term& theirs = to.terms[term];
  if (!std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(), alike)) return false;
  origins = std::move(more);
  return true;
}

bool CopyFormulaIfAlike(const Encoding& from, const Encoding& to, FieldOrigins& origins) {
  FieldOrigins more = origins;
  if (!CopyTermIfAlike(from, to, kCode, more) || !CopyTermIfAlike(from, to, kZero, more)) {
    // Signed codes are held as unsigned ones with a zero are.
    if (!WholeZero(from) || WholeZero(from) != WholeZero(to) ||
        ByteCodeOf(from)->bits != ByteCodeOf(to)->bits) {
      return false;
    }
    more = origins;
    more[ByteCodeOf(to)->field] = ByteCodeOf(from)->field;
  }
  if (!CopyTermIfAlike(from, to, kScale, more) || !CopyTermIfAlike(from, to, kOffset, more))
    return false;
  origins = std::move(more);
  return true;
}

bool CellsNest(Extents outer, Extents inner) {
  // kWholeAxis is 0, so it is a multiple of every size.
  return std::gcd(outer.rows, inner.rows) == inner.rows &&
         std::gcd(outer.columns, inner.columns) == inner.columns;
}

std::optional<FieldOrigins> CopiedOrigins(const Encoding& from, const Encoding& to) {
  absl::StatusOr<FieldOrigins> origins = CarriedOrigins(from, to);
  if (!origins.ok() || from.groups >= 0 || !CopyFormulaIfAlike(from, to, *origins)) return {};
  for (size_t i = 0; i < origins->size(); ++i) {
    if (to.fields[i].is_derived()) continue;
    if ((*origins)[i] < 0 || !CellsNest(from.fields[(*origins)[i]].cell, to.fields[i].cell))
      return {};
  }
  return *std::move(origins);
}

std::optional<FieldOrigins> MovedOrigins(const Encoding& from, const Encoding& to) {
  std::optional<FieldOrigins> origins = CopiedOrigins(from, to);
  for (size_t i = 0; origins && i < origins->size(); ++i) {
    if (to.fields[i].is_derived()) return {};
    const Encoding::Field& origin = from.fields[(*origins)[i]];
    if (origin.bits != to.fields[i].bits) return {};
  }
  return origins;
}

int64_t BitInTile(const std::vector<Encoding::Part>& parts, int64_t row, int64_t column,
                  int64_t bit) {
  auto part = parts.begin();
  for (; bit >= part->bits; ++part) bit -= part->bits;
  return Encoding::BitOf(*part, row, column) + bit;
}

}  // namespace tfmt
