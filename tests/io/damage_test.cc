// Damaged files, failing disks and killed writers.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "io/system/checksum.h"
#include "io/system/system.h"
#include "support/random.h"

namespace tfmt {
namespace {

// All that a reader can learn from an archive.
absl::StatusOr<std::string> Contents(const absl::StatusOr<Archive>& archive) {
  if (!archive.ok()) return archive.status();
  std::string text;
  for (const auto& [key, value] : archive->metadata()) text += Cat(key, "=", value, ";");
  for (const std::string& name : archive->names()) {
    const absl::StatusOr<Tensor> tensor = archive->Get(name);
    if (!tensor.ok()) return tensor.status();
    text +=
        Cat(name, tensor->layout().ToString(), tensor->axis_names(), Must(ContentHash(*tensor)));
  }
  return text;
}

absl::StatusOr<Archive> FromText(std::string_view bytes) {
  return Archive::FromBytes(Storage::BorrowReadOnly(bytes.data(), std::ssize(bytes)));
}

std::string SmallArchive() {
  const Folder folder;
  const Tensor blocked = Must(Iota(L(kF32, {1, 3, 2, 2}, "nChw4c")).WithAxisNames("NCHW"));
  const Tensor image = Iota(L(kU8, {2, 5}, "image2d(axis=1,pitch_bytes=16)"));
  const Tensor q = Must(Quantize(blocked, {}, kU4, {.axis = 1, .group_size = 2}));
  Must(Save(folder / "a.tfmt", {{"blocked", blocked}, {"image", image}, {"q", q}}, {{"k", "v"}}));
  return ReadFile(folder / "a.tfmt");
}

TEST(Damage, EveryFlippedBitAndEveryTruncationIsAnErrorOrHarmless) {
  const std::string whole = SmallArchive();
  const std::string right = Must(Contents(FromText(whole)));
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string flipped = whole;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ 1 << bit % 8);
    ASSERT_EQ(Contents(FromText(flipped)).value_or(right), right) << bit;
  }
  for (size_t size = 1; size < whole.size(); ++size) {
    const std::vector<char> exact(whole.begin(), whole.begin() + size);
    ASSERT_TRUE(Fails(FromText({exact.data(), size}), "cut off")) << size;
  }
}

TEST(Damage, AFileFromANewerVersionSaysSo) {
  const auto with_byte = [](size_t at, char value) {
    std::string bytes = SmallArchive();
    bytes[at] = value;
    const uint64_t checksum = Checksum(bytes.data(), 56);
    return bytes.replace(56, 8, reinterpret_cast<const char*>(&checksum), 8);
  };
  EXPECT_EQ(SmallArchive().substr(0, 16), std::string("\x89TFMT\r\n\x1a\1\0\0\0\0\0\0\0", 16));
  EXPECT_TRUE(Fails(FromText(with_byte(8, 2)), "version 2, which needs a newer tfmt"));
  EXPECT_TRUE(Fails(FromText(with_byte(12, 64)), "feature 6, which needs a newer tfmt"));
  EXPECT_TRUE(Fails(FromText(with_byte(28, 1)), "past the limit"));
}

// How a save goes: with or without shards, and with or without files that have no name.
struct SaveMode {
  std::optional<int64_t> shard_bytes;
  bool nameless;
};
constexpr SaveMode kSaveModes[] = {{{}, true}, {{}, false}, {1 << 16, true}, {1 << 16, false}};

