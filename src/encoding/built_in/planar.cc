// The layouts that keep codes and scales in arrays of their own. The planes have the names, dtypes
// and shapes of the owners' arrays.

#include <numeric>

#include "absl/strings/str_replace.h"
#include "encoding/built_in/kinds.h"
#include "encoding/built_in/params.h"

namespace tfmt {
namespace {

// A plane with one float for each `cell` of values.
std::string FloatPlane(std::string_view plane, DType dtype, std::string_view cell,
                       std::string_view field, std::string_view order = "") {
  return Cat("plane ", plane, " ", dtype, order, "; tile ", cell, " ", BitWidth(dtype) / 8,
             "; field ", field, " ", dtype, " @0;");
}

// Codes of `bits` that follow each other along a row, in words of `word_bits`.
std::string PackedCodes(int64_t bits, int64_t word_bits) {
  const int64_t count = std::lcm(bits, word_bits) / bits;
  return Cat("; tile 1x", count, " ", count * bits / 8, "; field q u", bits, " @0 k(", count, ":",
             bits, ");");
}

// The zeros of neighbouring rows in whole 32-bit words.
std::string ZerosAlongRows(int64_t bits, const std::string& group) {
  const int64_t count = std::lcm(bits, 32) / bits;
  return Cat("; tile ", count, "x", group, " ", count * bits / 8, "; field z u", bits, " @0 n(",
             count, ":", bits, ");");
}

std::string RangeFit(bool symmetric) { return symmetric ? "fit symmetric_range;" : "fit range;"; }

std::string Gptq(KindParams& params) {
  const int64_t bits = params.Bits({"4", "2", "3", "8"});
  const std::string group = params.Size("group_size", 128);
  const bool act_order = params.Flag("act_order", false);
  if (act_order && group == "*") params.Fail("gptq has no act_order when a row is one group");
  // Where a tile of zeros is one word, the two orders are the same, and every release reads this
  // one.
  return Cat("plane qweight s32 column_major", PackedCodes(bits, 32), "plane qzeros s32 ",
             bits == 3 ? "by_columns" : "column_major", ZerosAlongRows(bits, group),
             FloatPlane("scales", params.ScaleType(), "1x" + group, "s", " column_major"),
             act_order ? "plane g_idx s32; tile *x1 4; field g s32 @0; groups g;" : "",
             "code q; scale s; zero z", params.Choice("version", {"1", "2"}) == "1" ? " + 1;" : ";",
             RangeFit(params.Flag("symmetric", true)));
}

std::string Awq(KindParams& params) {
  params.Bits({"4"});
  const std::string group = params.Size("group_size", 128);
  return Cat("plane qweight s32 column_major; tile 8x1 4; field q u4 @0 n(4:4 2:16);",
             "plane qzeros s32 column_major; tile 8x", group, " 4; field z u4 @0 n(4:4 2:16);",
             FloatPlane("scales", params.ScaleType(), "1x" + group, "s", " column_major"),
             "code q; zero z; scale s;", RangeFit(params.Flag("symmetric", false)));
}

// The formula of a layout whose zeros are in the field z, unless they are all in the middle.
std::string FormulaWithZeros(KindParams& params, int64_t bits, bool has_zeros) {
  const bool symmetric = params.Flag("symmetric", true);
  if (!symmetric && !has_zeros) params.Fail("symmetric=false needs zero points");
  return Cat("code q; scale s; pad; zero ", has_zeros ? "z" : Cat(1 << (bits - 1)), ";",
             RangeFit(symmetric));
}

std::string MatMulNBits(KindParams& params) {
  const int64_t bits = params.Bits({"4", "2", "8"});
  int64_t group = ParseInteger(params.Size("group_size", 32)).value_or(0);
  if (group < 16 || (group & (group - 1)) != 0) {
    params.Fail("matmul_nbits needs group_size to be a power of two from 16");
  }
  const DType scales = params.ScaleType();
  const std::string zeros = params.Choice("zero_points", {"packed", "none", "float"});
  std::string text =
      Cat("plane B u8; tile 1x", group, " ", group * bits / 8, "; field q u", bits, " @0 k(", group,
          ":", bits, ");", FloatPlane("scales", scales, Cat("1x", group), "s"));
  if (zeros == "float") text += FloatPlane("zero_points", scales, Cat("1x", group), "z");
  if (zeros == "packed") {
    text += Cat("plane zero_points u8; tile 1x", group * 8 / bits, " 1; field z u", bits, " @0 k(",
                8 / bits, ":", bits, " ", group, ":0);");
  }
  return text + FormulaWithZeros(params, bits, zeros != "none");
}

std::string CompressedTensors(KindParams& params) {
  const int64_t bits = params.Bits({"4", "2", "3", "8"});
  const std::string group = params.Size("group_size", 128);
  const bool has_zeros = params.Choice("zero_points", {"packed", "none"}) == "packed";
  if (has_zeros && bits == 3) params.Fail("compressed_tensors with 3 bits needs zero_points=none");
  return Cat("plane weight_packed s32", PackedCodes(bits, 32),
             FloatPlane("weight_scale", params.ScaleType(), "1x" + group, "s"),
             has_zeros ? "plane weight_zero_point s32" + ZerosAlongRows(bits, group) : "",
             FormulaWithZeros(params, bits, has_zeros));
}

std::string Mlx(KindParams& params) {
  const int64_t bits = params.Bits({"4", "2", "3", "5", "6", "8"});
  const std::string cell = "1x" + params.Size("group_size", 64);
  const DType scales = params.ScaleType();
  return Cat("plane weight u32", PackedCodes(bits, 32), FloatPlane("scales", scales, cell, "s"),
             FloatPlane("biases", scales, cell, "b"), "code q; scale s; offset b; fit search");
}

std::string Nf4(KindParams& params) {
  return Cat("plane weight u8; tile 1x2 1; field q u4 @4 k(2:-4);",
             FloatPlane("absmax", DType::kF32, "1x" + params.Size("group_size", 64), "s"),
             "table T -1 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453"
             " -0.28444138169288635 -0.18477343022823334 -0.09105003625154495 0"
             " 0.07958029955625534 0.16093020141124725 0.24611230194568634 0.33791524171829224"
             " 0.44070982933044434 0.5626170039176941 0.7229568362236023 1;"
             "code T[q]; scale s; flat; pad");
}

std::string Fp8Blocks(KindParams& params) {
  const std::string rows = params.Size("rows", 128);
  const std::string cell = rows + "x" + params.Size("columns", 128);
  const std::string codes =
      params.Choice("code_dtype", {"f8e4m3", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz"});
  const DType scales = params.ScaleType(DType::kF32, true);
  return Cat("plane weight ", codes, "; tile 1x1 1; field q ", codes, " @0;",
             FloatPlane("weight_scale", scales, cell, "s"), "code q; scale s; pad",
             scales == DType::kF8E8M0 ? "; fit exponent" : "");
}

// The formula is that of ggml's mxfp4, except that code 8 is -0.
std::string Mxfp4Planes(KindParams& /*params*/) {
  return "plane blocks u8; tile 1x32 16; field q u4 @0 k(32:4);"
         "plane scales u8; tile 1x32 1; field d u8 @0;" +
         absl::StrReplaceAll(GgmlFormula("mxfp4"), {{" 12 0 ", " 12 -0 "}});
}

std::string Nvfp4Planes(KindParams& params) {
  return Cat("plane weight u8; tile 1x16 8; field q f4e2m1 @0 k(16:4); plane weight_scale f8e4m3;",
             params.Flag("swizzled", false)
                 ? "tile 128x64 512; field s f8e4m3 @0 n(4:32 32:128) k(4:8 16:0); pad;"
                 : "tile 1x16 1; field s f8e4m3 @0;",
             FloatPlane("global_scale", DType::kF32, "*x*", "g"), "code q; scale s * g");
}

}  // namespace

std::vector<FormatKind> PlanarKinds() {
  return {
      KindWithParams("gptq", "GPTQ's qweight, qzeros and scales",
                     {"(bits=4,group_size=128)", "(bits=2,group_size=-1,symmetric=false,version=2)",
                      "(act_order=true,bits=8,group_size=32)", "(bits=3,group_size=32)"},
                     Gptq),
      KindWithParams("awq", "AWQ's qweight, qzeros and scales", {"(bits=4,group_size=128)"}, Awq),
      KindWithParams(
          "matmul_nbits", "the inputs of ONNX Runtime's MatMulNBits",
          {"(bits=4,group_size=32)", "(bits=8,group_size=16,scale_dtype=f32,zero_points=none)",
           "(bits=2,group_size=64,symmetric=false,zero_points=float)"},
          MatMulNBits),
      KindWithParams(
          "compressed_tensors", "the pack-quantized layout of compressed-tensors",
          {"(bits=4,group_size=128)", "(bits=3,group_size=32,scale_dtype=bf16,zero_points=none)"},
          CompressedTensors),
      KindWithParams("mlx", "MLX's weight, scales and biases",
                     {"(bits=4,group_size=64)", "(bits=5,group_size=32,scale_dtype=f32)"}, Mlx),
      KindWithParams("nf4", "the NF4 of bitsandbytes", {"(group_size=64)"}, Nf4),
      KindWithParams("fp8_blocks", "FP8 with a scale for each block of rows and columns",
                     {"(columns=128,rows=128)", "(columns=-1,rows=1)"}, Fp8Blocks),
      KindWithParams("mxfp4_planes", "MXFP4 with its scales apart, as gpt-oss and MLX have it",
                     {""}, Mxfp4Planes),
      KindWithParams("nvfp4_planes", "NVFP4 with its scales apart, and one global scale",
                     {"", "(swizzled=true)"}, Nvfp4Planes)};
}

}  // namespace tfmt
