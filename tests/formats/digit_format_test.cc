#include "tfmt/digit_format.h"

#include "support/testing.h"

namespace tfmt {
namespace {

Format Defined(const std::string& name, std::vector<DigitRule> digits) {
  Must(RegisterFormatKind(Must(DigitKind(name, "", std::move(digits)))));
  return F(name);
}

TEST(DigitKind, GivesTheMapOfTheTagWithTheSameDigits) {
  const Format format = Defined("like_a_tag", {{0}, {1}, {2}, {3}, {1, 16}});
  EXPECT_EQ(format->rank(), 4);
  EXPECT_EQ(Must(Layout::Create(kF32, {2, 17, 5, 3}, format)).map(),
            L(kF32, {2, 17, 5, 3}, "nChw16c").map());
}

TEST(DigitKind, CountsNegativeAxesFromTheEndAndAlignsStrides) {
  const Format format =
      Defined("panels", {{.axis = -2, .alignment = 64}, {.axis = -1}, {.axis = -2, .size = 8}});
  EXPECT_EQ(Must(Layout::Create(kF32, {3, 10, 5}, format)).map().ToString(),
            "(a,3,128) (b,2,64) (c,5,8) (b,8,1)");
  EXPECT_EQ(CheckFormat(format), absl::OkStatus());
  EXPECT_TRUE(Fails(Layout::Create(kF32, {5}, format), "needs rank 2 or more"));
  EXPECT_TRUE(Layout::Create(kF32, {10, 5}, format, {128, 8}).ok());
  EXPECT_TRUE(Fails(Layout::Create(kF32, {10, 5}, format, {40, 8}), "multiple of 64"));
  EXPECT_TRUE(Fails(ParseFormat("panels(rows=4)"), "no parameter"));
}

TEST(DigitKind, TakesABlockOutsideAWholeAxisAndSeveralAlignments) {
  const Format format = Defined("inside_out", {{0, {}, 4}, {0, 2, 3}, {1}});
  const Layout layout = Must(Layout::Create(kF32, {3, 2}, format));
  EXPECT_EQ(layout.map().ToString(), "(a,2,8) (a,2,3) (b,2,1)");
  EXPECT_EQ(Must(Layout::Create(kF32, {3, 2}, format, layout.strides())), layout);
  EXPECT_EQ(CheckFormat(format), absl::OkStatus());
}

TEST(DigitKind, NamesTheMistakeInADefinition) {
  const auto define = [](std::vector<DigitRule> digits) {
    return DigitKind("wrong", "", std::move(digits)).status();
  };
  EXPECT_TRUE(Fails(define({}), "0 digits"));
  EXPECT_TRUE(Fails(define({{0, 4}}), "give it none"));
  EXPECT_TRUE(Fails(define({{0}, {0}}), "two digits without a size"));
  EXPECT_TRUE(Fails(define({{0}, {0, 0}}), "not from 1"));
  EXPECT_TRUE(Fails(define({{0, {}, -1}}), "not from 1"));
  EXPECT_TRUE(Fails(define({{0}, {2}}), "must be 0 to 1, or -2 to -1"));
  EXPECT_TRUE(Fails(define({{0}, {-1}, {1}}), "must be 0 to 2"));
  const Format huge = Defined("huge", {{0}, {0, int64_t{1} << 40}, {0, int64_t{1} << 40}});
  EXPECT_TRUE(Fails(Layout::Create(kF32, {1}, huge), "2^54"));
}

}  // namespace
}  // namespace tfmt
