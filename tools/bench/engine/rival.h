// oneDNN's best route through a case.

#ifndef TFMT_TOOLS_BENCH_ENGINE_RIVAL_H_
#define TFMT_TOOLS_BENCH_ENGINE_RIVAL_H_

#include <optional>
#include <string>

#include "bench/engine/timing.h"
#include "tfmt/tensor.h"

namespace tfmt::bench {

struct Rival {
  std::string implementation;
  Contender run;             // With its primitives made beforehand.
  Contender create_and_run;  // For a reorder.
};

// Nothing if oneDNN cannot express the case.
std::optional<Rival> OneDnnRoute(absl::Span<const Tensor> inputs, const Tensor& output);

}  // namespace tfmt::bench

#endif  // TFMT_TOOLS_BENCH_ENGINE_RIVAL_H_
