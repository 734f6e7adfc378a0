#include <filesystem>

#include "support/random.h"

namespace tfmt {
namespace {

Archive Reopened(const Folder& folder, const NamedTensors& tensors, const Metadata& metadata = {}) {
  Must(Save(folder / "a.tfmt", tensors, metadata));
  return Must(Archive::Open(folder / "a.tfmt"));
}

TEST(SerializeLayout, GivesBackAnEqualLayout) {
  Random random(11);
  for (int trial = 0; trial < 3000; ++trial) {
    const Layout layout = random.AnyTensor(random.AnyDType(), random.Shape(100)).layout();
    ASSERT_EQ(Must(DeserializeLayout(SerializeLayout(layout))), layout);
  }
  EXPECT_FALSE(DeserializeLayout("not a layout").ok());
}

TEST(Archive, KeepsTheLayoutAndBytesOfEveryKind) {
  Random random(12);
  NamedTensors tensors;
  for (int i = 0; i < 600; ++i) {
    const Tensor dirty = random.Over(random.Contiguous(random.AnyDType(), random.Shape(300)));
    tensors.emplace_back(Cat(i), dirty);
  }
  const Folder folder;
  const Archive archive = Reopened(folder, tensors, {{"epoch", "3"}});
  EXPECT_EQ(archive.metadata(), (Metadata{{"epoch", "3"}}));
  ASSERT_EQ(archive.names().size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const Tensor loaded = Must(archive.Get(name));
    ASSERT_EQ(loaded.layout(), tensor.layout());
    const Tensor clean = Filled(tensor.layout(), 0);
    reference::Reorder(tensor, clean);
    ASSERT_EQ(BytesOf(loaded), BytesOf(clean)) << tensor.layout().ToString();
    ASSERT_EQ(reinterpret_cast<uintptr_t>(loaded.data()) % 64, 0U);
  }
}

TEST(Archive, KeepsTheValuesOfAnyView) {
  Random random(13);
  NamedTensors tensors;
  for (int i = 0; i < 600; ++i) {
    const Dims shape = random.Shape(300);
    const Tensor tensor = random.AnyTensor(random.AnyDType(), random.BroadcastableTo(shape));
    tensors.emplace_back(Cat(i), Must(Broadcast(tensor, shape)));
  }
  const Folder folder;
  const Archive archive = Reopened(folder, tensors);
  for (const auto& [name, tensor] : tensors) {
    const Tensor loaded = Must(archive.Get(name));
    ASSERT_EQ(loaded.shape(), tensor.shape());
    ASSERT_EQ(BitsOf(loaded), BitsOf(tensor)) << tensor.layout().ToString();
  }
  const std::string bytes = ReadFile(folder / "a.tfmt");
  Reopened(folder, tensors);
  EXPECT_TRUE(ReadFile(folder / "a.tfmt") == bytes);
}

TEST(Archive, KeepsPermutationsPitchesAndAttributes) {
  const Tensor permuted = Must(Permute(Iota(L(kF32, {2, 3, 4})), {2, 0, 1}));
  const Tensor wide =
      Iota(Must(Layout::Create(kU8, {3, 8}, F("image2d(axis=1,pitch_bytes=16)"), {64, 1})));
  const Tensor q = Must(Quantize(Must(Iota(L(kF32, {3, 20})).WithAxisNames("OI")), F("aB8b"), kU4,
                                 {.axis = 1, .group_size = 8, .scale = ScaleRule::kAsymmetric}));
  const Tensor part = Must(Slice(q, 1, 19, 4, -1)).WithComputeDType(kF16);
  const Folder folder;
  const Archive archive = Reopened(folder, {{"permuted", permuted}, {"wide", wide}, {"q", part}});
  EXPECT_EQ(Must(archive.Get("permuted")).layout(), permuted.layout());
  EXPECT_EQ(Must(archive.Get("wide")).layout(), wide.layout());
  const Tensor loaded = Must(archive.Get("q"));
  EXPECT_EQ(loaded.axis_names(), "OI");
  EXPECT_EQ(loaded.compute_dtype(), kF16);
  EXPECT_EQ(ValuesOf(Must(To(loaded, {}, kF32))), ValuesOf(Must(To(part, {}, kF32))));
  const LoadedTensor retargeted = Must(archive.Get("wide", F("image2d(axis=1,pitch_bytes=128)")));
  EXPECT_EQ(Must(GetImageGeometry(retargeted.tensor.layout())).row_pitch, 128);
}

TEST(Archive, KeepsScalarsAndEmptyTensorsAloneInAFile) {
  const Folder folder;
  for (const Dims& shape : {Dims{}, Dims{0}, Dims{2, 0, 3}}) {
    for (const char* file : {"a.tfmt", "a.safetensors"}) {
      Must(Save(folder / file, {{"x", Iota(L(kF32, shape), 5)}}));
      const Archive archive = Must(Archive::Open(folder / file));
      EXPECT_EQ(Must(archive.Get("x")).layout(), L(kF32, shape));
      EXPECT_EQ(Must(archive.Describe("x")).size_bytes, shape.empty() ? 4 : 0);
    }
  }
  EXPECT_TRUE(Reopened(folder, {}).names().empty());
}

TEST(Archive, CopiesOnlyWhenTheWantedAddressesDiffer) {
  const Folder folder;
  const Tensor weights = Iota(L(kF32, {20, 9, 3, 3}, "OIhw8i8o"));
  const Archive archive = Reopened(folder, {{"weight", weights}});
  const LoadedTensor same = Must(archive.Get("weight", F("OIhw8i8o"), {}, Copying::kNever));
  EXPECT_FALSE(same.copied);
  EXPECT_FALSE(same.tensor.storage().writable);
  const LoadedTensor other = Must(archive.Get("weight", F("hwio"), kF64));
  EXPECT_TRUE(other.copied);
  EXPECT_EQ(ValuesOf(other.tensor), ValuesOf(weights));
  EXPECT_TRUE(Fails(archive.Get("weight", F("hwio"), {}, Copying::kNever), "needs a copy"));
  EXPECT_TRUE(Fails(archive.Get("weigth"), "did you mean 'weight'"));
  EXPECT_TRUE(Fails(archive.Get("weight", F("ab")), "has rank 2"));
}

TEST(Archive, StoresTiedTensorsOnce) {
  const Folder folder;
  const Tensor tied = Iota(L(kF32, {4, 6}));
  const Tensor slice = Must(Slice(tied, 0, 0, 2));
  const Archive archive = Reopened(folder, {{"a", tied}, {"b", tied}, {"slice", slice}});
  EXPECT_EQ(Must(archive.Get("a")).data(), Must(archive.Get("b")).data());
  EXPECT_EQ(ValuesOf(Must(archive.Get("slice"))), ValuesOf(slice));
}

TEST(Archive, DoesNotTieABufferThatWasFilledAgain) {
  const Folder folder;
  const Tensor buffer = Iota(L(kF32, {4}));
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "a.tfmt"));
  Must(writer.Add("first", buffer));
  Must(Fill(buffer, 9));
  Must(writer.Add("second", buffer));
  EXPECT_TRUE(Fails(writer.Add("second", buffer), "is taken"));
  EXPECT_TRUE(Fails(writer.Add("\xff", buffer), "not UTF-8"));
  Must(writer.Commit());
  EXPECT_EQ(ValuesOf(Must(Must(Archive::Open(folder / "a.tfmt")).Get("second"))), Numbers(4, 9));
}

