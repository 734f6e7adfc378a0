// What the parts of the example share.

#ifndef TFMT_EXAMPLES_OWN_RUNTIME_RUNTIME_H_
#define TFMT_EXAMPLES_OWN_RUNTIME_RUNTIME_H_

#include <cstdlib>
#include <iostream>
#include <random>
#include <vector>

#include "tfmt/passes.h"
#include "tfmt/tfmt.h"

namespace graph = tfmt::graph;
using tfmt::DType;
using tfmt::Format;
using tfmt::Layout;
using tfmt::Tensor;
using Floats = std::vector<float>;

// Each optimizes a small model, prints and runs it, and returns whether its results are right.
bool RunDenseLayers();
bool RunConvolution();

inline void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << "\n";
  std::exit(1);
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

inline Floats Noise(int64_t count) {
  static std::mt19937 random;  // NOLINT(cert-msc51-cpp): the same numbers in every run.
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>(0, 0.2F)(random);
  return values;
}

inline Tensor RandomTensor(tfmt::DimSpan shape) {
  const Layout layout = Must(Layout::Create(DType::kF32, shape));
  const Floats values = Noise(layout.element_count());
  const auto storage = tfmt::Storage::BorrowReadOnly(values.data(), layout.size_bytes());
  return Must(tfmt::Copy(Must(Tensor::Wrap(layout, storage))));
}

#endif  // TFMT_EXAMPLES_OWN_RUNTIME_RUNTIME_H_
