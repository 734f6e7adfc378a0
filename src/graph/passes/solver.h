// The least sum of cost tables over variables that each take a few values.
//
// Take a chain A - B - C, where each node is plain or blocked and a change between neighbours
// costs 2. A costs 0 plain and 9 blocked, and so does C. B costs 7 plain and 1 blocked. Eliminating
// A adds to B the least that A can cost beside it, which is 0 for plain and 2 for blocked.
// Eliminating C adds the same. B then costs 7 plain and 5 blocked, so it is blocked, and going back
// gives plain for A and C.

#ifndef TFMT_GRAPH_PASSES_SOLVER_H_
#define TFMT_GRAPH_PASSES_SOLVER_H_

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "absl/functional/function_ref.h"

namespace tfmt::graph {

// Eliminates the variable with the fewest neighbours, again and again, which is exact. A
// series-parallel graph always has one with at most two. Where a step with more would pass
// kMostEntries, a neighbour is fixed at its best-looking value instead.
class Solver {
 public:
  static constexpr int64_t kMostEntries = 1 << 16;

  struct Solution {
    std::vector<int> values;
    bool exact = true;
  };

  // Adds a variable with one value per cost, and returns its number.
  int AddVariable(std::vector<double> costs);
  // Adds cost(value of a, value of b), for two different variables.
  void AddCosts(int a, int b, absl::FunctionRef<double(int, int)> cost);

  Solution Solve() &&;

 private:
  using Scope = std::vector<int>;     // In ascending order.
  using Table = std::vector<double>;  // Row-major over its scope.
  using Tables = std::map<Scope, Table>;

  struct Variable {
    int size;
    std::set<int> neighbours = {};
    std::set<Scope> scopes = {};
  };
  // The best value of an eliminated variable for each of its neighbours'.
  struct Decision {
    int variable;
    Scope scope;
    std::vector<int> best;
  };

  void AddTable(const Scope& scope, Table table);
  // Takes the variable and its tables out of the problem.
  Tables Detach(int variable);
  // For each entry of `scope`, the least sum of `tables` over the values [low, high) of `variable`.
  std::pair<Table, std::vector<int>> Least(const Tables& tables, const Scope& scope, int variable,
                                           int low, int high);
  void Eliminate(int variable);
  void Fix(int variable);
  // Of a table over `scope`, at `values_`.
  size_t EntryOf(const Scope& scope) const;

  std::vector<Variable> variables_;
  Tables tables_;
  std::set<std::pair<size_t, int>> by_degree_;
  std::vector<Decision> decisions_;
  std::vector<int> values_;
};

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_PASSES_SOLVER_H_
