// The formats that have no parameters: `strided`, and `mapped` for what nothing else spells.

#include <numeric>

#include "base/status.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

class StridedFormat final : public TensorFormat {
 public:
  std::string kind() const override { return "strided"; }
  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan shape) const override {
    return RowMajorMap(shape);
  }
};

class MappedFormat final : public TensorFormat {
 public:
  std::string kind() const override { return "mapped"; }
  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan /*shape*/) const override {
    return Invalid(
        "no tensor can be made in 'mapped', which only describes views; name a format such as "
        "'strided'");
  }
};

}  // namespace

std::unique_ptr<TensorFormat> NewStridedFormat() { return std::make_unique<StridedFormat>(); }
std::unique_ptr<TensorFormat> NewMappedFormat() { return std::make_unique<MappedFormat>(); }

absl::StatusOr<IndexMap> RowMajorMap(DimSpan shape, absl::Span<const Block> blocks) {
  absl::InlinedVector<int, 8> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return IndexMap::Dense(shape, order, blocks);
}

}  // namespace tfmt
