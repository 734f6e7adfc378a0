// Tensors in pieces, archives that several writers make, and copy-on-write.

#include "io/archive/files.h"
#include "support/random.h"

namespace tfmt {
namespace {

// Cuts `tensor` into boxes at random, and hands each to `add` with its origin.
void Cut(Random& random, const Tensor& tensor, Dims origin,
         const std::function<void(const Tensor&, const Dims&)>& add) {
  const int axis = tensor.rank() == 0 ? 0 : static_cast<int>(random.Between(0, tensor.rank() - 1));
  if (tensor.rank() == 0 || tensor.shape()[axis] < 2 || random.OneIn(3)) return add(tensor, origin);
  const int64_t at = random.Between(1, tensor.shape()[axis] - 1);
  Cut(random, Must(Slice(tensor, axis, 0, at)), origin, add);
  origin[axis] += at;
  Cut(random, Must(Slice(tensor, axis, at, {})), origin, add);
}

void WriteParts(const std::string& path, std::string_view id, int count, const Tensor& tensor,
                Random& random) {
  std::vector<ArchiveWriter> parts;
  for (int i = 0; i < count; ++i) {
    parts.push_back(Must(ArchiveWriter::CreatePart(path, id, i)));
    Must(parts.back().Add(Cat("own", i), Iota(L(kF32, {3, 5}, "aB4b"), i)));
  }
  if (tensor.rank() > 0) {
    Must(parts[random.Between(0, count - 1)].AddPiece("t", Must(Slice(tensor, 0, 0, 0)),
                                                      Dims(tensor.rank()), tensor.shape()));
  }
  Cut(random, tensor, Dims(tensor.rank()), [&](const Tensor& piece, const Dims& origin) {
    Must(parts[random.Between(0, count - 1)].AddPiece("t", piece, origin, tensor.shape()));
  });
  for (ArchiveWriter& part : parts) Must(part.Commit());
}

TEST(Parts, JoinIntoOneArchiveWhoseSlicesAreRight) {
  const Folder folder;
  Random random(60);
  for (int trial = 0; trial < 60; ++trial) {
    const Tensor whole = random.AnyTensor(random.Pick({kF32, kS4, kU8}), random.Shape(600));
    const int count = static_cast<int>(random.Between(1, 4));
    WriteParts(folder / "a.tfmt", Cat(trial), count, whole, random);
    Must(JoinParts(folder / "a.tfmt", Cat(trial), count, {{"k", "v"}}));
    ASSERT_EQ(std::ssize(folder.List()), count + 1);
    const Archive archive = Must(Archive::Open(folder / "a.tfmt", {.map = random.OneIn(2)}));
    EXPECT_EQ(archive.metadata(), (Metadata{{"k", "v"}}));
    EXPECT_TRUE(SameBuffer(Must(archive.Get(Cat("own", count - 1))),
                           Iota(L(kF32, {3, 5}, "aB4b"), count - 1)));
    ASSERT_EQ(BitsOf(Must(archive.Get("t"))), BitsOf(whole));
    Must(archive.Verify("t"));
    Tensor expected = whole;
    std::vector<AxisSlice> slices;
    for (int axis = 0; axis < whole.rank(); ++axis) {
      const int64_t step = random.Pick({1, 2, 3, -1, -2});
      slices.push_back({random.Between(0, 2) * (step > 0 ? 1 : -1) - (step < 0), {}, step});
      expected = Must(Slice(expected, axis, slices.back().start, {}, step));
    }
    ASSERT_EQ(BitsOf(Must(archive.GetSlice("t", slices))), BitsOf(expected));
  }
}

TEST(Parts, OfAnotherSaveOrWithHolesLeaveTheOldArchive) {
  const Folder folder;
  const std::string path = folder / "a.tfmt";
  Random random(61);
  const Tensor old = Iota(L(kF32, {8, 6}));
  WriteParts(path, "first", 2, old, random);
  Must(JoinParts(path, "first", 2));
  WriteParts(path, "killed", 3, Iota(old.layout(), 100), random);
  const auto write = [&](int number, int64_t row) {
    ArchiveWriter part = Must(ArchiveWriter::CreatePart(path, "next", number));
    Must(part.AddPiece("t", Iota(L(kF32, {4, 6})), {row, 0}, {8, 6}));
    Must(part.Commit());
  };
  write(0, 0);
  EXPECT_TRUE(Fails(JoinParts(path, "next", 2), "another save"));
  EXPECT_TRUE(Fails(JoinParts(path, "next", 1), "only 24 of its 48"));
  write(1, 3);
  EXPECT_TRUE(Fails(JoinParts(path, "next", 2), "overlap"));
  EXPECT_EQ(ValuesOf(Must(Must(Archive::Open(path)).Get("t"))), ValuesOf(old));
  write(1, 4);
  Must(JoinParts(path, "next", 2));
  EXPECT_EQ(folder.List().size(), 3U);
  const Archive archive = Must(Archive::Open(path));
  EXPECT_EQ(Must(archive.Describe("t")).pieces, 2);
  EXPECT_TRUE(Fails(archive.Get("t", Format(), {}, Copying::kNever), "in pieces"));

  ArchiveWriter alone = Must(ArchiveWriter::Create(folder / "b.tfmt"));
  EXPECT_TRUE(Fails(alone.AddPiece("t", old, {1, 0}, {8, 6}), "does not lie inside"));
  Must(alone.AddPiece("t", old, {1, 0}, {9, 6}));
  EXPECT_TRUE(Fails(alone.Commit(), "only 48 of its 54"));
}

TEST(Archive, WritableTensorsNeverChangeTheirFile) {
  const Folder folder;
  for (const char* name : {"a.tfmt", "a.safetensors", "a.npz"}) {
    Must(Save(folder / name, {{"x", Iota(L(kF32, {300, 300}))}}));
    const std::string before = ReadFile(folder / name);
    for (const bool map : {true, false}) {
      const Archive archive = Must(Archive::Open(folder / name, {.map = map, .writable = true}));
      const Tensor x = Must(archive.Get("x"));
      Must(Fill(x, 7));
      Must(archive.Release("x"));
      Must(archive.Verify("x"));
      EXPECT_EQ(Must(GetElement<double>(Must(archive.Get("x")), {299, 1})), 7);
      EXPECT_TRUE(ReadFile(folder / name) == before);
    }
  }
}

}  // namespace
}  // namespace tfmt
