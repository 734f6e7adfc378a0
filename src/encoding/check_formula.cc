// The checks of what the numbers of an encoding mean.

#include <algorithm>
#include <cmath>
#include <set>

#include "encoding/check.h"
#include "encoding/terms.h"

namespace tfmt {
namespace {

absl::Status CheckTable(const Encoding::Table& table) {
  TFMT_RETURN_IF_ERROR(CheckCount(table.values.size(), kMaxTableValues, "values"));
  if (table.width < 1 || table.width > std::ssize(table.values)) {
    return Invalid("its ", table.values.size(), " values are too few for entries of width ",
                   table.width);
  }
  const auto finite = [](float value) { return std::isfinite(value); };
  if (std::all_of(table.values.begin(), table.values.end(), finite)) return absl::OkStatus();
  return Invalid("its values must be finite");
}

absl::Status CheckLookUp(const Encoding& encoding, const Encoding::Node& node, bool in_code) {
  if (!HasIndex(encoding.tables, node.table)) return Invalid("it names no table");
  const Encoding::Field& field = encoding.fields[node.field];
  const Encoding::Table& table = encoding.tables[node.table];
  if (IsSigned(field.dtype) || IsFloat(field.dtype)) {
    return Invalid("field ", field.name, " must be unsigned to index a table");
  }
  if (std::ssize(table.values) != table.width << field.bits) {
    return Invalid("field ", field.name, " needs a table of ", table.width << field.bits,
                   " values, but ", table.name, " has ", table.values.size());
  }
  if (table.width == 1 || (in_code && field.cell == Extents{1, table.width}))
    return absl::OkStatus();
  return Invalid("table ", table.name, " has entries of ", table.width,
                 " values, so only the code can use it, with a field that 1x", table.width,
                 " values share");
}

// Checks that `nodes` are one whole expression of fields and tables that exist.
absl::Status CheckExpression(const Encoding& encoding, const Encoding::Term& nodes, bool in_code) {
  TFMT_RETURN_IF_ERROR(CheckCount(nodes.size(), kMaxTermNodes, "operations"));
  int depth = 0;
  for (const Encoding::Node& node : nodes) {
    if (node.op > Encoding::Instruction::kSum) return Invalid("it has an unknown operation");
    if (!std::isfinite(node.number)) return Invalid("its numbers must be finite");
    depth += 1 - node.operands();
    if (depth < 1) return Invalid("an operation lacks its operands");
    if (!node.reads_field()) continue;
    if (!HasIndex(encoding.fields, node.field)) return Invalid("it names no field");
    const Encoding::Field& field = encoding.fields[node.field];
    if (field.is_derived()) return Invalid("it cannot read the derived field ", field.name);
    if (node.op == Encoding::Instruction::kLookUp)
      TFMT_RETURN_IF_ERROR(CheckLookUp(encoding, node, in_code));
  }
  return depth > 1 ? Invalid("it has operands left over") : absl::OkStatus();
}

absl::Status CheckTerm(Encoding& encoding, int term) {
  TFMT_RETURN_IF_ERROR(CheckExpression(encoding, encoding.terms[term], term == kCode));
  for (const Encoding::Node& node : encoding.terms[term]) {
    if (node.is_sum()) return Invalid("only a derived field can have a sum");
    if (!node.reads_field()) continue;
    Encoding::Field& field = encoding.fields[node.field];
    if (!IsFloat(field.dtype) && field.bits > 16)
      return Invalid("field ", field.name, " must be a float or an integer of up to 16 bits");
    field.carried = false;
  }
  return absl::OkStatus();
}

// Checks that the derivation has one value in each cell of `field`.
absl::Status CheckDerivation(const Encoding& encoding, const Encoding::Field& field) {
  TFMT_RETURN_IF_ERROR(CheckExpression(encoding, field.derivation, false));
  // For each operand, a field that makes it vary within a cell, or null.
  std::vector<const Encoding::Field*> varying;
  for (const Encoding::Node& node : field.derivation) {
    if (node.operands() == 0) varying.push_back(nullptr);
    if (node.reads_field()) {
      const Encoding::Field& read = encoding.fields[node.field];
      if (!CellsNest(read.cell, field.cell)) varying.back() = &read;
      if (encoding.groups >= 0 && read.cell.columns != 1)
        return Invalid("with 'groups', it cannot read ", read.name, ", which columns share");
    } else if (node.is_sum()) {
      if (field.cell.rows != 1)
        return Invalid("a sum runs along one row, so each row needs a number of its own");
      varying.back() = nullptr;
    } else if (node.operands() == 2) {
      if (varying.back() != nullptr) varying.end()[-2] = varying.back();
      varying.pop_back();
    }
  }
  if (varying.back() == nullptr) return absl::OkStatus();
  return Invalid("it has one number for ", ExtentsText(field.cell), " values, but ",
                 varying.back()->name, " has one for ", ExtentsText(varying.back()->cell),
                 "; put that field inside a sum");
}

absl::Status CheckGroups(Encoding& encoding) {
  if (!HasIndex(encoding.fields, encoding.groups)) return Invalid("'groups' does not name a field");
  Encoding::Field& groups = encoding.fields[encoding.groups];
  if (IsFloat(groups.dtype) || !groups.carried || groups.cell != Extents{kWholeAxis, 1} ||
      encoding.pad) {
    return Invalid(
        "'groups' needs an integer field that nothing else uses, in a tile of *x1, and cannot be "
        "combined with 'pad'");
  }
  groups.carried = false;
  std::set<int64_t> widths;
  for (const int term : {kZero, kScale, kOffset}) {
    for (const Encoding::Node& node : encoding.terms[term]) {
      if (node.reads_field()) widths.insert(encoding.fields[node.field].cell.columns);
    }
  }
  if (widths.size() == 1 && !widths.contains(kWholeAxis)) return absl::OkStatus();
  return Invalid("with groups, the fields of zero, scale and offset need one group size");
}

absl::Status CheckFilling(const Encoding& encoding) {
  const auto [code, zero_point, last_row] = encoding.filling;
  if (encoding.filling == Encoding::Filling{}) return absl::OkStatus();
  if (!encoding.pad) return Invalid("it says what the padding holds, but allows no padding");
  if (code == 0 && !zero_point) return absl::OkStatus();
  const int number = SoleCodeField(encoding);
  if (number < 0 || IsFloat(encoding.fields[number].dtype))
    return Invalid("'pad' can name a code only if the code reads one integer for each value");
  const Encoding::Field& field = encoding.fields[number];
  if (zero_point) {
    if (code == 0 && ByteCodeOf(encoding) && !encoding.axes.aligned) return absl::OkStatus();
    return Invalid(
        "'pad zero_point' needs a code that counts up in at most 8 bits, and cannot be combined "
        "with 'aligned'; give the number, as in 'pad 8'");
  }
  const int64_t held = int64_t{code} + BiasOf(field);
  if (held >= 0 && held < int64_t{1} << field.bits) return absl::OkStatus();
  return Invalid("'pad' names the code ", code, ", which does not fit ", TypeText(field));
}

}  // namespace

absl::Status CompleteFormula(Encoding& encoding) {
  for (const Encoding::Table& table : encoding.tables) {
    TFMT_RETURN_IF_ERROR(Within(Cat("table ", table.name), CheckTable(table)));
  }
  for (Encoding::Field& field : encoding.fields) {
    field.carried = !field.is_derived();
    if (field.is_derived())
      TFMT_RETURN_IF_ERROR(Within(Cat("field ", field.name), CheckDerivation(encoding, field)));
  }
  if (encoding.terms[kCode].empty()) return Invalid("the formula needs a code, such as 'code q'");
  for (int term = 0; term < kTermCount; ++term) {
    TFMT_RETURN_IF_ERROR(Within(Cat("the ", kTermNames[term]), CheckTerm(encoding, term)));
  }
  if (encoding.fit.rule > Encoding::Rule::kSearch ||
      encoding.fit.rounding > Encoding::Rounding::kHalfAway) {
    return Invalid("its rule for quantizing is unknown to this version of tfmt");
  }
  if (encoding.groups != -1) TFMT_RETURN_IF_ERROR(CheckGroups(encoding));
  return CheckFilling(encoding);
}

}  // namespace tfmt
