#include "learn/expression.h"

#include <algorithm>
#include <cmath>

namespace tfmt::learning {
namespace {

bool SameNode(const Encoding::Node& a, const Encoding::Node& b) {
  return a.op == b.op && a.field == b.field && a.table == b.table && a.number == b.number;
}

// What `node` reads, for each of `count` cells.
std::vector<double> ReadNode(const Encoding& encoding, const Encoding::Node& node,
                             const Sample& sample, Extents shape, Extents count) {
  const Field& field = encoding.fields[node.field];
  std::vector<double> own = ValuesOf(sample[node.field], field.dtype, field.bits);
  if (node.op == kLookUp) {
    for (double& value : own) value = encoding.tables[node.table].values[static_cast<int>(value)];
  }
  const Extents own_count = CellCount(field.cell, shape);
  if (own_count == count) return own;
  std::vector<double> values(Area(count));
  const int64_t repeats = count.columns / own_count.columns;
  for (int64_t row = 0; row < count.rows; ++row) {
    const double* from = &own[row * own_count.rows / count.rows * own_count.columns];
    for (int64_t i = 0; i < own_count.columns; ++i)
      std::fill_n(&values[row * count.columns + i * repeats], repeats, from[i]);
  }
  return values;
}

}  // namespace

Term Applied(Encoding::Instruction op, Term left, const Term& right) {
  left.insert(left.end(), right.begin(), right.end());
  left.push_back({op});
  return left;
}

Term Scaled(double factor, const Term& term) {
  if (factor == 1) return term;
  return factor == -1 ? Applied(kNegate, term) : Applied(kMultiply, NumberTerm(factor), term);
}

Term Plus(const Term& term, double addend) {
  if (addend == 0) return term;
  return Applied(addend < 0 ? kSubtract : kAdd, term, NumberTerm(std::abs(addend)));
}

Term Minus(const Term& left, const Term& right) {
  return right.empty() ? left : Applied(kSubtract, left, right);
}

Term Product(const Term& left, const Term& right) {
  return right.empty() ? left : Applied(kMultiply, left, right);
}

bool IsPowerOfTwo(double number) {
  int exponent = 0;
  return std::frexp(std::abs(number), &exponent) == 0.5;
}

bool SameTerm(const Term& a, const Term& b) { return std::ranges::equal(a, b, SameNode); }

bool Reads(const Term& term, int field) {
  return std::ranges::any_of(
      term, [&](const Encoding::Node& node) { return node.reads_field() && node.field == field; });
}

bool ReadsAny(const Term& term) { return std::ranges::any_of(term, &Encoding::Node::reads_field); }

bool Substitute(Term& term, const Term& from, const Term& to) {
  const auto found = std::search(term.begin(), term.end(), from.begin(), from.end(), SameNode);
  if (found == term.end()) return false;
  Term rest(found + std::ssize(from), term.end());
  Substitute(rest, from, to);
  term.erase(found, term.end());
  term.insert(term.end(), to.begin(), to.end());
  term.insert(term.end(), rest.begin(), rest.end());
  return true;
}

Extents CellOf(const Encoding& encoding, const Term& term) {
  Extents cell = {kWholeAxis, kWholeAxis};
  for (const Encoding::Node& node : term) {
    if (!node.reads_field()) continue;
    for (const Axis axis : kBothAxes)
      cell.*axis = std::gcd(cell.*axis, encoding.fields[node.field].cell.*axis);
  }
  return cell;
}

std::vector<double> Evaluate(const Encoding& encoding, const Term& term, const Sample& sample,
                             Extents shape, Extents cell) {
  const Extents count = CellCount(cell, shape);
  std::vector<std::vector<double>> stack;
  const auto combine = [&](auto operation) {
    std::vector<double>& left = stack.end()[-2];
    std::ranges::transform(left, stack.back(), left.begin(), operation);
    stack.pop_back();
  };
  for (const Encoding::Node& node : term) {
    if (node.op == kNumber) stack.emplace_back(Area(count), node.number);
    if (node.reads_field()) stack.push_back(ReadNode(encoding, node, sample, shape, count));
    if (node.op == kNegate)
      std::ranges::transform(stack.back(), stack.back().begin(), std::negate());
    if (node.op == kAdd) combine(std::plus());
    if (node.op == kSubtract) combine(std::minus());
    if (node.op == kMultiply) combine(std::multiplies());
  }
  return std::move(stack.back());
}

double MiddleCode(const Encoding& encoding) {
  const std::optional<ByteCode> code = ByteCodeOf(encoding);
  return code ? code->lowest + (1 << (code->bits - 1)) : 0;
}

}  // namespace tfmt::learning
