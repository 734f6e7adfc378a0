// Building, changing and computing the expressions of a description.

#ifndef TFMT_LEARN_EXPRESSION_H_
#define TFMT_LEARN_EXPRESSION_H_

#include "learn/source.h"

namespace tfmt::learning {

using enum Encoding::Instruction;

inline Term NumberTerm(double number) { return {{.number = static_cast<float>(number)}}; }
inline Term FieldTerm(int field) { return {{kField, field}}; }

// `op` of its one or two operands.
Term Applied(Encoding::Instruction op, Term left, const Term& right = {});
// These leave out a step that changes nothing. An empty term is one that the formula lacks.
Term Scaled(double factor, const Term& term);
Term Plus(const Term& term, double addend);
Term Minus(const Term& left, const Term& right);
Term Product(const Term& left, const Term& right);

// Whether multiplying by `number`, of either sign, can be undone exactly.
bool IsPowerOfTwo(double number);

bool SameTerm(const Term& a, const Term& b);
bool Reads(const Term& term, int field);
bool ReadsAny(const Term& term);
// Puts `to` in the place of each `from`. Returns whether there was one.
bool Substitute(Term& term, const Term& from, const Term& to);

// The largest cell in which `term` has one value.
Extents CellOf(const Encoding& encoding, const Term& term);
// The value of `term` in each `cell` of a matrix, in f64. It has no sum, and no table of several
// values for each entry.
std::vector<double> Evaluate(const Encoding& encoding, const Term& term, const Sample& sample,
                             Extents shape, Extents cell);

// The code in the middle of the range, which symmetric quantizers take as the zero point.
double MiddleCode(const Encoding& encoding);

}  // namespace tfmt::learning

#endif  // TFMT_LEARN_EXPRESSION_H_
