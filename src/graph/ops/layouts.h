// Questions about the layouts of a graph's values, all of which are contiguous.

#ifndef TFMT_GRAPH_OPS_LAYOUTS_H_
#define TFMT_GRAPH_OPS_LAYOUTS_H_

#include <optional>

#include "base/status.h"
#include "tfmt/graph.h"

namespace tfmt::graph {

inline absl::StatusOr<Layout> InFormat(const Layout& layout, Format format) {
  if (!format.is_encoded()) return Layout::Create(layout.dtype(), layout.shape(), format);
  return Invalid("only a constant can go into the encoding ", format.name());
}

// A packed value is a quantized or encoded constant, or a reorder of one that keeps it so.
inline bool IsPacked(const Value& value) {
  return value.quantized || (value.layout && value.layout->is_encoded());
}

// The dtype that operations see. Requires a layout.
inline DType RealType(const Value& value) {
  return value.quantized || value.scaling ? DType::kF32 : value.layout->dtype();
}

// The layout of a reorder of `value` into `format`. Requires a layout.
inline absl::StatusOr<Layout> InFormat(const Value& value, Format format) {
  if (!IsPacked(value) || !format.is_encoded()) return InFormat(*value.layout, format);
  return Layout::Create(DType::kF32, value.layout->shape(), format);
}

inline Format FormatOf(const Value& value) {
  return value.layout ? value.layout->format() : Format();
}

// Whether the two layouts put every element, and all padding, at the same addresses.
bool SameBytes(const Layout& a, const Layout& b);
bool IsRowMajor(const Layout& layout);

// The format in which a transpose by `order` moves no bytes, if a tag spells it.
std::optional<Format> TransposedFormat(const Layout& layout, absl::Span<const int> order);

// (N, C, ...) with C innermost, or with C in blocks of `block`.
Format ChannelsLast(int rank);
Format ChannelBlocks(int rank, int block);

// Whether the node gives stored integers a scaling, or takes it away.
inline bool Reinterprets(const Node& node) {
  return node.op == "AsQuantized" || node.op == "AsIntegers";
}

// Whether the node's result is its input's bytes as they lie.
bool IsFreeView(const Graph& graph, const Node& node);

// Whether the node is a reorder that casts nothing.
bool IsPureReorder(const Graph& graph, const Node& node);

}  // namespace tfmt::graph

#endif  // TFMT_GRAPH_OPS_LAYOUTS_H_
