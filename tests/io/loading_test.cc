// The ways to store and to load: variants, slabs, slices, shards, and reading without a mapping.

#include <filesystem>
#include <thread>

#include "io/slabs.h"
#include "ops/reorder.h"
#include "support/random.h"

namespace tfmt {
namespace {

void Write(const std::string& path, const NamedTensors& tensors, const StoreAs& as = {},
           std::optional<int64_t> shard_bytes = {}) {
  ArchiveWriter writer = Must(ArchiveWriter::Create(path, {}, shard_bytes));
  for (const auto& [name, tensor] : tensors) Must(writer.Add(name, tensor, as));
  Must(writer.Commit());
}

TEST(Slabs, GiveTheBytesOfOneWholeReorder) {
  const int64_t usual = Slabs::SlabBytes();
  Random random(30);
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    Slabs::SlabBytes() = random.Pick({8, 50, 256, 2000});
    const Tensor source = random.AnyTensor(random.Pick({kF32, kU4, kS8}), random.Shape(1500));
    const DType dtype = random.OneIn(2) ? source.dtype() : random.Pick({kS4, kU8, kS16});
    const Layout stored = Must(StoredLayout(random.AnyTensor(dtype, source.shape()).layout()));
    Tensor expected = Filled(stored, 0);
    std::optional<Quantization> quantization;
    if (source.rank() > 0 && !IsFloat(source.dtype()) && random.OneIn(2)) {
      quantization = Must(ChooseQuantization(source, dtype, {.axis = -1, .group_size = 3}));
      expected = Must(expected.WithQuantization(*quantization));
    }
    Must(Reorder(source, expected));
    Bytes bytes;
    Must(Slabs(source, stored, expected.quantization()).ForEach([&](const Storage& slab) {
      for (const uint8_t byte : BytesOf(slab)) bytes.push_back(byte);
      return absl::OkStatus();
    }));
    EXPECT_TRUE(bytes == BytesOf(expected))
        << source.layout().ToString() << " " << stored.ToString();
  }
  Slabs::SlabBytes() = 256;
  Must(Slabs(Iota(L(kF32, {2, 40, 30})), L(kF16, {2, 40, 30}, "aBc16b"))
           .ForEach([](const Storage& slab) {
             EXPECT_LE(slab.size_bytes, 256);
             return absl::OkStatus();
           }));
  Slabs::SlabBytes() = usual;
}

TEST(Variants, GetPicksTheOneThatFits) {
  const Folder folder;
  const Tensor weights = Iota(L(kF32, {20, 9, 3, 3}));
  const Layout eight = L(kF32, weights.shape(), "OIhw8i8o");
  const Layout sixteen = L(kF32, weights.shape(), "OIhw16i16o");
  Write(folder / "a.tfmt", {{"w", weights}, {"tied", weights}}, {{eight, sixteen, eight}});
  const Archive archive = Must(Archive::Open(folder / "a.tfmt"));
  EXPECT_EQ(Must(archive.Describe("w")).other_variants.size(), 1U);
  for (const Layout& layout : {eight, sixteen}) {
    const Tensor got = Must(archive.Get("w", layout.format(), {}, Copying::kNever)).tensor;
    EXPECT_TRUE(SameBuffer(got, Iota(layout)));
    EXPECT_EQ(Must(archive.Get("tied", layout)).tensor.data(), got.data());
  }
  EXPECT_TRUE(Fails(archive.Get("w", weights.layout(), Copying::kNever), "OIhw8i8o and f32"));
  const Tensor mine = Filled(L(kF64, weights.shape(), "hwio"), 0xFF);
  Must(archive.ReadInto("w", mine));
  EXPECT_EQ(ValuesOf(mine), ValuesOf(weights));
  EXPECT_TRUE(Fails(Must(ArchiveWriter::Create(folder / "b.tfmt"))
                        .Add("w", weights, {{eight, L(kF16, weights.shape())}}),
                    "differs in shape or dtype"));
}

TEST(ContentHash, DependsOnTheContentAndNotOnTheLayout) {
  Random random(31);
  for (int trial = 0; trial < 300; ++trial) {
    const Tensor a = random.AnyTensor(random.AnyDType(), random.Shape(200));
    const Tensor b = random.AnyTensor(a.dtype(), a.shape());
    reference::Reorder(a, b);
    ASSERT_EQ(Must(ContentHash(a)), Must(ContentHash(b)));
    ASSERT_NE(Must(ContentHash(a)), Must(ContentHash(Must(Unsqueeze(b, 0)))));
    if (a.layout().element_count() == 0) continue;
    const int64_t at =
        Must(b.layout().OffsetOfFlat(random.Between(0, a.layout().element_count() - 1)));
    reference::StoreBits(b, at, reference::LoadBits(b, at) ^ 1);
    ASSERT_NE(Must(ContentHash(a)), Must(ContentHash(b)));
  }
  const Tensor bytes = Iota(L(kS8, {4}));
  const auto scaled = [&](float scale) {
    return Must(ContentHash(Must(bytes.WithQuantization(Must(Quantization::PerTensor(scale))))));
  };
  EXPECT_NE(Must(ContentHash(bytes)), Must(ContentHash(Iota(L(kU8, {4})))));
  EXPECT_NE(scaled(1), scaled(2));
  EXPECT_EQ(scaled(2), scaled(2));
}

TEST(Slices, ReadOnlyTheChunksThatTheyNeed) {
  const Folder folder;
  // Each row is two chunks, and the first chunk of row 2 is damaged.
  const Tensor tensor = Random(32).Over(L(kU64, {4, 1 << 16}));
  Write(folder / "a.tfmt", {{"x", tensor}});
  std::string bytes = ReadFile(folder / "a.tfmt");
  bytes[64 + (1 << 20) + 100] ^= 1;
  WriteFile(folder / "a.tfmt", bytes);
  for (const bool map : {true, false}) {
    const Archive archive = Must(Archive::Open(folder / "a.tfmt", {.map = map}));
    for (const auto& [rows, columns] : {std::pair<AxisSlice, AxisSlice>{{0, 2}, {5, 9}},
                                        {{{}, {}, -2}, {{}, {}, 999}},
                                        {{}, {1 << 15, (1 << 15) + 50}}}) {
      const Tensor part = Must(Slice(tensor, 0, rows.start, rows.stop, rows.step));
      EXPECT_EQ(BitsOf(Must(archive.GetSlice("x", {rows, columns}))),
                BitsOf(Must(Slice(part, 1, columns.start, columns.stop, columns.step))));
    }
    EXPECT_TRUE(Fails(archive.GetSlice("x", {{}, {0, 1}}), "checksum"));
    EXPECT_TRUE(Fails(archive.Get("x"), "checksum"));
    EXPECT_TRUE(Fails(archive.GetSlice("x", {{}, {}, {}}), "out of range"));
  }
}

TEST(Shards, OpenAsOneArchiveAndReplaceTheOldOnes) {
  const Folder folder;
  Random random(33);
  const NamedTensors tensors = {{"small", Iota(L(kF32, {5}))},
                                {"split", random.Over(L(kU8, {300'000}))}};
  Write(folder / "a.tfmt", tensors, {}, 100'000);
  const std::vector<std::string> first = folder.List();
  ASSERT_EQ(first.size(), 6U);
  EXPECT_LE(std::filesystem::file_size(folder / first[1]), 100'000U);
  const Archive mapped = Must(Archive::Open(folder / "a.tfmt"));
  const Archive read = Must(Archive::Open(folder / "a.tfmt", {.map = false}));
  EXPECT_TRUE(Fails(Archive::Open(folder / first[2]), "one shard"));
  EXPECT_TRUE(Fails(ArchiveWriter::Create(folder / "\xe9.tfmt", {}, 100'000), "not UTF-8"));

  // A copy of the manifest does not own the shards.
  std::filesystem::copy_file(folder / "a.tfmt", folder / "b.tfmt");
  Write(folder / "b.tfmt", {});
  std::filesystem::remove(folder / "b.tfmt");
  EXPECT_EQ(folder.List(), first);
  Write(folder / "a.tfmt", tensors, {}, 200'000);
  const std::vector<std::string> second = folder.List();
  ASSERT_EQ(second.size(), 3U);
  for (const Archive& archive : {mapped, read}) {
    const LoadedTensor loaded = Must(archive.Get("split", tensors[1].second.layout()));
    EXPECT_FALSE(loaded.copied);
    EXPECT_TRUE(SameBuffer(loaded.tensor, tensors[1].second));
  }
  std::filesystem::resize_file(folder / second[2], 10);
  EXPECT_TRUE(Fails(Archive::Open(folder / "a.tfmt"), "is cut off"));
  std::filesystem::remove(folder / second[2]);
  EXPECT_TRUE(Fails(Archive::Open(folder / "a.tfmt"), second[2]));
  Write(folder / "a.tfmt", tensors);
  EXPECT_EQ(folder.List(), std::vector<std::string>{"a.tfmt"});
}

TEST(Archive, IsReadByManyThreadsInEveryMode) {
  const Folder folder;
  const Tensor tensor = Random(34).Over(L(kU32, {300, 1000}, "ba"));
  Write(folder / "a.tfmt", {{"a", tensor}, {"b", tensor}});
  const std::string shifted = " " + ReadFile(folder / "a.tfmt");
  for (const Archive& archive :
       {Must(Archive::Open(folder / "a.tfmt")),
        Must(Archive::Open(folder / "a.tfmt", {.map = false})),
        Must(Archive::FromBytes(Storage::BorrowReadOnly(&shifted[1], std::ssize(shifted) - 1),
                                {.align = false}))}) {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Must(archive.Prefetch("a"));
        const Tensor got = Must(archive.Get("a"));
        Must(archive.Release("a"));
        EXPECT_TRUE(SameBuffer(got, tensor));
      });
    }
    threads.clear();
    const Tensor a = Must(archive.Get("a"));
    EXPECT_EQ(Must(archive.Get("b")).data(), a.data());
  }
}

TEST(Archive, KeepsSetsAndSequences) {
  const Folder folder;
  const TensorSet set =
      Must(TensorSet::Create({3}, {L(kF32, {3, 5}, "Ab4a"), std::nullopt, L(kU4, {3})}, 32));
  const Storage buffer = Random(35).Over(L(kU8, {set.size_bytes()})).storage();
  const SequenceBatch batch = {
      Iota(L(kF32, {3, 1, 2, 4})), SequenceOrder::kTimeMajor, {3, 1}, 2, -1};
  ArchiveWriter writer = Must(ArchiveWriter::Create(folder / "a.tfmt"));
  Must(writer.AddSet("rnn", set, buffer));
  Must(writer.AddSequences("batch", batch));
  EXPECT_FALSE(writer.AddSequences("bad", {batch.data, SequenceOrder::kPacked, {9}}).ok());
  Must(writer.Commit());
  const Archive archive = Must(Archive::Open(folder / "a.tfmt"));
  const auto [loaded, bytes] = Must(archive.GetSet("rnn"));
  EXPECT_EQ(loaded.layouts(), set.layouts());
  for (const int64_t slot : {0, 2}) {
    EXPECT_EQ(BitsOf(Must(loaded.Get(bytes, {slot}))), BitsOf(Must(set.Get(buffer, {slot}))));
  }
  const SequenceBatch again = Must(archive.GetSequences("batch"));
  EXPECT_EQ(std::tie(again.order, again.lengths, again.beams, again.padding_value),
            std::tie(batch.order, batch.lengths, batch.beams, batch.padding_value));
  EXPECT_EQ(ValuesOf(again.data), ValuesOf(batch.data));
  EXPECT_TRUE(Fails(archive.GetSet("batch"), "not a set"));
}

}  // namespace
}  // namespace tfmt
