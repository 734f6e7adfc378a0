// Rules, warnings, progress and comparing, through the C++ API.

#include <fnmatch.h>

#include <cmath>
#include <set>

#include "convert/converted_archive.h"
#include "convert/glob.h"
#include "support/random.h"

namespace tfmt {
namespace {

TEST(Globs, TheIndexFindsWhatTryingEveryNameFinds) {
  Random random(50);
  const auto text = [&](std::vector<std::string> parts) {
    std::string result;
    for (int64_t i = random.Between(1, 5); i > 0; --i)
      result += parts[random.Between(0, std::ssize(parts) - 1)];
    return result;
  };
  std::set<std::string> distinct;
  for (int i = 0; i < 300; ++i) distinct.insert(text({"a", "b", ".", "]"}));
  const std::vector<std::string> names(distinct.rbegin(), distinct.rend());
  const NameIndex index(names);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::string glob =
        text({"a", "b", ".", "*", "*", "?", "[ab]", "[!a]", "[]*]", "\\a", "]"});
    std::vector<size_t> expected;
    for (size_t i = 0; i < names.size(); ++i) {
      if (fnmatch(glob.c_str(), names[i].c_str(), 0) == 0) expected.push_back(i);
    }
    std::vector<size_t> found = index.Match(glob);
    std::sort(found.begin(), found.end());
    ASSERT_EQ(found, expected) << glob;
  }
}

TEST(Globs, StarsCaptureAndANameInFullIsNoPattern) {
  using Texts = std::vector<std::string>;
  EXPECT_EQ(GlobCaptures("h.*.*", "h.10.mlp.weight"), (Texts{"10", "mlp.weight"}));
  EXPECT_EQ(GlobCaptures("?[*]*z*", "é*üzz"), (Texts{"ü", "z"}));
  const Texts names = {"w0", "w[0]"};
  EXPECT_EQ(NameIndex(names).Match("w[0]"), std::vector<size_t>{1});
}

TEST(CastWarnings, CountWhatTheReferenceLoses) {
  const Numbers values = {0,   -0.0,  0.4,   1,    -3,   7,       100,     -200,   460,
                          470, 65519, 65520, -1e9, 1e20, -3.4e38, -0x1p31, 0x1p31, -0x1p63};
  for (const DType source : {kF32, kF64}) {
    const Tensor tensor = Make(L(source, {std::ssize(values)}, "A4a"), values);
    for (const auto& [dtype, count] : {std::pair(kF16, 7),
                                       {kBF16, 1},
                                       {kF8E4M3, 9},
                                       {kS8, 11},
                                       {kU4, 13},
                                       {kS32, 4},
                                       {kS64, 2}}) {
      const Warnings warnings = Must(CastWarnings(tensor, dtype));
      ASSERT_EQ(warnings.size(), IsFloat(dtype) ? 1U : 2U) << DTypeName(dtype);
      EXPECT_TRUE(warnings.back().starts_with(Cat("the tensor has ", count, " value")))
          << warnings.back();
    }
  }
  EXPECT_TRUE(Must(CastWarnings(Make(L(kF32, {3}), {NAN, INFINITY, 1.1}), kF16)).empty());
  EXPECT_TRUE(Must(CastWarnings(Make(L(kF32, {3}), {-128, 0, 127}), kS8)).empty());
  EXPECT_EQ(Must(CastWarnings(Make(L(kF32, {2}), {NAN, 1}), kS8)).size(), 1U);
  EXPECT_EQ(Must(CastWarnings(Make(L(kS64, {2}), {-1, 1}), kU64)).size(), 1U);
}

TEST(Convert, ProgressRunsFromStartToEndAndAnyCallCanCancel) {
  const Folder folder;
  const NamedTensors tensors = {{"a", Iota(L(kF32, {300, 300}))}, {"b", Iota(L(kF32, {9}))}};
  for (const std::string& path : {folder / "o.tfmt", folder / "o.safetensors", folder / "o.npz"}) {
    for (const bool at_end : {false, true}) {
      WriteFile(path, "old");
      const auto cancel = [&](const Progress& progress) {
        EXPECT_EQ(progress.total_bytes, 360'036);
        return progress.done_bytes == (at_end ? progress.total_bytes : 0)
                   ? absl::CancelledError("enough")
                   : absl::OkStatus();
      };
      EXPECT_TRUE(Fails(Convert(tensors, path, {}, {.progress = cancel}), "enough"));
      EXPECT_EQ(ReadFile(path), "old");
    }
  }
  EXPECT_EQ(folder.List().size(), 3U);
}

TEST(Convert, ALossySaveOverTheShardsThatItsTensorsAreMappedFromIsRefused) {
  const Folder folder;
  const std::string path = folder / "m.tfmt";
  Must(Convert({{"w", Iota(L(kF32, {200, 200}), 0.5)}}, path, {}, {.shard_size = 1 << 16}));
  const NamedTensors mapped = {{"w", Must(Must(Archive::Open(path)).Get("w"))}};
  const Rules half = {.dtypes = {Rule::Parse("f16")}};
  EXPECT_TRUE(Fails(Convert(mapped, path, half), "--allow overwrite"));
  EXPECT_EQ(Must(Must(Archive::Open(path)).Get("w")).dtype(), kF32);
  Must(Convert(mapped, path, half, {.allow = {Loss::kOverwrite}}));
  EXPECT_EQ(Must(Must(Archive::Open(path)).Get("w")).dtype(), kF16);
}

TEST(Losses, EachWayInAndOutOfAFileRefusesACastThatDestroysValues) {
  const Folder folder;
  const Tensor weights = Make(L(kF32, {2}), {0.25, 70000});
  Must(Save(folder / "m.tfmt", {{"w", weights}}));
  for (const DType dtype : {kS8, kF16}) {
    for (const AllowedLosses& allow : {AllowedLosses(), AllowedLosses{Loss::kValues}}) {
      const Archive archive = Must(Archive::Open(folder / "m.tfmt", {.allow = allow}));
      ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "o.tfmt", {}, {}, allow));
      for (const absl::Status& status :
           {archive.Get("w", Format(), dtype).status(), archive.Get("w", L(dtype, {2})).status(),
            archive.ReadInto("w", Must(Tensor::Zeros(L(dtype, {2})))),
            writer.Add("w", weights, {{L(dtype, {2})}})}) {
        EXPECT_TRUE(allow.empty() ? static_cast<bool>(Fails(status, "--allow values"))
                                  : status.ok())
            << status;
      }
    }
  }
  const NamedTensors named = {{"w", Must(weights.WithAxisNames("C"))}};
  EXPECT_TRUE(Fails(Save(folder / "o.npz", named), "--allow attributes"));
  Must(Save(folder / "o.npz", named, {}, {Loss::kAttributes}));
}

