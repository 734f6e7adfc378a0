#include "cpu/plan/pass_plan.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cpu/plan/field_sizes.h"
#include "cpu/plan/panel_buffer.h"
#include "cpu/plan/swizzled_move.h"
#include "cpu/plan/tuning.h"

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

PassPolicy ChoosePolicy(const Space& space, int64_t traffic, const std::optional<Fold>& fold,
                        bool on_line) {
  const Tuning& tuning = CurrentTuning();
  // A pass that nearly fills the cache gains from streaming too, unless its rows are skewed.
  const bool skewed = HasSkewedRows(space);
  const bool stream =
      !fold && space.RowLength(0) == 0 && traffic > tuning.stream_traffic / (skewed ? 1 : 2);
  return {.stream = stream,
          .has_seams = skewed || !on_line,
          .prefetch = stream || traffic > tuning.stream_traffic,
          .may_alias = MayAlias(space),
          .any_order = traffic > 2 * tuning.tile_traffic,
          .fold = fold};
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
    if (!straight || straight->scratch_bytes() == 0) return straight;
    const bool is_direct =
        pass_.policy.has_seams && straight->operands[0].transfer.streams_anywhere();
    return is_direct ? std::move(straight) : std::nullopt;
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
    if (ReadsSeveralInOrder(pass_.panels[tile.panels[0]])) return;
    for (int i = 1; i < space.operands(); ++i) {
      if (space.RowLength(i) > 0) continue;  // A port prefetches for itself.
      tile.reads[i] = StretchesRead(GatherNests(space, box, i, nullptr), space.bits[i]);
      // From the last-level cache, the processor fetches a few long stretches well by itself.
      constexpr size_t kFewStretches = 16;
      if (pass_.traffic <= CurrentTuning().stream_traffic && tile.reads[i].size() <= kFewStretches)
        tile.reads[i].clear();
    }
  }

  PassPlan& pass_;
  PanelContext context_;
  std::map<Dims, int64_t> numbers_;  // Of the panels' plans.
};

}  // namespace

PassPlan::PassPlan(absl::Span<const Operand> operands, DimSpan padded, const Program& program,
                   const std::optional<Fold>& fold, bool on_line)
    : routine(program),
      space(MakeSpace(operands, padded)),
      traffic(Traffic(space)),
      policy(ChoosePolicy(space, traffic, fold, on_line)),
      sizes(FitToFields(
          space, ChooseTileSizes(space, policy, routine.scratch_slots() * routine.scratch_width))),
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
