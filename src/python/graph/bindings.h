// What the files of tfmt._graph share.

#ifndef TFMT_PYTHON_GRAPH_BINDINGS_H_
#define TFMT_PYTHON_GRAPH_BINDINGS_H_

#include "python/support.h"
#include "tfmt/passes.h"

namespace tfmt::python {

// Values and nodes are copies, so they stay valid whatever happens to their graph.
struct ValueObject {
  graph::ValueId id;
  graph::Value value;
};

struct NodeObject {
  NodeObject(const graph::Graph& graph, const graph::Node& own);

  graph::Node node;
  std::vector<std::optional<ValueObject>> inputs;
  std::vector<std::optional<ValueObject>> outputs;
};

// A target for one call: a built-in one, or a tfmt.graph.Target whose methods it calls. It must not
// outlive `object`. An exception from such a method passes through the pass that called it.
std::shared_ptr<const graph::Target> ToTarget(nb::handle object);

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// An unsupported operation is no TypeError.
template <typename Work>
auto OrNotImplemented(Work work, About about = About::kValue) {
  auto result = Unlocked(
      [&] { return absl::StatusOr<std::optional<decltype(work())>>(std::optional(work())); });
  if (absl::IsUnimplemented(StatusOf(*result)))
    Raise(PyExc_NotImplementedError, std::string(StatusOf(*result).message()));
  return Unwrap(*std::move(result), about);
}

void BindGraph(nb::module_& module);
void BindPasses(nb::module_& module);

}  // namespace tfmt::python

#endif  // TFMT_PYTHON_GRAPH_BINDINGS_H_