TEST(Pack, TakesAnyChooser) {
  struct Transposer : LayoutChooser {
    absl::StatusOr<std::string> Start(const Archive& /*input*/) override { return "mine"; }
    absl::StatusOr<Packing> Choose(const Archive& input, const std::string& name) override {
      const Layout layout = Must(input.Describe(name)).layout;
      if (layout.rank() != 2) return Packing{};
      return Packing{.layout = L(layout.dtype(), layout.shape(), "ba"), .note = "transposed"};
    }
  } chooser;
  const Folder folder;
  Must(Save(folder / "m.npz", {{"w", Iota(L(kF32, {2, 3}))}, {"b", Iota(L(kF32, {3}))}}));
  const auto targets =
      Must(Pack(Must(Archive::Open(folder / "m.npz")), folder / "p.tfmt", {&chooser}));
  EXPECT_EQ(targets[0].platform, "mine");
  EXPECT_EQ(targets[0].notes, Warnings{"1 tensor transposed"});
  EXPECT_EQ(SlotsOf(Must(Must(Archive::Open(folder / "p.tfmt")).Get("w"))),
            (Numbers{0, 3, 1, 4, 2, 5}));
}

DiffReport DiffOf(const Tensor& a, const Tensor& b) {
  const Folder folder;
  Must(Save(folder / "a", {{"w", a}}));
  Must(Save(folder / "b", {{"w", b}}));
  return Must(Diff(Must(Archive::Open(folder / "a")), Must(Archive::Open(folder / "b"))));
}

