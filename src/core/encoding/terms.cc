#include "core/encoding/terms.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/status.h"

namespace tfmt {

int64_t GroupSize(const Encoding& encoding) {
  for (const int term : {kScale, kZero, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) return encoding.fields[node.field].cell.columns;
    }
  }
  return kWholeAxis;
}

const Encoding::Field* ByteCodeField(const Encoding& encoding) {
  const Encoding::Term& code = encoding.terms[kCode];
  if (code.size() != 1 || code[0].op != Encoding::Instruction::kField) return nullptr;
  const Encoding::Field& field = encoding.fields[code[0].field];
  return !IsFloat(field.dtype) && field.bits <= 8 && field.cell == Extents{} ? &field : nullptr;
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
  const Encoding::Field* code = ByteCodeField(encoding);
  if (code == nullptr || !IsWholeTerm(encoding, kZero)) return std::nullopt;
  std::vector<float> stack = {0};
  for (const Encoding::Node& node : encoding.terms[kZero]) {
    if (node.reads_field()) return std::nullopt;
    if (node.op == Encoding::Instruction::kNumber) {
      stack.push_back(node.number);
    } else {
      stack.end()[-2] += node.op == Encoding::Instruction::kAdd ? stack.back() : -stack.back();
      stack.pop_back();
    }
  }
  return stack.back() + static_cast<float>(BiasOf(*code));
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
    return SameType(from.fields[a.field], to.fields[b.field]) && (before < 0 || before == a.field);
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
        ByteCodeField(from)->bits != ByteCodeField(to)->bits) {
      return false;
    }
    more = origins;
    more[to.terms[kCode][0].field] = from.terms[kCode][0].field;
  }
  if (!CopyTermIfAlike(from, to, kScale, more) || !CopyTermIfAlike(from, to, kOffset, more))
    return false;
  origins = std::move(more);
  return true;
}

}  // namespace tfmt
