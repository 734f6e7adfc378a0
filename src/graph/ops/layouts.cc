#include "graph/ops/layouts.h"

#include <algorithm>
#include <numeric>

#include "formats/tag.h"
#include "graph/ops/ops.h"
#include "layout/map_edit.h"

namespace tfmt::graph {
namespace {

Tag RowMajorTag(int rank) {
  Tag tag = {std::vector<int>(rank), {}};
  std::iota(tag.order.begin(), tag.order.end(), 0);
  return tag;
}

bool LiesAsTransposed(const Layout& layout, absl::Span<const int> order, const Layout& result) {
  const absl::StatusOr<Layout> view =
      Layout::FromMap(layout.dtype(), PermuteAxes(layout.map(), order), {}, true);
  return view.ok() && view->SameStructure(result) && layout.size_bytes() == result.size_bytes();
}

}  // namespace

bool SameBytes(const Layout& a, const Layout& b) {
  if (a.is_encoded() || b.is_encoded()) return a == b;
  return a.size_bytes() == b.size_bytes() && a.SameStructure(b);
}

bool IsRowMajor(const Layout& layout) {
  return layout.format() == Format() || SameBytes(layout, *InFormat(layout, {}));
}

std::optional<Format> TransposedFormat(const Layout& layout, absl::Span<const int> order) {
  if (layout.rank() == 0) return Format();
  const IndexMap view = PermuteAxes(layout.map(), order);
  const std::optional<Tag> tag = TagOfDigits(view);
  if (!tag) return std::nullopt;
  const Format format = *tag == RowMajorTag(layout.rank()) ? Format() : FormatOfTag(*tag);
  const absl::StatusOr<Layout> result = Layout::Create(layout.dtype(), view.shape, format);
  return result.ok() && LiesAsTransposed(layout, order, *result) ? std::optional(format)
                                                                 : std::nullopt;
}

Format ChannelsLast(int rank) {
  Tag tag = RowMajorTag(rank);
  std::rotate(tag.order.begin() + 1, tag.order.begin() + 2, tag.order.end());
  return FormatOfTag(tag);
}

Format ChannelBlocks(int rank, int block) {
  return FormatOfTag({RowMajorTag(rank).order, {{1, block}}});
}

bool IsFreeView(const Graph& graph, const Node& node) {
  const OpInfo* op = OpOf(graph, node);
  if (op == nullptr || IsPacked(graph.value(node.inputs[0]))) return false;
  const Layout& from = *graph.value(node.inputs[0]).layout;
  const Layout& to = *graph.value(node.outputs[0]).layout;
  if (op->kind == OpInfo::Kind::kReshape) return IsRowMajor(from);
  if (op->kind == OpInfo::Kind::kReorder || Reinterprets(node)) return SameBytes(from, to);
  return op->kind == OpInfo::Kind::kTranspose &&
         LiesAsTransposed(from, PermutationOf({node.attributes}, from.rank()), to);
}

bool IsPureReorder(const Graph& graph, const Node& node) {
  return Is(graph, node, OpInfo::Kind::kReorder) &&
         RealType(graph.value(node.inputs[0])) == RealType(graph.value(node.outputs[0]));
}

}  // namespace tfmt::graph
