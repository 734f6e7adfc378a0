// Saving and loading among other processes, and on other file systems.

#include "io/system/system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <thread>

#include "cpu/run/cpu_quota.h"
#include "io/archive/files.h"
#include "support/testing.h"

namespace tfmt {
namespace {

absl::Status SaveInShards(const std::string& path, uint8_t version) {
  return Convert({{"w", Filled(L(kU8, {200'000}), version)}}, path, {}, {.shard_size = 1 << 16})
      .status();
}

TEST(OtherThreads, AShardedArchiveOpensWhileItIsSavedOver) {
  const Folder folder;
  Must(SaveInShards(folder / "a.tfmt", 0));
  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (uint8_t version = 1; version < 60; ++version)
      Must(SaveInShards(folder / "a.tfmt", version));
    done = true;
  });
  absl::Status status;
  for (bool map = true; !done; map = !map) {
    status.Update(Archive::Open(folder / "a.tfmt", {Checksums::kAtOpen, map}).status());
  }
  writer.join();
  Must(status);
}

TEST(OtherThreads, SavesThatCommitTogetherLeaveNoShard) {
  for (int trial = 0; trial < 30; ++trial) {
    const Folder folder;
    if (trial % 2 == 0) Must(SaveInShards(folder / "a.tfmt", 0));
    std::atomic<int> ready = 0;
    const auto save = [&] {
      StagedSaves saves;
      Must(SaveInShards(folder / "a.tfmt", 1));
      for (++ready; ready < 2;) std::this_thread::yield();
      Must(saves.Commit());
    };
    std::thread other(save);
    save();
    other.join();
    ASSERT_EQ(folder.List().size(), 5U);
    Must(Archive::Open(folder / "a.tfmt", {Checksums::kAtOpen}));
  }
}

TEST(System, AStagedSaveShowsOnlyOnItsThreadUntilItIsCommitted) {
  const Folder folder;
  Must(SaveInShards(folder / "a.tfmt", 1));
  const auto version = [&] {
    return BytesOf(Must(Must(Archive::Open(folder / "a.tfmt")).Get("w")))[0];
  };
  {
    const StagedSaves dropped;
    Must(SaveInShards(folder / "a.tfmt", 2));
    Must(SaveText(folder / "notes", "text"));
    EXPECT_EQ(version(), 2);
    std::thread([&] { EXPECT_EQ(version(), 1); }).join();
  }
  EXPECT_EQ(version(), 1);
  EXPECT_EQ(folder.List().size(), 5U);
}

TEST(System, AReplacedFileKeepsItsOwnerModeAndAttributes) {
  const Folder folder;
  const std::string path = folder / "a.tfmt";
  WriteFile(path, "old");
  const uid_t owner = geteuid() == 0 ? 1234 : geteuid();
  const gid_t group = geteuid() == 0 ? 5678 : getegid();
  const bool has_attributes = setxattr(path.c_str(), "user.note", "kept", 4, 0) == 0;
  ASSERT_EQ(chown(path.c_str(), owner, group) + chmod(path.c_str(), 0640), 0);
  Must(SaveInShards(path, 1));
  for (const std::string& name : folder.List()) {
    struct stat info = {};
    ASSERT_EQ(stat((folder / name).c_str(), &info), 0);
    EXPECT_EQ(std::tuple(info.st_uid, info.st_gid, info.st_mode & 0777),
              std::tuple(owner, group, 0640U));
  }
  EXPECT_EQ(getxattr(path.c_str(), "user.note", nullptr, 0) == 4, has_attributes);
}

TEST(System, ASaveWorksWithoutLinksOrSyncing) {
  for (const int error : {EPERM, EOPNOTSUPP, ENOSYS, EXDEV}) {
    const Folder folder;
    FaultInjector() = [&](std::string_view call) {
      return call == "link" ? error : call == "sync" ? EINVAL : 0;
    };
    const absl::Status status = SaveInShards(folder / "a.tfmt", 7);
    FaultInjector() = nullptr;
    Must(status);
    EXPECT_EQ(BytesOf(Must(Must(Archive::Open(folder / "a.tfmt")).Get("w"))), Bytes(200'000, 7));
    EXPECT_EQ(folder.List().size(), 5U);
  }
}

TEST(System, AFileSystemThatCannotMapIsToldTheWayOut) {
  EXPECT_TRUE(Fails(SystemError("map", "a.tfmt", ENODEV), "--no-map"));
  EXPECT_FALSE(Fails(SystemError("map", "a.tfmt", EACCES), "--no-map"));
}

TEST(System, TheLowestQuotaOfAContainerCounts) {
  const auto quota = [](const std::map<std::string, std::string>& files) {
    const Folder root;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
      WriteFile(root / name, text);
    }
    return CpuQuota(root / "");
  };
  EXPECT_EQ(quota({{"proc/self/cgroup", "0::/pod/job\n"},
                   {"sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"},
                   {"sys/fs/cgroup/pod/cpu.max", "150000 100000\n"},
                   {"sys/fs/cgroup/cpu.max", "800000 100000\n"}}),
            2);
  EXPECT_EQ(quota({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n"},
                   {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"},
                   {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            3);
  EXPECT_EQ(quota({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            std::nullopt);
}

TEST(System, VerifyLooksAgainAndIgnoresWritesToTheMapping) {
  for (const bool writable : {false, true}) {
    const Folder folder;
    Must(Save(folder / "a.tfmt", {{"w", Filled(L(kU8, {9000}), 1)}}));
    const Archive archive = Must(Archive::Open(folder / "a.tfmt", {.writable = writable}));
    const Tensor tensor = Must(archive.Get("w"));
    if (writable) Must(Fill(tensor, 2));
    Must(archive.Verify("w"));
    std::fstream(folder / "a.tfmt", std::ios::in | std::ios::out).seekp(5000).put(9);
    EXPECT_TRUE(Fails(archive.Verify("w"), "damaged"));
  }
}

TEST(System, AProgramsOwnReadOfACutOffFileNeverGivesZeros) {
  const Folder folder;
  Must(Save(folder / "a.safetensors", {{"w", Filled(L(kU8, {900'000}), 1)}}));
  const Tensor tensor = Must(Must(Archive::Open(folder / "a.safetensors")).Get("w"));
  std::filesystem::resize_file(folder / "a.safetensors", 5000);
  for (int time = 0; time < 2; ++time) EXPECT_TRUE(Fails(ContentHash(tensor), "cut off"));
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGBUS, [](int) { _exit(7); });
    _exit(static_cast<int>(tensor.storage().data[800'000]));
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

TEST(System, AChildReadsAnNpzThatAThreadWasReadingAtTheFork) {
  const Folder folder;
  Must(Save(folder / "a.npz",
            {{"w", Filled(L(kU8, {2'000'000}), 1)}, {"b", Filled(L(kU8, {9}), 2)}}));
  const Archive archive = Must(Archive::Open(folder / "a.npz"));
  Must(archive.Get("b"));
  std::atomic<bool> done = false;
  std::atomic<int> reads = 0;
  std::thread reader([&] {
    for (; !done; ++reads) Must(archive.Get("w"));
  });
  while (reads < 2) std::this_thread::yield();
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(archive.Get("b").ok() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  done = true;
  reader.join();
}

}  // namespace
}  // namespace tfmt
