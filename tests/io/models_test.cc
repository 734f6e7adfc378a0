// What GGUF files and model folders need of the system. tests/models has their contents.

#include <atomic>
#include <fstream>
#include <thread>

#include "io/slabs.h"
#include "io/system/system.h"
#include "support/testing.h"

namespace tfmt {
namespace {

// The number of shards changes from one version to the next.
absl::Status SaveModel(const std::string& path, uint8_t version) {
  const Tensor w = Filled(L(kU8, {100}), version);
  return Convert({{"a", w}, {"b", w}}, path, {}, {.shard_size = version % 2 == 0 ? 100 : 200})
      .status();
}

TEST(OtherThreads, AFolderOpensWholeWhileItIsSavedOver) {
  const Folder folder;
  Must(SaveModel(folder / "model/", 0));
  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (uint8_t version = 1; version < 40; ++version) Must(SaveModel(folder / "model/", version));
    done = true;
  });
  while (!done) {
    const Archive model = Must(Archive::Open(folder / "model"));
    EXPECT_EQ(BytesOf(Must(model.Get("a"))), BytesOf(Must(model.Get("b"))));
  }
  writer.join();
  EXPECT_EQ(folder.List().size(), 1U);
}

TEST(Folders, AFailedSaveLeavesTheOldModelAndNothingElse) {
  const Folder folder;
  Must(SaveModel(folder / "model/", 1));
  std::ofstream(folder / "model/notes.txt") << "mine";
  for (const std::string_view failing : {"write", "rename", "link", "exchange"}) {
    FaultInjector() = [&](std::string_view call) { return call == failing ? EOPNOTSUPP : 0; };
    const absl::Status status = SaveModel(folder / "model/", 2);
    FaultInjector() = nullptr;
    EXPECT_FALSE(status.ok()) << failing;
    EXPECT_EQ(BytesOf(Must(Must(Archive::Open(folder / "model")).Get("a")))[0], 1);
    EXPECT_TRUE(FileId::Of(folder / "model/notes.txt"));
    EXPECT_EQ(folder.List().size(), 1U);
  }
}

TEST(Slabs, CutEncodedTensorsBetweenRowsOfBlocks) {
  const int64_t usual = std::exchange(Slabs::SlabBytes(), 1000);
  for (const Dims& shape : {Dims{40, 256}, Dims{3, 8, 256}}) {
    const Tensor floats = Iota(L(kF32, shape));
    const Tensor packed = Must(To(floats, Must(ParseFormat("q4_0_8x8"))));
    for (const Tensor& source :
         {floats, packed,
          Must(To(packed, Must(ParseFormat("mlx(group_size=32,scale_dtype=f32)"))))}) {
      for (const char* format : {"q4_0", "q4_0_4x8", "q8_0"}) {
        const Layout stored = L(kF32, shape, format);
        Bytes bytes;
        Must(Slabs(source, stored).ForEach([&](const Storage& slab) {
          EXPECT_LT(slab.size_bytes, stored.size_bytes());
          const auto* first = reinterpret_cast<const uint8_t*>(slab.data);
          bytes.insert(bytes.end(), first, first + slab.size_bytes);
          return absl::OkStatus();
        }));
        EXPECT_TRUE(bytes == BytesOf(Must(To(source, stored)))) << format;
      }
    }
  }
  Slabs::SlabBytes() = usual;
}

TEST(TypedMetadata, WhatNoReaderWouldTakeIsRefused) {
  const Folder folder;
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "a.tfmt"));
  const MetadataValue one = {std::vector<int32_t>{1}};
  EXPECT_FALSE(writer.SetTypedMetadata({{{"k", one}, {"k", one}}}).ok());
  EXPECT_FALSE(writer.SetTypedMetadata({{{"k", {std::vector<int32_t>{1, 2}}}}}).ok());
  EXPECT_FALSE(writer.SetTypedMetadata({{{"k", {std::vector<MetadataValue>(1, one), true}}}}).ok());
  EXPECT_FALSE(writer.SetTypedMetadata({{{"k", one}}, 4}).ok());
  Must(writer.SetTypedMetadata({{{"z", one}, {"a", {std::vector<float>{0.1F, 2}, true}}}}));
  Must(writer.Commit());
  const Archive archive = Must(Archive::Open(folder / "a.tfmt"));
  EXPECT_EQ(archive.metadata(), (Metadata{{"a", "[0.1,2]"}, {"z", "1"}}));
  EXPECT_EQ(Must(archive.typed_metadata()).pairs[1].second.TypeName(), "f32[2]");
}

}  // namespace
}  // namespace tfmt
