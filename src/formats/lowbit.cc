// Row-major sub-byte elements whose rows start on a boundary.

#include <bit>

#include "base/arithmetic.h"
#include "base/status.h"
#include "formats/builtin.h"
#include "layout/intern.h"

namespace tfmt {
namespace {

class LowbitFormat final : public TensorFormat {
 public:
  explicit LowbitFormat(int64_t align_bits) : align_bits_(align_bits) {}

  std::string kind() const override { return "lowbit"; }
  FormatParams params() const override { return {{"align_bits", Cat(align_bits_)}}; }

  absl::StatusOr<IndexMap> Lower(DType dtype, DimSpan shape) const override {
    if (BitWidth(dtype) >= 8) return Invalid(Spelling(), " holds 4-bit dtypes, not ", dtype);
    if (shape.empty()) return Invalid(Spelling(), " needs rank 1 or more");
    Dims padded(shape.begin(), shape.end());
    padded.back() = RoundUp(padded.back(), Alignment(dtype));
    TFMT_ASSIGN_OR_RETURN(IndexMap map, RowMajorMap(padded));
    map.shape.back() = shape.back();
    return map;
  }

  absl::Status CheckStrides(DType dtype, const IndexMap& map) const override {
    bool aligned = map.digits.back().stride == 1 && map.offset % Alignment(dtype) == 0;
    for (size_t i = 0; i + 1 < map.digits.size(); ++i) {
      const Digit& digit = map.digits[i];
      aligned = aligned && (digit.size <= 1 || digit.stride % Alignment(dtype) == 0);
    }
    if (aligned || map.shape.back() == 0) return absl::OkStatus();
    return Invalid("strides ", map.Strides(), " do not fit ", Spelling(),
                   ": rows need stride 1, and must start at multiples of ", Alignment(dtype));
  }

 private:
  int64_t Alignment(DType dtype) const { return align_bits_ / BitWidth(dtype); }

  int64_t align_bits_;
};

absl::StatusOr<std::unique_ptr<TensorFormat>> NewLowbitFormat(const FormatParams& params) {
  TFMT_RETURN_IF_ERROR(CheckParamNames("lowbit", params, {"align_bits"}));
  TFMT_ASSIGN_OR_RETURN(const int64_t bits,
                        IntegerParam("lowbit", params, "align_bits", 8, 1 << 30));
  if (!std::has_single_bit(static_cast<uint64_t>(bits))) {
    return Invalid("lowbit needs align_bits to be a power of two, not ", bits);
  }
  return std::make_unique<LowbitFormat>(bits);
}

}  // namespace

FormatKind LowbitKind() {
  return {"lowbit",
          "row-major 4-bit elements, the innermost axis padded to a number of bits",
          {"lowbit(align_bits=8)", "lowbit(align_bits=64)"},
          NewLowbitFormat};
}

}  // namespace tfmt