// `fault` is asked before each write, sync, link and rename.
absl::Status SaveVersion(
    const std::string& path, uint8_t version, const SaveMode& mode,
    const std::function<int()>& fault = [] { return 0; }) {
  FaultInjector() = [&](std::string_view call) {
    return call != "tmpfile" ? fault() : mode.nameless ? 0 : EOPNOTSUPP;
  };
  const std::shared_ptr<void> restore(nullptr, [](void*) { FaultInjector() = nullptr; });
  absl::StatusOr<ArchiveWriter> writer = ArchiveWriter::Create(path, {}, mode.shard_bytes);
  if (!writer.ok()) return writer.status();
  for (const char* name : {"a", "b", "c"}) {
    writer->Add(name, Filled(L(kU8, {50'001}), version)).IgnoreError();
  }
  return writer->Commit();
}

int VersionAt(const std::string& path) {
  const Archive archive = Must(Archive::Open(path, {Checksums::kAtOpen}));
  EXPECT_EQ(archive.names().size(), 3U);
  return BytesOf(Must(archive.Get("c"))).back();
}

TEST(Faults, AFailureAtAnyCallLeavesTheOldFileOrTheNew) {
  for (const SaveMode& mode : kSaveModes) {
    const Folder folder;
    const std::string path = folder / "a.tfmt";
    int failures = 0;
    for (int failing = 0;; ++failing) {
      Must(SaveVersion(path, 1, mode));
      const size_t files = folder.List().size();
      int calls = 0;
      const absl::Status status =
          SaveVersion(path, 2, mode, [&] { return calls++ == failing ? ENOSPC : 0; });

      EXPECT_TRUE(status.ok() || Fails(status, "No space left"));
      EXPECT_EQ(VersionAt(path), status.ok() ? 2 : 1);
      EXPECT_EQ(folder.List().size(), files);
      failures += status.ok() ? 0 : 1;
      if (failing >= calls) break;
    }
    EXPECT_GE(failures, 10);
  }
}

TEST(Faults, AKilledWriterLeavesTheOldFileOrTheNewAndNoPile) {
  Random random(36);
  for (const SaveMode& mode : kSaveModes) {
    const Folder folder;
    const std::string path = folder / "a.tfmt";
    int calls = 0;
    Must(SaveVersion(path, 0, mode, [&] { return ++calls, 0; }));
    const size_t files = folder.List().size();
    const Tensor mapped = Must(Must(Archive::Open(path)).Get("b"));
    int version = 0;
    for (int kill = 1; kill <= 50; ++kill) {
      // The later calls, which name and replace files, get half of the kills.
      int64_t left = random.Between(random.OneIn(2) ? 0 : calls / 2, calls - 1);
      const auto delay = static_cast<suseconds_t>(random.Between(1, 300));
      const pid_t child = fork();
      if (child == 0) {
        // At a call, or a moment after it, between any two instructions.
        SaveVersion(path, kill, mode, [&] {
          if (left-- == 0) kill % 2 == 0 ? raise(SIGKILL) : ualarm(delay, 0);
          return 0;
        }).IgnoreError();
        pause();
      }
      int status = 0;
      ASSERT_EQ(waitpid(child, &status, 0), child);
      ASSERT_TRUE(WIFSIGNALED(status));
      const int found = VersionAt(path);
      ASSERT_TRUE(found == version || found == kill) << found;
      version = found;
      ASSERT_LE(folder.List().size(), 2 * files + 1);
    }
    Must(SaveVersion(path, 99, mode));
    EXPECT_EQ(folder.List().size(), files);
    EXPECT_EQ(BytesOf(mapped), Bytes(50'001, 0));
  }
}

TEST(Faults, TwoWritersToOnePathDoNotDisturbEachOther) {
  for (const SaveMode& mode : kSaveModes) {
    const Folder folder;
    const std::string path = folder / "a.tfmt";
    FaultInjector() = [&](std::string_view call) {
      return call == "tmpfile" && !mode.nameless ? EOPNOTSUPP : 0;
    };
    ArchiveWriter slow = Must(ArchiveWriter::Create(path, {}, mode.shard_bytes));
    for (const char* name : {"a", "b", "c"}) Must(slow.Add(name, Filled(L(kU8, {50'001}), 1)));
    Must(SaveVersion(path, 2, mode));
    EXPECT_EQ(VersionAt(path), 2);
    Must(slow.Commit());
    EXPECT_EQ(VersionAt(path), 1);
  }
}

}  // namespace
}  // namespace tfmt
