#include "support/random.h"

namespace tfmt {
namespace {

TEST(CheckFormat, PassesEveryRegisteredExample) {
  const Random loads_the_plugins(0);
  for (const FormatKind& kind : FormatKinds()) {
    for (const std::string& example : kind.examples) {
      EXPECT_EQ(CheckFormat(F(example)), absl::OkStatus()) << example;
    }
  }
}

TEST(MakeFormat, TurnsAFactorysExceptionIntoAnError) {
  const auto factory = [](const FormatParams&) -> absl::StatusOr<std::unique_ptr<TensorFormat>> {
    throw std::out_of_range("no tile");
  };
  Must(RegisterFormatKind({"throwing", "", {}, factory}));
  EXPECT_TRUE(Fails(ParseFormat("throwing"), "no tile"));
}

class Faulty final : public TensorFormat {
 public:
  explicit Faulty(std::string fault) : fault_(std::move(fault)) {}
  std::string kind() const override { return "faulty"; }
  FormatParams params() const override { return {{"fault", fault_}}; }
  std::string Spelling() const override {
    return fault_ == "name" ? "other" : TensorFormat::Spelling();
  }
  std::optional<int> rank() const override { return 2; }

  absl::StatusOr<IndexMap> Lower(DType /*dtype*/, DimSpan shape) const override {
    absl::StatusOr<IndexMap> map = IndexMap::Dense(shape, {1, 0});
    if (fault_ == "overlap") map->digits[0].stride = 1;
    return fault_ == "refuses" ? absl::InvalidArgumentError("no") : map;
  }

  OffsetFunction MakeOffsetFunction(DType /*dtype*/, DimSpan /*shape*/) const override {
    if (fault_ != "outside") return nullptr;
    return [](int64_t offset) { return offset + 1; };
  }

  Layout Collapse(const Layout& layout) const override {
    return fault_ == "collapse" ? L(layout.dtype(), {layout.element_count()}) : layout;
  }

 private:
  std::string fault_;
};

TEST(CheckFormat, FindsEachKindOfMistake) {
  Must(RegisterFormatKind({"faulty", "", {}, [](const FormatParams& params) {
                             return std::make_unique<Faulty>(params.at("fault"));
                           }}));
  const auto check = [](const char* fault) {
    return CheckFormat(F(Cat("faulty(fault=", fault, ")")));
  };
  EXPECT_EQ(check("none"), absl::OkStatus());
  EXPECT_TRUE(Fails(check("overlap"), "share offset"));
  EXPECT_TRUE(Fails(check("outside"), "leave the span"));
  EXPECT_TRUE(Fails(check("collapse"), "collapse changes"));
  EXPECT_TRUE(Fails(check("name"), "does not give the format back"));
  EXPECT_TRUE(Fails(check("refuses"), "refused every shape"));
}

TEST(StoredFormat, ComputesAndSavesWithoutItsPlugIn) {
  std::string bytes = SerializeLayout(L(kF32, {3, 5}, "image2d(axis=1,pitch_bytes=64)"));
  bytes.replace(bytes.find("image2d"), 7, "unknown");
  const Layout layout = Must(DeserializeLayout(bytes));
  EXPECT_EQ(layout.format().name(), "unknown(axis=1,pitch_bytes=64)");
  EXPECT_EQ(layout.size_bytes(), 3 * 64);
  EXPECT_EQ(SerializeLayout(layout), bytes);
  const Tensor sum = Must(Evaluate(Iota(layout) + 1));
  EXPECT_EQ(sum.layout(), layout);
  EXPECT_TRUE(SameBuffer(sum, Iota(layout, 1)));
  EXPECT_EQ(ValuesOf(Must(Slice(Must(Select(sum, 0, 1)), 0, 1, 3))), (Numbers{7, 8}));
  EXPECT_TRUE(Fails(To(Iota(L(kF32, {2, 2})), layout.format()), "needs its plug-in"));
}

TEST(StoredFormat, FilesCannotFillTheTableOfFormats) {
  const Layout layout = L(kF32, {3, 5}, "image2d(axis=1,pitch_bytes=64)");
  const auto flood = [&] {
    std::string bytes = SerializeLayout(layout);
    const size_t kind = bytes.find("image2d");
    for (int i = 0; i < 100'000; ++i) {
      const Layout read = Must(DeserializeLayout(bytes.replace(kind, 7, Cat("k", 100'000 + i))));
      if (read.format() != Format::Mapped()) continue;
      const bool known_kinds_load = Must(DeserializeLayout(SerializeLayout(layout))) == layout;
      _exit(read.map() == layout.map() && known_kinds_load ? 0 : 1);
    }
    _exit(2);
  };
  // The table lives as long as its process, so another process fills it.
  EXPECT_EXIT(flood(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tfmt
