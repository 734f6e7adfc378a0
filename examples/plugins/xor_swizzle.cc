// xor_swizzle: rows of 8 by 8 tiles in which an element's column is XORed with its row, as GPU
// kernels do to avoid bank conflicts. The digits give the tiles, and one XOR term does the rest.

#include <numeric>

#include "tfmt/plugin.h"

namespace {

class XorSwizzle final : public tfmt::TensorFormat {
 public:
  std::string kind() const override { return "xor_swizzle"; }

  absl::StatusOr<tfmt::IndexMap> Lower(tfmt::DType /*dtype*/, tfmt::DimSpan shape) const override {
    const int rank = static_cast<int>(shape.size());
    if (rank < 2) return absl::InvalidArgumentError("xor_swizzle needs rank 2 or more");
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    const auto tiles = tfmt::IndexMap::Dense(shape, order, {{rank - 2, 8}, {rank - 1, 8}});
    if (!tiles.ok()) return tiles.status();
    // Bits 3 to 5 of an offset are the row in the tile, and bits 0 to 2 are the column.
    return tiles->WithXorTerms({{.bits = 3, .source = 3, .target = 0}});
  }
};

absl::StatusOr<std::unique_ptr<tfmt::TensorFormat>> MakeSwizzle(const tfmt::FormatParams& params) {
  if (!params.empty()) return absl::InvalidArgumentError("xor_swizzle has no parameters");
  return std::make_unique<XorSwizzle>();
}

}  // namespace

TFMT_PLUGIN({"xor_swizzle", "8 by 8 tiles with swizzled columns", {"xor_swizzle"}, MakeSwizzle})
