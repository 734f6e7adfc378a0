// morton(tile=T): the last two axes in T by T tiles, each in Z order. The bits of the row and the
// column alternate, so each bit is a digit, and the format runs on the vector kernels.

#include <bit>
#include <numeric>

#include "tfmt/plugin.h"

namespace {

class Morton final : public tfmt::TensorFormat {
 public:
  explicit Morton(int tile) : tile_(tile) {}
  std::string kind() const override { return "morton"; }
  tfmt::FormatParams params() const override { return {{"tile", std::to_string(tile_)}}; }

  absl::StatusOr<tfmt::IndexMap> Lower(tfmt::DType /*dtype*/, tfmt::DimSpan shape) const override {
    const int rank = static_cast<int>(shape.size());
    if (rank < 2) return absl::InvalidArgumentError("morton needs rank 2 or more");
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::vector<tfmt::Block> bits;
    for (int size = 1; size < tile_; size *= 2)
      bits.insert(bits.end(), {{rank - 2, 2}, {rank - 1, 2}});
    return tfmt::IndexMap::Dense(shape, order, bits);
  }

 private:
  int tile_;
};

absl::StatusOr<std::unique_ptr<tfmt::TensorFormat>> MakeMorton(const tfmt::FormatParams& params) {
  if (absl::Status known = tfmt::CheckParamNames("morton", params, {"tile"}); !known.ok()) {
    return known;
  }
  const absl::StatusOr<int64_t> tile = tfmt::IntegerParam("morton", params, "tile", 2, 256);
  if (!tile.ok()) return tile.status();
  if (!std::has_single_bit(static_cast<uint64_t>(*tile))) {
    return absl::InvalidArgumentError("morton needs tile to be a power of two");
  }
  return std::make_unique<Morton>(static_cast<int>(*tile));
}

}  // namespace

TFMT_PLUGIN({"morton", "square tiles in Z order", {"morton(tile=8)"}, MakeMorton})