TEST(Archive, CanBeSavedOverWhileItIsMapped) {
  const Folder folder;
  const Tensor original = Iota(L(kF32, {5000}));
  const Tensor kept = Must(Reopened(folder, {{"x", original}}).Get("x"));
  const Archive next = Reopened(folder, {{"new", Iota(L(kU8, {7}))}, {"x", kept}});
  EXPECT_EQ(ValuesOf(Must(next.Get("x"))), ValuesOf(original));
  std::filesystem::remove(folder / "a.tfmt");
  EXPECT_EQ(ValuesOf(kept), ValuesOf(original));
}

TEST(Archive, LeavesTheOldFileUntilCommit) {
  const Folder folder;
  WriteFile(folder / "a.tfmt", "old");
  Must(Must(ArchiveWriter::Create(folder / "a.tfmt")).Add("x", Iota(L(kF32, {4}))));
  EXPECT_EQ(ReadFile(folder / "a.tfmt"), "old");
  EXPECT_EQ(folder.List(), std::vector<std::string>{"a.tfmt"});
  EXPECT_TRUE(Fails(Save(folder / "none/a.tfmt", {}), "No such file"));
}

TEST(Archive, VerifiesChecksumsWhenTheCallerSays) {
  const Folder folder;
  const Tensor tensor = Iota(L(kF32, {100}));
  const int64_t offset = Must(Reopened(folder, {{"x", tensor}}).Describe("x")).offset;
  std::string bytes = ReadFile(folder / "a.tfmt");
  bytes[offset + 10] ^= 1;
  WriteFile(folder / "a.tfmt", bytes);
  const auto open = [&](Checksums when) { return Archive::Open(folder / "a.tfmt", {when}); };
  EXPECT_TRUE(Fails(open(Checksums::kAtOpen), "tensor 'x': it is damaged"));
  EXPECT_TRUE(Fails(Must(open(Checksums::kOnFirstAccess)).Get("x"), "checksum"));
  EXPECT_TRUE(Must(open(Checksums::kNever)).Get("x").ok());
  EXPECT_TRUE(Fails(Must(open(Checksums::kNever)).Verify("x"), "checksum"));
}

}  // namespace
}  // namespace tfmt
