// ggml's types, as GGUF files hold them.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "encoding/built_in/ggml_grids.h"
#include "encoding/built_in/kinds.h"
#include "tfmt/encoding.h"

namespace tfmt {
namespace {

std::string NoTables() { return ""; }

std::string Iq4Table() {
  return "table T -127 -104 -83 -65 -49 -35 -22 -10 1 13 25 38 53 69 89 113;";
}

// Twice the values of f4e2m1, so the scales are halved.
constexpr char kDoubledFp4[] = "table T 0 1 2 3 4 6 8 12 0 -1 -2 -3 -4 -6 -8 -12;";

std::string Mxfp4Tables() {
  return kDoubledFp4 + TableText("E", 256, [](int e) { return std::ldexp(1.0, e - 128); });
}

// The scale is an f8e4m3 whose sign is ignored, and which is 0 in place of NaN.
std::string Nvfp4Tables() {
  return kDoubledFp4 + TableText("E", 256, [](int code) {
           const int exponent = code >> 3 & 15;
           const int mantissa = code % 8 + (exponent > 0 ? 8 : 0);
           return code == 0x7F ? 0 : std::ldexp(mantissa, std::max(exponent, 1) - 11);
         });
}

std::string GridTable(const GgmlGrid& grid) {
  return TableText(Cat("G/", grid.width), static_cast<int>(std::strlen(grid.digits)),
                   [&](int i) { return grid.levels[grid.digits[i] - '0']; });
}

// P gives the signs of 8 values. If they have only 7 bits, the last sign is the parity of those.
template <const GgmlGrid& kGrid, int kSignBits>
std::string GridAndSigns() {
  return GridTable(kGrid) + TableText("P/8", 8 << kSignBits, [](int i) {
           const auto entry = static_cast<unsigned>(i / 8);
           const unsigned signs = kSignBits == 8 ? entry : entry | std::popcount(entry) % 2 << 7;
           return (signs >> i % 8 & 1) == 0 ? 1 : -1;
         });
}

std::string Iq1Tables() { return GridTable(kIq1Grid) + "table P 0.125 -0.125;"; }

struct GgmlType {
  std::string_view name;
  std::string_view layout;
  std::string_view formula;
  std::string (*tables)() = NoTables;
};

// The scales and minimums that q4_k and q5_k share.
#define TFMT_K_SCALES                                      \
  "field d f16 @0; field dm f16 @16;"                      \
  "field s u6 4@32 k(2:64 4:8 32:0) 2@36 k(2:2 4:8 32:0);" \
  "field m u6 4@64 k(2:36 4:8 32:0) 2@68 k(2:2 4:8 32:0);"
constexpr std::string_view kTwoLevelRange = "code q; scale d * s; offset -(dm * m); fit search";

constexpr GgmlType kGgmlTypes[] = {
    {"q4_0", "tile 1x32 18; field d f16 @0; field q u4 @16 k(2:4 16:8)",
     "code q; zero 8; scale d; fit signed_max half_up unrounded"},
    {"q4_1", "tile 1x32 20; field d f16 @0; field m f16 @16; field q u4 @32 k(2:4 16:8)",
     "code q; scale d; offset m; fit range half_up unrounded"},
    {"q5_0", "tile 1x32 22; field d f16 @0; field q u5 4@48 k(2:4 16:8) 1@16 k(32:1)",
     "code q; zero 16; scale d; fit signed_max half_up unrounded"},
    {"q5_1",
     "tile 1x32 24; field d f16 @0; field m f16 @16; field q u5 4@64 k(2:4 16:8) 1@32 k(32:1)",
     "code q; scale d; offset m; fit range half_up unrounded"},
    {"q8_0", "tile 1x32 34; field d f16 @0; field q s8 @16 k(32:8)",
     "code q; scale d; fit abs_max half_away unrounded"},
    {"q2_k",
     "tile 1x256 84; field s u4 @0 k(16:8 16:0); field m u4 @4 k(16:8 16:0);"
     "field q u2 @128 k(2:256 4:2 32:8); field d f16 @640; field dm f16 @656",
     kTwoLevelRange},
    {"q3_k",
     "tile 1x256 110; field q u3 2@256 k(2:256 4:2 32:8) 1@0 k(8:1 32:8);"
     "field s u6 4@768 k(2:4 8:8 16:0) 2@832 k(4:2 4:8 16:0); field d f16 @864",
     "code q; zero 4; scale d * (s - 32); fit search"},
    {"q4_k", "tile 1x256 144;" TFMT_K_SCALES "field q u4 @128 k(4:256 2:4 32:8)", kTwoLevelRange},
    {"q5_k", "tile 1x256 176;" TFMT_K_SCALES "field q u5 4@384 k(4:256 2:4 32:8) 1@128 k(8:1 32:8)",
     kTwoLevelRange},
    {"q6_k",
     "tile 1x256 210; field q u6 4@0 k(2:512 2:4 64:8) 2@1024 k(2:256 4:2 32:8);"
     "field s s8 @1536 k(16:8 16:0); field d f16 @1664",
     "code q; zero 32; scale d * s; fit search"},
    {"q8_k",
     "tile 1x256 292; field d f32 @0; field q s8 @32 k(256:8);"
     "field bsums s16 @2080 k(16:16 16:0) sum q",
     "code q; scale d; fit abs_max"},
    {"iq4_nl", "tile 1x32 18; field d f16 @0; field q u4 @16 k(2:4 16:8)",
     "code T[q]; scale d; fit search", Iq4Table},
    {"iq4_xs",
     "tile 1x256 136; field d f16 @0; field s u6 4@32 k(8:4 32:0) 2@16 k(8:2 32:0);"
     "field q u4 @64 k(8:128 2:4 16:8)",
     "code T[q]; scale d * (s - 32); fit search", Iq4Table},
    {"tq2_0", "tile 1x256 66; field q u2 @0 k(2:256 4:2 32:8); field d f16 @512",
     "code q; zero 1; scale d; fit abs_max half_away unrounded"},
    {"mxfp4", "tile 1x32 17; field d u8 @0; field q u4 @8 k(2:4 16:8)",
     "code T[q]; scale E[d]; fit exponent", Mxfp4Tables},
    {"nvfp4", "tile 1x64 36; field d u8 @0 k(4:8 16:0); field q u4 @32 k(4:64 2:4 8:8)",
     "code T[q]; scale E[d]; fit abs_max", Nvfp4Tables},
    {"q1_0", "tile 1x128 18; field d f16 @0; field q u1 @16 k(128:1)",
     "table T -1 1; code T[q]; scale d; fit search"},
    {"q2_0", "tile 1x64 18; field d f16 @0; field q u2 @16 k(64:2)",
     "code q; zero 1; scale d; fit search"},
    {"iq2_xxs",
     "tile 1x256 66; field d f16 @0; field i u8 @16 k(8:64 4:8 8:0);"
     "field sg u7 @48 k(8:64 4:7 8:0); field s u4 @76 k(8:64 32:0)",
     "code G[i] * P[sg]; scale d * (s + 0.5) * 0.25; fit none", GridAndSigns<kIq2XxsGrid, 7>},
    {"iq2_xs",
     "tile 1x256 74; field d f16 @0; field i u9 @16 k(32:16 8:0); field sg u7 @25 k(32:16 8:0);"
     "field s u4 @528 k(16:4 16:0)",
     "code G[i] * P[sg]; scale d * (s + 0.5) * 0.25; fit none", GridAndSigns<kIq2XsGrid, 7>},
    {"iq2_s",
     "tile 1x256 82; field d f16 @0; field i u10 8@16 k(32:8 8:0) 2@528 k(32:2 8:0);"
     "field sg u8 @272 k(32:8 8:0); field s u4 @592 k(16:4 16:0)",
     "code G[i] * P[sg]; scale d * (s + 0.5) * 0.25; fit none", GridAndSigns<kIq2SGrid, 8>},
    {"iq3_xxs",
     "tile 1x256 98; field d f16 @0; field i u8 @16 k(64:8 4:0);"
     "field sg u7 @528 k(8:32 4:7 8:0); field s u4 @556 k(8:32 32:0)",
     "code G[i] * P[sg]; scale d * (s + 0.5) * 0.5; fit none", GridAndSigns<kIq3XxsGrid, 7>},
    {"iq3_s",
     "tile 1x256 110; field d f16 @0; field i u9 8@16 k(64:8 4:0) 1@528 k(64:1 4:0);"
     "field sg u8 @592 k(32:8 8:0); field s u4 @848 k(8:4 32:0)",
     "code G[i] * P[sg]; scale d * (s * 2 + 1); fit none", GridAndSigns<kIq3SGrid, 8>},
    {"iq1_s",
     "tile 1x256 50; field d f16 @0; field i u11 8@16 k(32:8 8:0) 3@272 k(8:16 4:3 8:0);"
     "field s u3 @284 k(8:16 32:0); field sg u1 @287 k(8:16 32:0)",
     "code G[i] + P[sg]; scale d * (s * 2 + 1); fit none", Iq1Tables},
    {"iq1_m",
     "tile 1x256 56; field i u11 8@0 k(32:8 8:0) 3@256 k(32:4 8:0); field sg u1 @259 k(32:4 8:0);"
     "field s u3 @384 k(4:16 4:3 16:0); field d f16 4@396 4@412 4@428 4@444",
     "code G[i] + P[sg]; scale d * (s * 2 + 1); fit none", Iq1Tables},
};
#undef TFMT_K_SCALES

}  // namespace

std::string TableText(std::string_view name, int count, const std::function<double(int)>& value) {
  std::string text = Cat("table ", name);
  for (int i = 0; i < count; ++i) absl::StrAppendFormat(&text, " %.9g", value(i));
  return text + ";";
}

FormatKind LazyEncodedKind(const std::string& name, std::string summary,
                           std::function<std::string()> describe) {
  FormatKind kind = EncodedKind(name, std::move(summary), "");
  kind.factory = [name, describe = std::move(describe)](const FormatParams& params) {
    return EncodedKind(name, "", describe()).factory(params);
  };
  return kind;
}

std::string GgmlFormula(std::string_view name) {
  const GgmlType* type = std::find_if(std::begin(kGgmlTypes), std::end(kGgmlTypes),
                                      [&](const GgmlType& each) { return each.name == name; });
  return Cat(type->tables(), type->formula);
}

std::vector<FormatKind> GgmlKinds() {
  std::vector<FormatKind> kinds;
  for (const GgmlType& type : kGgmlTypes) {
    const std::string name(type.name);
    kinds.push_back(LazyEncodedKind(name, "ggml's " + absl::AsciiStrToUpper(name), [&type] {
      return Cat(type.layout, ";", GgmlFormula(type.name));
    }));
  }
  return kinds;
}

}  // namespace tfmt
