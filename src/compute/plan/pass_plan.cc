#include "compute/plan/pass_plan.h"

#include <algorithm>
#include <map>

#include "compute/plan/field_sizes.h"
#include "compute/plan/panel_buffer.h"
#include "compute/plan/swizzled_move.h"
#include "compute/plan/tuning.h"
#include "core/arithmetic.h"
#include "core/text.h"

namespace tfmt {
namespace {

int64_t Traffic(const Space& space) {
  int64_t bytes = 0;
  for (int i = 0; i < space.operands(); ++i) {
    const int64_t bits = space.RowLength(i) > 0 ? space.grids[i].bits : space.bits[i];
    bytes = std::min(bytes + space.Distinct(i) * bits / 8, kMaxElements);
  }
  return bytes;
}

bool MayAlias(const Space& space) {
  for (int i = 1; i < space.operands(); ++i) {
    const auto alike = [&](const SpaceAxis& axis) {
      return axis.maps[i].At(axis.extent - 1) == axis.maps[0].At(axis.extent - 1);
    };
    if (space.bits[i] == space.bits[0] && std::all_of(space.axes.begin(), space.axes.end(), alike))
      return true;
  }
  return false;
}

PassPolicy ChoosePolicy(const Space& space, int64_t traffic, const std::optional<Fold>& fold) {
  const Tuning& tuning = CurrentTuning();
  return {.stream = traffic > tuning.stream_traffic && !fold && space.RowLength(0) == 0,
          .prefetch = traffic > tuning.stream_traffic,
          .may_alias = MayAlias(space),
          .any_order = traffic > 2 * tuning.tile_traffic,
          .fold = fold};
}

// Whether some of the destination's runs start inside a cache line, even if its buffer does not.
bool HasSkewedRows(const Space& space) {
  return std::any_of(space.axes.begin(), space.axes.end(), [&](const SpaceAxis& axis) {
    const int64_t bytes = std::abs(axis.maps[0].places.back().stride) * space.bits[0] / 8;
    return bytes > 16 * kLineBytes && bytes % kLineBytes != 0;
  });
}

TileSizes SizesFor(const Space& space, const Routine& routine, const PassPolicy& policy) {
  int64_t bits = 0;
  int large = 0;
  for (int i = 0; i < space.operands(); ++i) {
    if (space.IsSmall(i)) continue;
    bits += space.bits[i];
    ++large;
  }
  // With very many operands, the cache matters less than the cost of each call.
  constexpr int64_t kMostBits = 1024;
  const auto elements = [](int64_t traffic, int64_t bits_each) {
    return std::max<int64_t>(8 * traffic / std::clamp(bits_each, int64_t{8}, +kMostBits), 1);
  };
  const Tuning& tuning = CurrentTuning();
  const int64_t panel =
      elements(tuning.panel_traffic, bits + 8 * routine.scratch_slots() * routine.scratch_width);
  const int64_t tile = elements(tuning.tile_traffic, bits);
  // Within the cache, stores do not wait for their lines as loads do, so reading gets the long
  // runs.
  if (!policy.stream)
    return ChooseTileSizes(space, {panel, 2 * panel, 0.5, kLineBytes},
                           {tile, 3 * tile, 0.25, kLineBytes});
  // With several inputs, each needs runs as long as a reorder's one input has.
  const int64_t streamed = large > 2 ? 2 * tile : tile;
  // A line that two runs share cannot be streamed, so such runs must be longer than a small
  // panel's.
  if (HasSkewedRows(space)) {
    const TileGoal goal = {streamed, 2 * streamed, 4, kLineBytes};
    return ChooseTileSizes(space, goal, goal);
  }
  // Otherwise a few lines at a time are enough, and small panels mix reading and writing well.
  return ChooseTileSizes(space, {CeilDiv(panel, 2), panel, 1, 4 * kLineBytes},
                         {streamed, 2 * streamed, 0.25, 4 * kLineBytes});
}

// The processor's own prefetcher does better than ours on several inputs that are read side by
// side, each from its start to its end.
bool ReadsSeveralInOrder(const PanelPlan& panel) {
  return panel.operands.size() > 2 && std::all_of(panel.operands.begin() + 1, panel.operands.end(),
                                                  [](const PanelPlan::Operand& input) {
                                                    return !input.buffered &&
                                                           input.access == Access::kDense;
                                                  });
}

// Makes the plans of the tiles, and of the panels that they share.
class TilePlanner {
 public:
  explicit TilePlanner(PassPlan& pass)
      : pass_(pass), context_{pass.space, pass.routine, pass.policy, {}} {
    for (int i = 0; i < pass.space.operands(); ++i) {
      context_.alignments.push_back(pass.tiling.Alignment(i, pass.space.first[i] | kLongestPeriod));
    }
  }

