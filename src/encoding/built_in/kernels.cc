// The layouts that the kernels of other libraries read, with the bytes of their own packers.

#include "encoding/built_in/kinds.h"
#include "encoding/built_in/params.h"

namespace tfmt {
namespace {

std::string Marlin(KindParams& params) {
  const bool nibbles = params.Bits({"4", "8"}) == 4;
  const std::string group = params.Size("group_size", 128);
  const bool has_zeros = params.Flag("zero_points", false);
  const std::string scale = params.Choice("scale_dtype", {"f16", "bf16"});
  params.CheckShapesWith([group](DimSpan shape) {
    if (Cat(shape.back()) != group) return absl::OkStatus();
    return Invalid(
        "Marlin orders its scales in another way if a row is one group, as in the shape ", shape,
        "; give it group_size=-1");
  });
  const std::string codes =
      nibbles ? "tile 64x16 512; field q u4 @0 n(4:32 2:8 8:512) k(2:4 4:128 2:16);"
              : "tile 64x16 1024; field q u8 @0 n(8:32 8:1024) k(2:8 4:256 2:16);";
  const std::string scales =
      group == "*" ? Cat("tile 32x* 64; field s ", scale, " @0 n(4:32 4:128 2:16);")
                   : Cat("tile 64x", group, " 128; field s ", scale, " @0 n(8:16 8:128);");
  const std::string zeros = Cat("plane zero_points s32 by_columns; tile 64x", group,
                                nibbles ? " 32; field z u4 @0 n(4:4 2:16 8:32);"
                                        : " 64; field z u8 @0 n(2:32 2:8 2:16 8:64);");
  return Cat("plane qweight s32 by_columns;", codes, "plane scales ", scale, " by_columns;", scales,
             has_zeros ? zeros + "zero z; fit range;"
                       : Cat("zero ", nibbles ? 8 : 128, "; fit symmetric_range;"),
             "code q; scale s");
}

std::string TorchInt4(KindParams& params) {
  const std::string isa = params.Named("isa", {"avx512", "avx2", "default"});
  const std::string group = params.Named("group_size", {"32", "64", "128", "256"});
  const DType scale = params.ScaleType(DType::kF32);
  const std::string_view panel = isa == "avx512" ? "tile 64x1 32; field q u4 @0 n(2:4 32:8);"
                                 : isa == "avx2" ? "tile 32x1 16; field q u4 @0 n(2:4 16:8);"
                                                 : "tile 32x1 16; field q u4 @0 n(32:4);";
  return Cat("plane weight u8;", panel, "rest by_columns; tile 2x1 1; field q u4 @0 n(2:4);",
             "plane scales_and_zeros ", scale, " by_columns; tile 1x", group, " ",
             BitWidth(scale) / 4, "; field s ", scale, " @0; field o ", scale, " @",
             BitWidth(scale), "; code q; zero 8; scale s; offset o");
}

// XNNPACK's panels have `nr` rows, whose columns alternate in runs of `kr`.
struct XnnpackPanel {
  XnnpackPanel(KindParams& params, int64_t usual_rows, int64_t usual_columns)
      : rows(params.Count("nr", usual_rows, 128)),
        columns(params.Count("kr", usual_columns, 32)),
        shapes(params.Flag("convolution", false) ? "pad; matrix n(0) k(2 3 1) aligned;" : "pad;") {}

  // One number of 32 bits for each row.
  std::string PerRow(std::string_view field, std::string_view derivation = "") const {
    return Cat("tile ", rows, "x* ", 4 * rows, "; field ", field, " @0 n(", rows, ":32)",
               derivation, ";");
  }
  std::string Weights(std::string_view field, int64_t bits) const {
    return Cat("tile ", rows, "x", columns, " ", rows * columns * bits / 8, "; field ", field,
               " @0 n(", rows, ":", columns * bits, ") k(", columns, ":", bits, ");");
  }

  int64_t rows;
  int64_t columns;
  std::string_view shapes;
};

std::string XnnpackF32(KindParams& params) {
  const XnnpackPanel panel(params, 16, 1);
  return Cat(panel.PerRow("bias f32"), panel.Weights("w f32", 32), panel.shapes, "code w");
}

std::string XnnpackInt8(KindParams& params) {
  const XnnpackPanel panel(params, 8, 8);
  return Cat(panel.PerRow("sums s32", " = -sum q"), panel.Weights("q s8", 8), panel.PerRow("s f32"),
             panel.PerRow("bias f32"), panel.shapes, "code q; scale s");
}

}  // namespace

std::vector<FormatKind> KernelKinds() {
  return {
      KindWithParams("marlin", "the weights of the Marlin kernels for CUDA",
                     {"(bits=4,group_size=128)", "(bits=8,group_size=-1)",
                      "(bits=4,group_size=32,scale_dtype=bf16,zero_points=true)"},
                     Marlin),
      KindWithParams("torch_int4", "the weights of PyTorch's int4 kernel for the CPU",
                     {"(group_size=32,isa=avx512)", "(group_size=64,isa=avx2,scale_dtype=bf16)"},
                     TorchInt4),
      KindWithParams("xnnpack_f32", "XNNPACK's panels of f32 weights, with a bias",
                     {"(kr=1,nr=16)"}, XnnpackF32),
      KindWithParams("xnnpack_int8", "XNNPACK's panels of int8 weights, with sums and a bias",
                     {"(kr=8,nr=8)", "(kr=4,nr=16)"}, XnnpackInt8)};
}

}  // namespace tfmt
