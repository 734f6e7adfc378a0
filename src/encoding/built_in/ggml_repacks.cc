// The orders in which ggml's CPU kernels want their weights. A repack `_RxL` has R rows in a block,
// and takes runs of L bytes of codes from each row in turn.

#include "absl/strings/ascii.h"
#include "base/text.h"
#include "encoding/built_in/kinds.h"

namespace tfmt {
namespace {

struct RepackOrder {
  std::string_view type;
  int rows;
  int run;

  std::string name() const { return Cat(type, "_", rows, "x", run); }
};

constexpr RepackOrder kRepacks[] = {
    {"q4_0", 4, 4},  {"q4_0", 4, 8},   {"q4_0", 8, 8},   {"q8_0", 4, 4},
    {"q8_0", 4, 8},  {"iq4_nl", 4, 4}, {"iq4_nl", 8, 8}, {"mxfp4", 4, 4},
    {"mxfp4", 8, 8}, {"q2_k", 8, 8},   {"q4_k", 8, 4},   {"q4_k", 8, 8},
    {"q5_k", 8, 4},  {"q5_k", 8, 8},   {"q6_k", 8, 4},   {"q6_k", 8, 8}};

std::string DescribeRepack(const RepackOrder& repack) {
  const auto [type, rows, run] = repack;
  // The digits of codes whose innermost `bytes` bytes of a row are cut into runs.
  const auto runs = [&](std::string_view outer, int bytes) {
    return Cat(" n(", repack.rows, ":", 8 * repack.run, ") k(", outer, " ", bytes / repack.run, ":",
               8 * repack.run * repack.rows, " ", repack.run, ":8)");
  };
  const std::string formula = ";" + GgmlFormula(type);
  if (type == "q8_0") {
    return Cat("tile 4x32 136; field d f16 @0 n(4:16); field q s8 @64", runs("", 32), formula);
  }
  if (!type.ends_with("_k")) {
    const int scale_bits = type == "mxfp4" ? 8 : 16;
    // A repacked q4_0 has signed codes in place of a zero of 8.
    return Cat("tile ", rows, "x32 ", rows * (16 + scale_bits / 8), "; field d ",
               scale_bits == 8 ? "u8" : "f16", " @0 n(", rows, ":", scale_bits, "); field q ",
               type == "q4_0" ? "s4" : "u4", " @", rows * scale_bits, runs("2:4", 16),
               type == "q4_0" ? "; code q; scale d; fit signed_max half_up unrounded" : formula);
  }
  if (type == "q6_k") {
    return Cat("tile 8x256 1680; field d f16 @0 n(8:16); field s s8 @128 n(8:8) k(16:64 16:0);",
               "field q u6 4@1152", runs("2:4096 2:4", 64), " 2@9344", runs("2:2048 4:2", 32),
               formula);
  }
  const std::string factors = "; field d f16 @0 n(8:16); field dm f16 @128 n(8:16);";
  if (type == "q2_k") {
    return Cat("tile 8x256 672", factors, "field s u4 @256 n(8:16) k(8:128 2:8 16:0);",
               "field m u4 @260 n(8:16) k(8:128 2:8 16:0); field q u2 @1280",
               runs("2:2048 4:2", 32), formula);
  }
  const std::string scales =
      factors +
      "field s u6 4@256 n(2:64 4:8) k(8:96 32:0) 2@260 n(2:2 4:8) k(8:96 32:0);"
      "field m u6 4@288 n(2:36 4:8) k(8:96 32:0) 2@292 n(2:2 4:8) k(8:96 32:0);";
  if (type == "q4_k") {
    return Cat("tile 8x256 1152", scales, "field q u4 @1024", runs("4:2048 2:4", 32), formula);
  }
  return Cat("tile 8x256 1408", scales, "field q u5 4@3072", runs("4:2048 2:4", 32), " 1@1024",
             runs("8:1", 32), formula);
}

}  // namespace

std::optional<std::string> GgmlTypeOfRepack(std::string_view kind) {
  for (const RepackOrder& repack : kRepacks) {
    if (repack.name() == kind) return std::string(repack.type);
  }
  return std::nullopt;
}

std::vector<FormatKind> GgmlRepackKinds() {
  std::vector<FormatKind> kinds;
  for (const RepackOrder& repack : kRepacks) {
    kinds.push_back(
        LazyEncodedKind(repack.name(),
                        Cat("ggml's ", absl::AsciiStrToUpper(std::string(repack.type)), ", with ",
                            repack.rows, " rows interleaved in runs of ", repack.run, " bytes"),
                        [&repack] { return DescribeRepack(repack); }));
  }
  return kinds;
}

}  // namespace tfmt