  TilePlan Plan(const Box& box) {
    TilePlan tile;
    if (std::optional<PanelPlan> whole = InOnePanel(box)) {
      tile.panels.resize(1 + pass_.space.operands());
      tile.panels[0] = std::ssize(pass_.panels);
      pass_.panels.push_back(*std::move(whole));
    } else {
      CutIntoPanels(box, tile);
    }
    for (size_t at = 0; at < tile.panels.size(); at += 1 + pass_.space.operands())
      tile.work += pass_.panels[tile.panels[at]].work();
    if (pass_.policy.prefetch) ListLines(box, tile);
    return tile;
  }

 private:
  // Work that passes through no buffer gains nothing from panels.
  std::optional<PanelPlan> InOnePanel(const Box& box) const {
    if (pass_.sizes.panel == pass_.sizes.tile) return PlanPanel(context_, box);
    std::optional<PanelPlan> straight = PlanStraight(context_, box);
    return straight && straight->scratch_bytes() == 0 ? std::move(straight) : std::nullopt;
  }

  void CutIntoPanels(const Box& box, TilePlan& tile) {
    const Tiling cut(pass_.space, box, pass_.sizes.panel);
    PanelContext context = context_;
    for (int i = 0; i < pass_.space.operands(); ++i)
      context.alignments[i] = cut.Alignment(i, context.alignments[i]);
    std::vector<int64_t> numbers;
    for (int64_t kind = 0; kind < cut.kind_count(); ++kind) {
      const Box example = cut.Example(kind);
      Dims key = KindKey(pass_.space, example);
      key.insert(key.end(), context.alignments.begin(), context.alignments.end());
      const auto [known, is_new] = numbers_.try_emplace(std::move(key), pass_.panels.size());
      if (is_new) pass_.panels.push_back(PlanPanel(context, example));
      numbers.push_back(known->second);
    }
    Tiling::Cursor cursor(cut, 0);
    for (int64_t i = 0; i < cut.tile_count(); ++i, cursor.Next()) {
      tile.panels.push_back(numbers[cursor.kind()]);
      tile.panels.insert(tile.panels.end(), cursor.offsets().begin(), cursor.offsets().end());
    }
  }

  void ListLines(const Box& box, TilePlan& tile) const {
    const Space& space = pass_.space;
    tile.reads.resize(space.operands());
    std::vector<int64_t>& edges = tile.edges;
    for (size_t at = 0; at < tile.panels.size(); at += 1 + space.operands()) {
      const PanelPlan& panel = pass_.panels[tile.panels[at]];
      for (const int64_t edge : panel.edges) {
        tile.edge_bits |= edges.emplace_back(tile.panels[at + 1] * space.bits[0] / 8 + edge);
      }
    }
    std::sort(edges.begin(), edges.end());
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
    if (ReadsSeveralInOrder(pass_.panels[tile.panels[0]])) return;
    for (int i = 1; i < space.operands(); ++i) {
      if (space.RowLength(i) > 0) continue;  // A port prefetches for itself.
      tile.reads[i] = StretchesRead(GatherNests(space, box, i, nullptr), space.bits[i]);
    }
  }

  PassPlan& pass_;
  PanelContext context_;
  std::map<Dims, int64_t> numbers_;  // Of the panels' plans.
};

}  // namespace

PassPlan::PassPlan(absl::Span<const Operand> operands, DimSpan padded, const Program& program,
                   const std::optional<Fold>& fold)
    : routine(program),
      space(MakeSpace(operands, padded)),
      traffic(Traffic(space)),
      policy(ChoosePolicy(space, traffic, fold)),
      sizes(FitToFields(space, SizesFor(space, routine, policy))),
      tiling(space, WholeBox(space), sizes.tile) {
  TilePlanner planner(*this);
  tiles.reserve(tiling.kind_count());
  for (int64_t kind = 0; kind < tiling.kind_count(); ++kind)
    tiles.push_back(planner.Plan(tiling.Example(kind)));
}

double PassPlan::Cycles() const {
  constexpr double kCyclesPerCall = 300;
  double cycles = 0;
  for (int64_t kind = 0; kind < tiling.kind_count(); ++kind) {
    const std::vector<int64_t>& list = tiles[kind].panels;
    double each = 0;
    for (size_t at = 0; at < list.size(); at += 1 + space.operands())
      each += panels[list[at]].Cycles();
    cycles += each * static_cast<double>(tiling.TilesOfKind(kind));
  }
  // The kernels' figures are for the first-level cache.
  const double bytes_per_cycle = policy.stream ? 8 : 24;
  return kCyclesPerCall + cycles + static_cast<double>(traffic) / bytes_per_cycle;
}

std::string PassPlan::ToString() const {
  Dims extents;
  for (const SpaceAxis& axis : space.axes) extents.push_back(axis.padded);
  std::string text = Cat(extents, " in ", tiling.tile_count(), " tiles of ", sizes.tile);
  if (tiles[0].panels.size() > 1 + space.bits.size()) text += Cat(" and panels of ", sizes.panel);
  text += policy.stream ? ", streamed\n" : "\n";
  if (!routine.empty()) text += Cat("  steps: ", routine.ToString(), "\n");
  for (const PanelPlan& panel : panels) text += Cat("  ", panel.ToString(), "\n");
  return text;
}

}  // namespace tfmt
