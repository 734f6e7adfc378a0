// XOR terms, and offset functions.

#include "layout/drawing.h"
#include "support/random.h"
#include "tfmt/digit_format.h"

namespace tfmt {
namespace {

Format Swizzled(const std::string& name, std::vector<DigitRule> digits,
                const std::vector<XorTerm>& terms) {
  Must(RegisterFormatKind(Must(DigitKind(name, "", std::move(digits), terms))));
  return F(name);
}

// Tiles of 8 by 8 with an offset function.
class TilesThroughFunction final : public TensorFormat {
 public:
  TilesThroughFunction(std::string kind, OffsetFunction function)
      : kind_(std::move(kind)), function_(std::move(function)) {}
  std::string kind() const override { return kind_; }
  std::optional<int> rank() const override { return 2; }
  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan shape) const override {
    return IndexMap::Dense(shape, {0, 1}, {{0, 8}, {1, 8}});
  }
  OffsetFunction MakeOffsetFunction(DType /*dtype*/, DimSpan /*shape*/) const override {
    return function_;
  }

 private:
  std::string kind_;
  OffsetFunction function_;
};

Format WithFunction(const std::string& name, const OffsetFunction& function) {
  const auto factory = [=](const FormatParams&) {
    return std::make_unique<TilesThroughFunction>(name, function);
  };
  Must(RegisterFormatKind({name, "", {}, factory}));
  return F(name);
}

int64_t RowIntoColumn(int64_t offset) { return offset ^ (offset >> 3 & 7); }

// Writes and reads a tensor of this layout and views of it, and compares with the reference.
void ExpectReordersAgree(const Layout& layout, Random& random) {
  const Tensor whole = random.Over(layout);
  const Tensor slice = Must(Slice(Must(Slice(whole, 0, 1, {})), 1, 3, {}, random.Pick({1, 2})));
  for (const Tensor& view : {whole, slice, Must(Permute(whole, {1, 0}))}) {
    SCOPED_TRACE(view.layout().ToString());
    EXPECT_EQ(Must(DeserializeLayout(SerializeLayout(view.layout()))), view.layout());
    EXPECT_EQ(BitsOf(Must(To(view, Format()))), BitsOf(view));
    const Tensor source = random.Over(L(layout.dtype(), view.shape()));
    const Tensor expected = Clone(view);
    reference::Reorder(source, expected);
    Must(Reorder(source, view));
    EXPECT_TRUE(SameBuffer(view, expected));
  }
}

TEST(XorTerms, ApplyInOrderToTheSumOfTheDigits) {
  const Format rows = Swizzled("row_into_column", {{0}, {1}}, {{2, 2, 0}});
  const Layout layout = Must(Layout::Create(kU8, {4, 4}, rows));
  EXPECT_EQ(layout.map().ToString(), "(a,4,4) (b,4,1) xor(bits=2,source=2,target=0)");
  EXPECT_EQ(SlotsOf(Iota(layout)), (Numbers{0, 1, 2, 3, 5, 4, 7, 6, 10, 11, 8, 9, 15, 14, 13, 12}));
  EXPECT_EQ(DrawLayout(layout)[2], "     4 | 1,1 1,0 1,3 1,2");
  EXPECT_EQ(DrawLayout(Must(Layout::Create(kU8, {1000, 4}, rows)))[2],
            "     4 |   1,1   1,0   1,3   1,2");
  EXPECT_EQ(DrawLayout(Must(Select(Iota(layout), 0, 1)).layout())[1], "    -5 | _ _ _ _ 1 0 3 2");
  EXPECT_TRUE(Fails(Layout::Create(kU8, {4, 4}, rows, {8, 1}), "cannot take other strides"));

  // These three exchange bits 0 and 1.
  const Format swap = Swizzled("swapped_bits", {{0}}, {{1, 0, 1}, {1, 1, 0}, {1, 0, 1}});
  EXPECT_EQ(SlotsOf(Iota(Must(Layout::Create(kU8, {4}, swap)))), (Numbers{0, 2, 1, 3}));
}

TEST(XorTerms, RoundTheSpanUpToWholeBlocks) {
  const Format format = Swizzled("uneven", {{0}}, {{2, 2, 0}});
  const Tensor tensor = Filled(Must(Layout::Create(kU8, {5}, format)), 9);
  Must(Reorder(Iota(L(kU8, {5}), 1), tensor));
  EXPECT_EQ(SlotsOf(tensor), (Numbers{1, 2, 3, 4, 0, 5, 0, 0}));
}

TEST(XorTerms, MustBeAPermutation) {
  const auto with = [](const std::vector<XorTerm>& terms) {
    return L(kU8, {8}).map().WithXorTerms(terms);
  };
  EXPECT_TRUE(Fails(with({{2, 1, 0}}), "must not overlap"));
  EXPECT_TRUE(Fails(with({{1, 4, 4}}), "must not overlap"));
  for (const XorTerm term : {XorTerm{0, 3, 0}, {1, -1, 0}, {2, 0, 31}, {INT_MAX, INT_MAX, 0}}) {
    EXPECT_TRUE(Fails(with({term}), "bits 0 to 31"));
  }
  EXPECT_TRUE(Fails(with(std::vector<XorTerm>(33, {1, 1, 0})), "limit of 32"));
  EXPECT_EQ(Must(with({})), L(kU8, {8}).map());
}

TEST(Swizzles, ReorderAsTheReferenceDoes) {
  const std::vector<Format> formats = {
      Swizzled("short_period", {{0}, {1}, {0, 8}, {1, 64}}, {{3, 6, 3}}),
      Swizzled("long_period", {{0, {}, 2048}, {1}}, {{3, 11, 3}}),
      Swizzled("upwards", {{1}, {0}}, {{2, 0, 5}, {1, 7, 1}}),
      WithFunction("xor_as_code", RowIntoColumn),
      WithFunction("rotated", [](int64_t at) { return (at & -64) + (at + at / 64) % 64; })};
  for (const Format format : formats) EXPECT_EQ(CheckFormat(format), absl::OkStatus());
  ForEachTrial(20, [&](Random& random) {
    const Dims shape = {random.Pick({5, 16, 33}), random.Pick({7, 64, 130})};
    const DType dtype = random.Pick({kU4, kU8, kU16, kU32, kU64});
    ExpectReordersAgree(Must(Layout::Create(dtype, shape, random.Pick(formats))), random);
  });
}

TEST(OffsetFunction, IsFollowedWhereItLeavesItsPattern) {
  constexpr int64_t kOdd = 40'002;
  const Format format = WithFunction(
      "nearly_xor", [](int64_t at) { return RowIntoColumn(at / 2 == kOdd / 2 ? at ^ 1 : at); });
  Random random(1);
  ExpectReordersAgree(Must(Layout::Create(kU32, {256, 256}, format)), random);
}

TEST(OffsetFunction, HasTheFingerprintOfTheTermsThatReplaceIt) {
  const std::vector<DigitRule> tiles = {{0}, {1}, {0, 8}, {1, 8}};
  const Layout old = Must(Layout::Create(kF32, {9, 20}, WithFunction("kind_one", RowIntoColumn)));
  const auto read_as = [&](const char* kind) {
    std::string bytes = SerializeLayout(old);
    return DeserializeLayout(bytes.replace(bytes.find("kind_one"), 8, kind));
  };
  const Format same = Swizzled("kind_two", tiles, {{3, 3, 0}});
  Swizzled("kind_six", tiles, {{2, 3, 0}});
  EXPECT_EQ(Must(read_as("kind_one")), old);
  EXPECT_EQ(Must(read_as("kind_two")), Must(Layout::Create(kF32, {9, 20}, same)));
  EXPECT_TRUE(Fails(read_as("kind_six"), "no longer places elements"));
  EXPECT_TRUE(Fails(Tensor::Empty(Must(read_as("kind_ten"))), "needs the plug-in"));
}

}  // namespace
}  // namespace tfmt
