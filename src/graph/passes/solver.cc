#include "graph/passes/solver.h"

#include <algorithm>
#include <cassert>
#include <limits>
#include <utility>

#include "base/arithmetic.h"

namespace tfmt::graph {

int Solver::AddVariable(std::vector<double> costs) {
  const int number = static_cast<int>(variables_.size());
  variables_.push_back({static_cast<int>(costs.size())});
  values_.push_back(0);
  by_degree_.emplace(0, number);
  AddTable({number}, std::move(costs));
  return number;
}

void Solver::AddCosts(int a, int b, absl::FunctionRef<double(int, int)> cost) {
  assert(a != b);
  Table table;
  for (int i = 0; i < variables_[std::min(a, b)].size; ++i) {
    for (int j = 0; j < variables_[std::max(a, b)].size; ++j)
      table.push_back(a < b ? cost(i, j) : cost(j, i));
  }
  // A variable with one value ties nothing together.
  Scope scope = {std::min(a, b), std::max(a, b)};
  std::erase_if(scope, [&](int variable) { return variables_[variable].size == 1; });
  AddTable(scope, std::move(table));
}

void Solver::AddTable(const Scope& scope, Table table) {
  if (scope.empty()) return;
  if (const auto found = tables_.find(scope); found != tables_.end()) {
    std::transform(table.begin(), table.end(), found->second.begin(), found->second.begin(),
                   std::plus());
    return;
  }
  tables_.emplace(scope, std::move(table));
  for (const int number : scope) {
    Variable& variable = variables_[number];
    by_degree_.erase({variable.neighbours.size(), number});
    variable.scopes.insert(scope);
    variable.neighbours.insert(scope.begin(), scope.end());
    variable.neighbours.erase(number);
    by_degree_.emplace(variable.neighbours.size(), number);
  }
}

Solver::Tables Solver::Detach(int variable) {
  Tables taken;
  for (const Scope& scope : std::exchange(variables_[variable].scopes, {})) {
    taken.insert(tables_.extract(scope));
    for (const int other : scope) variables_[other].scopes.erase(scope);
  }
  by_degree_.erase({variables_[variable].neighbours.size(), variable});
  for (const int other : std::exchange(variables_[variable].neighbours, {})) {
    std::set<int>& neighbours = variables_[other].neighbours;
    by_degree_.erase({neighbours.size(), other});
    neighbours.erase(variable);
    by_degree_.emplace(neighbours.size(), other);
  }
  return taken;
}

size_t Solver::EntryOf(const Scope& scope) const {
  size_t entry = 0;
  for (const int variable : scope) entry = entry * variables_[variable].size + values_[variable];
  return entry;
}

std::pair<Solver::Table, std::vector<int>> Solver::Least(const Tables& tables, const Scope& scope,
                                                         int variable, int low, int high) {
  Table least;
  std::vector<int> best;
  for (const int other : scope) values_[other] = 0;
  for (bool more = true; more;) {
    least.push_back(std::numeric_limits<double>::infinity());
    best.push_back(low);
    for (int& value = values_[variable] = low; value < high; ++value) {
      double sum = 0;
      for (const auto& [own_scope, table] : tables) sum += table[EntryOf(own_scope)];
      if (sum < least.back()) std::tie(least.back(), best.back()) = std::pair(sum, value);
    }
    more = std::any_of(scope.rbegin(), scope.rend(), [&](int other) {
      return (values_[other] = (values_[other] + 1) % variables_[other].size) != 0;
    });
  }
  return {std::move(least), std::move(best)};
}

void Solver::Eliminate(int variable) {
  const Scope scope(variables_[variable].neighbours.begin(), variables_[variable].neighbours.end());
  auto [least, best] = Least(Detach(variable), scope, variable, 0, variables_[variable].size);
  AddTable(scope, std::move(least));
  decisions_.push_back({variable, scope, std::move(best)});
}

void Solver::Fix(int variable) {
  const Tables tables = Detach(variable);
  double lowest = std::numeric_limits<double>::infinity();
  std::vector<std::pair<Scope, Table>> chosen;
  Decision& decision = decisions_.emplace_back(Decision{variable, {}, {0}});
  for (int value = 0; value < variables_[variable].size; ++value) {
    double bound = 0;
    std::vector<std::pair<Scope, Table>> parts;
    for (const auto& entry : tables) {
      Scope others = entry.first;
      std::erase(others, variable);
      Table part = Least({entry}, others, variable, value, value + 1).first;
      bound += *std::min_element(part.begin(), part.end());
      parts.emplace_back(std::move(others), std::move(part));
    }
    if (value > 0 && !(bound < lowest)) continue;
    lowest = bound;
    decision.best[0] = value;
    chosen = std::move(parts);
  }
  for (auto& [scope, table] : chosen) AddTable(scope, std::move(table));
}

Solver::Solution Solver::Solve() && {
  bool exact = true;
  while (!by_degree_.empty()) {
    const auto [degree, next] = *by_degree_.begin();
    const std::set<int>& neighbours = variables_[next].neighbours;
    int64_t entries = variables_[next].size;
    for (const int other : neighbours) entries = CappedProduct(entries, variables_[other].size);
    if (degree <= 2 || entries <= kMostEntries) {
      Eliminate(next);
      continue;
    }
    exact = false;
    Fix(*std::max_element(neighbours.begin(), neighbours.end(), [&](int a, int b) {
      return variables_[a].neighbours.size() < variables_[b].neighbours.size();
    }));
  }
  for (auto decision = decisions_.rbegin(); decision != decisions_.rend(); ++decision) {
    values_[decision->variable] = decision->best[EntryOf(decision->scope)];
  }
  return {std::move(values_), exact};
}

}  // namespace tfmt::graph
