// Running a graph on the CPU, with oneDNN's kernels and tfmt's own.

#ifndef TFMT_MODEL_H_
#define TFMT_MODEL_H_

#include <memory>
#include <string>
#include <vector>

#include "tfmt/graph.h"

namespace tfmt::graph {
class SharedModel;  // Internal.
}

#pragma GCC visibility push(default)
namespace tfmt::graph {

// A graph and its weights. Copies share them, and many threads may use one.
//
//   absl::StatusOr<Model> model = Model::Open("resnet50.tfmt");
//   Context context(*model);
//   absl::StatusOr<absl::Span<const Tensor>> outputs = context.Run({{"image", image}});
class Model {
 public:
  // Both refuse a graph that cannot run, and name all its unsupported operations. Open makes the
  // kernels on a thread of its own while it verifies the weights' checksums.
  static absl::StatusOr<Model> Create(Graph graph);
  static absl::StatusOr<Model> Open(const std::string& path, const OpenOptions& options = {});

  const Graph& graph() const;

  // Returns the weights that had to be repacked so far, which happens once for all contexts.
  // Weights are used as they lie if oneDNN has a JIT kernel for their layout.
  std::vector<std::string> repacked() const;

 private:
  friend class Context;
  explicit Model(std::shared_ptr<SharedModel> shared) : shared_(std::move(shared)) {}

  std::shared_ptr<SharedModel> shared_;
};

// One step of a run, for people to read.
struct Step {
  std::string result;
  std::string op;
  std::string kernel;  // oneDNN's name for it, "tfmt", or "view" if it moves no bytes.
  std::string weights_format = {};
};

// The kernels and the activations for running a model, for use by one thread at a time.
class Context {
 public:
  explicit Context(const Model& model);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  // An input may have any format, and a floating-point input may have any floating-point dtype.
  // Returns the outputs in the graph's order; the next run overwrites them.
  //
  // The first run with some shapes plans for them, and later ones allocate nothing. The last 128
  // plans are kept, and share their memory.
  absl::StatusOr<absl::Span<const Tensor>> Run(const NamedTensors& inputs);

  // The steps of the last run.
  std::vector<Step> steps() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tfmt::graph
#pragma GCC visibility pop

#endif  // TFMT_MODEL_H_