TEST(Diff, AgreesWithAPlainLoop) {
  Random random(51);
  for (int trial = 0; trial < 200; ++trial) {
    const Dims shape = random.Shape(200);
    const Tensor a = random.AnyTensor(random.AnyDType(), shape);
    const Tensor b = random.AnyTensor(random.OneIn(2) ? a.dtype() : random.AnyDType(), shape);
    const std::vector<Real> x = RealsOf(a);
    const std::vector<Real> y = RealsOf(b);
    Real largest = 0;
    Real errors = 0;
    Real values = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      if (std::isfinite(x[i])) values += x[i] * x[i];
      if (x[i] == y[i] || (std::isnan(x[i]) && std::isnan(y[i]))) continue;
      const Real error = std::isfinite(x[i] - y[i]) ? std::abs(x[i] - y[i]) : INFINITY;
      largest = std::max(largest, error);
      errors += error * error;
    }
    const DiffReport report = DiffOf(a, b);
    ASSERT_EQ(report.differences.empty(), largest == 0 && a.dtype() == b.dtype());
    if (largest == 0) continue;
    const ValueDifference& found = *report.differences[0].values;
    ASSERT_EQ(found.max_error, static_cast<double>(largest));
    const auto rms = static_cast<double>(std::sqrt(errors / values));
    ASSERT_TRUE(found.relative_rms == rms || std::abs(found.relative_rms / rms - 1) < 1e-4)
        << found.relative_rms << " " << rms;
  }
}

TEST(Diff, FindsOneChangedElementInALargeTensor) {
  for (const Dims& shape : {Dims{3, 300'001}, Dims{2, 700, 333}}) {
    const Tensor a = Must(Tensor::Zeros(L(kF32, shape)));
    Must(Fill(a, 2));
    const Tensor b = Must(To(a, F(shape.size() == 2 ? "ba" : "aBc8b"), kBF16));
    const Dims index = Must(a.layout().IndexOfFlat(450'007));
    Must(SetElement(b, index, 5));
    const ValueDifference found = *DiffOf(a, b).differences.at(0).values;
    EXPECT_EQ(found.index, index);
    EXPECT_NEAR(found.relative_rms, 1.5 / std::sqrt(a.layout().element_count()), 1e-8);
  }
}

TEST(Diff, SeesASecondVariant) {
  const Folder folder;
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "a"));
  Must(writer.Add("w", Iota(L(kU8, {4, 4})), {{L(kU8, {4, 4}), L(kU8, {4, 4}, "ba")}}));
  Must(writer.Commit());
  std::string bytes = ReadFile(folder / "a");
  const Archive whole = Must(Archive::Open(folder / "a"));
  bytes[Must(whole.Describe("w")).other_variants[0].offset + 1] = 99;
  WriteFile(folder / "b", bytes);
  const Archive changed = Must(Archive::Open(folder / "b", {Checksums::kNever}));
  Must(Save(folder / "plain", {{"w", Iota(L(kU8, {4, 4}))}}));
  const Archive plain = Must(Archive::Open(folder / "plain"));
  EXPECT_TRUE(Must(Diff(plain, whole)).differences.empty());
  for (const auto& [a, b] : {std::pair(whole, changed), {plain, changed}, {changed, plain}}) {
    EXPECT_EQ(Must(Diff(a, b)).differences.at(0).values->index, (Dims{1, 0}));
  }
  EXPECT_TRUE(Fails(Diff(whole, Must(Archive::Open(folder / "b"))), "damaged"));
}

}  // namespace
}  // namespace tfmt
