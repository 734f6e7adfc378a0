#include <algorithm>
#include <bit>

#include "graph/ops/choices.h"
#include "graph/ops/layouts.h"
#include "graph/ops/rewriter.h"
#include "graph/passes/solver.h"
#include "tfmt/passes.h"

namespace tfmt::graph {
namespace {

// Each node is a variable whose values are its choices. A value that several nodes use gets one
// too: the set of formats in which it exists. So a shared reorder is paid for once, and every cost
// ties just two variables.
class FormatAssigner {
 public:
  FormatAssigner(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), uses_(graph.values().size()) {}

  absl::StatusOr<Assignment> Run() && {
    for (const Node& node : graph_.nodes()) TFMT_RETURN_IF_ERROR(AddNode(node));
    // The outside is one more node, which wants the outputs row-major and makes the inputs.
    const int outside = AddChoices({{{graph_.outputs().size(), Format()}}});
    for (size_t i = 0; i < graph_.outputs().size(); ++i)
      AddUse(graph_.outputs()[i].second, {outside, i});
    for (ValueId id = 0; id < std::ssize(uses_); ++id) Connect(id, outside);

    const Solver::Solution solution = std::move(solver_).Solve();
    Assignment assignment = {.exact = solution.exact && all_shared_};
    for (int i = 0; i < outside; ++i) {
      assignment.cost += assignment.choices.emplace_back(choices_[i][solution.values[i]]).cost;
    }
    for (ValueId id = 0; id < std::ssize(uses_); ++id) {
      const int producer = graph_.value(id).producer;
      const Format made = MadeIn(id, producer < 0 ? 0 : solution.values[producer]);
      std::vector<Format> wanted;
      for (const Use& use : uses_[id]) Insert(wanted, WantedBy(use, solution.values[use.node]));
      for (const Format format : wanted) assignment.cost += CostOf(id, made, format);
    }
    return assignment;
  }

 private:
  struct Use {
    int node;
    size_t input;
  };

  // More sets than this would make a step of the solver slow.
  static constexpr size_t kMostSharedFormats = 7;

  static void Insert(std::vector<Format>& formats, std::optional<Format> format) {
    if (format && std::count(formats.begin(), formats.end(), *format) == 0)
      formats.push_back(*format);
  }

  int AddChoices(std::vector<Choice> choices) {
    std::vector<double> costs;
    for (const Choice& choice : choices) costs.push_back(choice.cost);
    choices_.push_back(std::move(choices));
    return solver_.AddVariable(std::move(costs));
  }

  void AddUse(ValueId value, const Use& use) {
    const ValueId source = BehindReorders(graph_, value);
    if (source != kNoValue && graph_.value(source).layout && !graph_.value(source).data)
      uses_[source].push_back(use);
  }

  absl::Status AddNode(const Node& node) {
    if (IsPureReorder(graph_, node)) {
      AddChoices({{{std::nullopt}}});
      return absl::OkStatus();
    }
    std::vector<Format> offered;
    if (Is(graph_, node, OpInfo::Kind::kTranspose)) {
      const ValueId source = BehindReorders(graph_, node.inputs[0]);
      const int producer = graph_.value(source).producer;
      for (size_t i = 0; i < (producer < 0 ? 1 : choices_[producer].size()); ++i)
        offered.push_back(MadeIn(source, static_cast<int>(i)));
    }
    TFMT_ASSIGN_OR_RETURN(std::vector<Choice> choices, ChoicesOf(graph_, node, target_, offered));
    const int number = AddChoices(std::move(choices));
    for (size_t i = 0; i < node.inputs.size(); ++i) AddUse(node.inputs[i], {number, i});
    return absl::OkStatus();
  }

  Format MadeIn(ValueId id, int choice) const {
    const Value& value = graph_.value(id);
    if (value.producer < 0) return FormatOf(value);
    // The results of a node have consecutive numbers.
    return OutputOf(choices_[value.producer][choice],
                    id - graph_.nodes()[value.producer].outputs[0]);
  }

  std::optional<Format> WantedBy(const Use& use, int choice) const {
    return choices_[use.node][choice].inputs[use.input];
  }

  double CostOf(ValueId id, Format from, std::optional<Format> to) {
    if (!to || from == *to) return 0;
    const Layout& layout = *graph_.value(id).layout;
    const auto [found, is_new] =
        costs_.try_emplace(Cat(layout.dtype(), layout.shape(), from.name(), "\n", to->name()), 0);
    if (is_new) {
      const Layout source = *InFormat(layout, from);
      const Layout destination = *InFormat(layout, *to);
      if (!SameBytes(source, destination)) found->second = target_.ReorderCost(source, destination);
    }
    return found->second;
  }

  void Connect(ValueId id, int outside) {
    const std::vector<Use>& uses = uses_[id];
    const int producer = graph_.value(id).producer < 0 ? outside : graph_.value(id).producer;
    std::vector<Format> wanted;
    for (const Use& use : uses) {
      for (const Choice& choice : choices_[use.node]) Insert(wanted, choice.inputs[use.input]);
    }
    if (uses.size() > 1 && wanted.size() <= kMostSharedFormats)
      return ConnectThroughSets(id, producer, wanted);
    all_shared_ = all_shared_ && uses.size() <= 1;
    for (const Use& use : uses) {
      if (use.node == producer) continue;  // An input that is an output: the cost is fixed.
      solver_.AddCosts(producer, use.node, [&](int made, int choice) {
        return CostOf(id, MadeIn(id, made), WantedBy(use, choice));
      });
    }
  }

  void ConnectThroughSets(ValueId id, int producer, const std::vector<Format>& formats) {
    constexpr double kImpossible = 1e30;
    std::vector<unsigned> sets;
    for (unsigned set = 0; set < 1U << formats.size(); ++set) {
      if (std::popcount(set) <= std::ssize(uses_[id])) sets.push_back(set);
    }
    const int existing = solver_.AddVariable(std::vector<double>(sets.size()));
    solver_.AddCosts(producer, existing, [&](int made, int set) {
      double cost = 0;
      for (size_t i = 0; i < formats.size(); ++i)
        cost += (sets[set] >> i & 1) != 0 ? CostOf(id, MadeIn(id, made), formats[i]) : 0;
      return cost;
    });
    for (const Use& use : uses_[id]) {
      solver_.AddCosts(existing, use.node, [&](int set, int choice) {
        const std::optional<Format> wanted = WantedBy(use, choice);
        return !wanted || (sets[set] >> (std::find(formats.begin(), formats.end(), *wanted) -
                                         formats.begin()) &
                           1) != 0
                   ? 0
                   : kImpossible;
      });
    }
  }

  const Graph& graph_;
  const Target& target_;
  Solver solver_;
  std::vector<std::vector<Choice>> choices_;  // Per node.
  std::vector<std::vector<Use>> uses_;        // Per value, unless its reorders are free.
  std::unordered_map<std::string, double> costs_;
  bool all_shared_ = true;
};

}  // namespace

absl::StatusOr<Assignment> AssignFormats(const Graph& graph, const Target& target) {
  return FormatAssigner(graph, target).Run();
}

}  // namespace tfmt::graph
