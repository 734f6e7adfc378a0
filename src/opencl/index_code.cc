#include "opencl/index_code.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/arithmetic.h"
#include "base/text.h"
#include "layout/axis_map.h"
#include "layout/swizzle.h"

namespace tfmt::opencl {
namespace {

// Takes as many multiples of `divisor` out of `x` as need no division. What remains is never
// negative, but may reach `divisor` or more.
Division TakeMultiples(const Index& x, int64_t divisor) {
  Division parts = {0, x.constant};
  for (const auto& [name, term] : x.terms) {
    if (term.factor % divisor == 0) {
      parts.quotient.terms[name] = {term.factor / divisor, term.most};
    } else {
      parts.remainder.terms[name] = term;
    }
  }
  parts.quotient.constant = -CeilDiv(-parts.remainder.Lowest(), divisor);
  parts.remainder.constant -= parts.quotient.constant * divisor;
  return parts;
}

// The largest factor of `divisor` by which `x` can be divided without the kernel's help.
int64_t FreeFactor(const Index& x, int64_t divisor) {
  std::vector<int64_t> factors;
  for (const auto& [name, term] : x.terms) factors.push_back(std::abs(term.factor));
  std::sort(factors.rbegin(), factors.rend());
  for (const int64_t factor : factors) {
    divisor = std::gcd(divisor, factor);
    if (TakeMultiples(x, divisor).remainder.Highest() < divisor) break;
  }
  return divisor;
}

// The bits below those that the terms use stay known, so that lanes still load whole vectors.
Index WithXorTerms(KernelBody& body, const Swizzle& swizzle, const Index& sum) {
  const int64_t run = XorRunLength(swizzle.terms);
  const int64_t highest = RoundUp(sum.Highest() + 1, swizzle.block) - 1;
  body.NoteIndex(highest);
  const auto [runs, in_run] = Divide(body, sum, run);
  const int known = std::countr_zero(static_cast<uint64_t>(run));
  std::string name = body.Let("Index", runs.Text());
  for (const auto [bits, source, target] : swizzle.terms) {
    name = body.Let("Index", Cat(name, " ^ (((", name, " >> ", source - known, ") & ",
                                 (1 << bits) - 1, ") << ", target - known, ")"));
  }
  return Index::Variable(name, highest / run) * run + in_run;
}

}  // namespace

Index Index::Variable(const std::string& name, int64_t most) {
  Index index;
  if (most > 0) index.terms[name] = {1, most};
  return index;
}

int64_t Index::Lowest() const { return -(*this * -1).Highest(); }

int64_t Index::Highest() const {
  int64_t highest = constant;
  for (const auto& [name, term] : terms) highest += std::max<int64_t>(term.factor, 0) * term.most;
  return highest;
}

bool Index::IsMultipleOf(int64_t n) const {
  return constant % n == 0 &&
         std::ranges::all_of(terms, [&](const auto& term) { return term.second.factor % n == 0; });
}

std::string Index::Text() const {
  std::string text = Cat(constant);
  for (const auto& [name, term] : terms) {
    text += Cat(term.factor < 0 ? " - " : " + ", name,
                std::abs(term.factor) == 1 ? "" : Cat(" * ", std::abs(term.factor)));
  }
  return text;
}

Index operator+(Index a, const Index& b) {
  a.constant += b.constant;
  for (const auto& [name, term] : b.terms) {
    Index::Term& sum = a.terms[name];
    sum = {sum.factor + term.factor, term.most};
    if (sum.factor == 0) a.terms.erase(name);
  }
  return a;
}

Index operator*(Index a, int64_t factor) {
  if (factor == 0) return 0;
  a.constant *= factor;
  for (auto& [name, term] : a.terms) term.factor *= factor;
  return a;
}

std::string NameOf(KernelBody& body, const Index& index) {
  body.NoteIndex(index.Highest());
  return index.terms.empty() ? index.Text() : body.Let("Index", index.Text());
}

Division Divide(KernelBody& body, const Index& x, int64_t divisor) {
  Division outer = TakeMultiples(x, divisor);
  if (outer.remainder.Highest() < divisor) return outer;
  const int64_t factor = FreeFactor(outer.remainder, divisor);
  const Division inner = TakeMultiples(outer.remainder, factor);
  const std::string name = NameOf(body, inner.quotient);
  const int64_t rest = divisor / factor;
  const Index quotient =
      Index::Variable(body.Let("Index", Cat(name, " / ", rest)), inner.quotient.Highest() / rest);
  const Index remainder = Index::Variable(body.Let("Index", Cat(name, " % ", rest)), rest - 1);
  return {outer.quotient + quotient, remainder * factor + inner.remainder};
}

std::string IsBelow(KernelBody& body, const Position& position, DimSpan limits) {
  std::string condition;
  for (size_t axis = 0; axis < limits.size(); ++axis) {
    if (position[axis].Lowest() >= limits[axis]) return std::string(kNever);
    if (position[axis].Highest() < limits[axis]) continue;
    condition +=
        Cat(condition.empty() ? "" : " && ", NameOf(body, position[axis]), " < ", limits[axis]);
  }
  return condition.empty() ? std::string(kAlways) : condition;
}

Index OffsetAt(KernelBody& body, const IndexMap& map, DimSpan counts, const Position& position) {
  Index offset = map.offset;
  for (int axis = 0; axis < map.rank(); ++axis) {
    const AxisMap own = AxisMap::Of(map, axis, counts[axis]);
    Index left = position[axis] * own.window.step + own.window.origin;
    for (size_t i = 0; i + 1 < own.places.size(); ++i) {
      const Division digit = Divide(body, left, own.places[i + 1].value / own.places[i].value);
      offset = offset + digit.remainder * own.places[i].stride;
      left = digit.quotient;
    }
    offset = offset + left * own.places.back().stride + own.base;
  }
  return map.swizzle != nullptr ? WithXorTerms(body, *map.swizzle, offset) : offset;
}

}  // namespace tfmt::opencl
