#include "base/text.h"
#include "encoding/encoding.h"
#include "support/testing.h"

namespace tfmt {
namespace {

constexpr char kQ4[] = "tile 1x32 18; field d f16 @0; field q u4 @16 k(2:4 16:8);";

TEST(Descriptions, MistakesAreNamed) {
  const std::pair<std::string, std::string> cases[] = {
      {"tile 1x32 17; field d f16 @0; field q u4 @16 k(32:4); code q",
       "17 bytes has only bits 0 to 135"},
      {"tile 1x32 18; field d f16 @0; field q u4 @12 k(32:4); code q",
       "field q: it overlaps field d at bit 12"},
      {"tile 1x32 18; field q u4 @0 k(32:3); code q", "overlaps itself"},
      {"tile 1x32 18; field q u4 @0 k(2:0 16:4); code q", "overlaps itself"},
      {"tile 1x32 18; field q u4 @0 k(32:-4); code q", "reaches bit -4"},
      {"tile 1x32 18; field q u4 @0 k(16:4); code q", "cover 16 columns, but its tile has 32"},
      {"tile 1x32 18; field q u5 4@0 k(32:4) 1@128; code q", "one part is shared by 1x1"},
      {"tile 1x32 18; field q u5 4@0 k(32:4); code q", "its type has 5 bits, and its parts have 4"},
      {"tile 1x32 18; field q u4 @0 k(32:4; code q", "expected ')'"},
      {"tile 1x32 1; field d u8 @0; code d", "half a bit"},
      {"tile 1x2 1; field q u4 @0 k(2:4) xor 0x8; code q", "must be in decimal"},
      {"code 1", "has no tile"},
      {"tile 1x2 99999; field d u8 @0; code d", "from 1 to 16384 bytes"},
      {"tile 1021x1 1024; tile 1021x2048 1; code 1", "common multiple"},
      {"plane a u32; tile 1x4 6; code 1", "divides its tile of 6 bytes"},
      {"field q u4 @0", "needs a tile above it"},
      {Cat(kQ4, "scale d"), "needs a code"},
      {Cat(kQ4, "code x"), "no field above is called 'x'"},
      {Cat(kQ4, "code q; sacle d"), "did you mean 'scale'?"},
      {Cat(kQ4, "code q; code q"), "given twice"},
      {Cat(kQ4, "code q q"), "expected the end of the statement before 'q'"},
      {Cat(kQ4, "table T 1 2; code T[q]"), "needs a table of 16 values, but T has 2"},
      {Cat(kQ4, "table T 1 1e99; code q"), "finite"},
      {Cat(kQ4, "code q; scale d; groups q"), "'groups' needs"},
      {Cat(kQ4, "code q; fit absmax"), "did you mean 'abs_max'?"},
      {Cat(kQ4, "code ", std::string(100, '('), "q"), "nested too deeply"},
      {Cat(kQ4, "field d u1 @0; code q"), "two fields are called 'd'"},
  };
  for (const auto& [text, message] : cases)
    EXPECT_TRUE(Fails(ParseEncoding(text), message)) << text;
}

TEST(Descriptions, SpacingCommentsAndLineEndsDoNotMatter) {
  const std::string plain =
      PrintEncoding(Must(ParseEncoding(Cat(kQ4, "code q; scale -(d*2+1)*.5"))));
  EXPECT_EQ(plain,
            PrintEncoding(Must(ParseEncoding("\xEF\xBB\xBFtile 1 x 32 18 # one; block\r\n\tfield d "
                                             "float16 16@0\rfield q u4 @ 16 k( 2:4  16:8 )\n\n"
                                             "code q;;scale - (d * 2 + 1) * 5e-1"))));
  EXPECT_NE(plain.find("scale -(d * 2 + 1) * 0.5\n"), std::string::npos) << plain;
}

TEST(Descriptions, BuiltInNamesTakeAnyCaseAndLeaveDefaultsOut) {
  EXPECT_EQ(F("Q4_K"), F("q4_k"));
  EXPECT_EQ(F("gptq(version=1,symmetric=1,scale_dtype=float16)").name(),
            "gptq(bits=4,group_size=128)");
  EXPECT_TRUE(Fails(ParseFormat("gptq(bits=5)"), "bits to be one of 2, 3, 4, 8"));
  EXPECT_TRUE(Fails(ParseFormat("awq(groupsize=32)"), "did you mean 'group_size'?"));
  EXPECT_TRUE(Fails(ParseFormat("q4_0(bits=4)"), "takes no parameters"));
}

}  // namespace
}  // namespace tfmt
