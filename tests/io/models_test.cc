// What GGUF files and model folders need of the system. tests/models has their contents.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "io/archive/internals.h"
#include "io/foreign/folder/writer.h"
#include "io/slabs.h"
#include "io/system/atomic_folder.h"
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

// Runs `save` in a child, which gets the signal at the system call number `call`. Returns whether
// the signal ended it.
bool EndsBySignal(int number, int call, const std::function<absl::Status()>& save) {
  const pid_t child = fork();
  if (child == 0) {
    FaultInjector() = [&](std::string_view name) {
      if (call-- == 0) raise(number);
      return name == "exchange" ? EXDEV : 0;  // The files are then moved in one by one.
    };
    _exit(save().ok() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == number)) << status;
  return WIFSIGNALED(status);
}

int VersionOfModel(const std::string& path) {
  const Archive model = Must(Archive::Open(path));
  EXPECT_EQ(BytesOf(Must(model.Get("a"))), BytesOf(Must(model.Get("b"))));
  return BytesOf(Must(model.Get("a")))[0];
}

TEST(Folders, SigtermAtAnyCallLeavesOneModelAndNoTemporary) {
  int call = 0;
  for (bool ended = true; ended; ++call) {
    const Folder folder;
    Must(SaveModel(folder / "model/", 1));
    ended = EndsBySignal(SIGTERM, call, [&] { return SaveModel(folder / "model/", 2); });
    const int version = VersionOfModel(folder / "model");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "model"), {}),
              version + 1);
    EXPECT_EQ(folder.List().size(), 1U);
  }
  EXPECT_GE(call, 15);
  EXPECT_EQ(std::signal(SIGTERM, SIG_DFL), SIG_DFL);
}

TEST(Folders, AMoveOfFilesThatWasKilledIsSettledByTheNextSave) {
  bool ended = true;
  for (int call = 0; ended; ++call) {
    const Folder folder;
    Must(SaveModel(folder / "model/", 0));
    ended = EndsBySignal(SIGKILL, call, [&] { return SaveModel(folder / "model/", 2); });
    if (Archive::Open(folder / "model").ok()) VersionOfModel(folder / "model");
    Must(AtomicFolder::RemoveLeftovers(folder / "model/"));
    EXPECT_EQ(VersionOfModel(folder / "model") % 2, 0);
    EXPECT_EQ(folder.List().size(), 1U);
  }
}

TEST(Folders, AMoveOfFilesThatFailsIsUndone) {
  for (int failing = 0;; ++failing) {
    const Folder folder;
    Must(SaveModel(folder / "model/", 0));
    int calls = 0;
    FaultInjector() = [&](std::string_view call) {
      return call == "exchange" ? EXDEV : call == "rename" && calls++ == failing ? EIO : 0;
    };
    const absl::Status status = SaveModel(folder / "model/", 2);
    FaultInjector() = nullptr;
    EXPECT_EQ(VersionOfModel(folder / "model"), status.ok() ? 2 : 0);
    EXPECT_EQ(folder.List().size(), 1U);
    if (failing >= calls) break;
  }
}

TEST(Folders, ACheckWritesNothingAndCountsEveryByte) {
  const Folder folder;
  Must(SaveModel(folder / "a/", 1));
  WriteFile(folder / "a/config.json", R"({"model_type": "x"})");
  WriteFile(folder / "a/README.md", "text");
  const Tensor w = Filled(L(kU8, {100}), 1);
  const std::vector<Export> tensors = {{"w", w.layout(), [&] { return Tensor(w); }}};
  const ExportTarget target = {
      .path = folder / "b/",
      .type = FileType::kFolder,
      .source_folder = ArchiveInternals::CatalogOf(Must(Archive::Open(folder / "a"))).folder};
  int64_t bytes = Must(CheckFolderSave(target, tensors));
  EXPECT_EQ(folder.List().size(), 1U);
  Must(SaveExports(target, tensors));
  for (const auto& file : std::filesystem::directory_iterator(folder / "b"))
    bytes -= static_cast<int64_t>(file.file_size());
  EXPECT_EQ(bytes, 0);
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
