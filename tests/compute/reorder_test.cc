#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "cpu/plan/tuning.h"
#include "support/random.h"

namespace tfmt {
namespace {

void CheckReorder(const Tensor& source, const Tensor& destination) {
  const Tensor expected = Clone(destination);
  reference::Reorder(source, expected);
  Must(Reorder(source, destination));
  const auto trace = [&] {
    return Cat(source.layout().ToString(), " -> ", destination.layout().ToString(), "\n",
               Must(Plan::Create(source.layout(), destination.layout())).ToString());
  };
  ASSERT_TRUE(SameBuffer(destination, expected)) << trace();
  if (source.dtype() == destination.dtype()) {
    ASSERT_TRUE(BytesOf(destination) == BytesOf(expected)) << trace();
  }
}

TEST(Reorder, AgreesWithTheReferenceOnRandomLayouts) {
  ForEachTrial(2500, [](Random& random) {
    const Dims shape = random.Shape(random.Pick({100, 2000, 2000, 20000}));
    const DType from = random.OneIn(2) ? random.AnyDType() : random.Pick({kU8, kF16, kF32});
    const Tensor source = random.AnyTensor(from, random.BroadcastableTo(shape));
    CheckReorder(Must(Broadcast(source, shape)),
                 random.AnyTensor(random.OneIn(4) ? random.AnyDType() : from, shape));
  });
}

TEST(Reorder, AgreesWithTheReferenceOnCommonFormats) {
  const std::vector<std::vector<const char*>> families = {
      {"nchw", "nhwc", "chwn", "nChw4c", "nChw8c", "nChw16c", "nChw32c", "NChw16n16c",
       "image2d(axis=2,pitch_bytes=64,tag=nhCw4c)"},
      {"oihw", "hwio", "ohwi", "Ohwi16o", "OIhw8i8o", "OIhw16i16o", "OIhw8i16o2i", "OIhw4i16o4i"},
      {"ab", "ba", "BA16a64b", "BA16a64b2a", "BA16a64b4a", "AB16b16a"}};
  ForEachTrial(400, [&](Random& random) {
    const int64_t family = random.Between(0, 2);
    const auto extent = [&](int64_t most) {
      const int64_t n = random.Between(1, most);
      return n > 16 && random.OneIn(2) ? n / 16 * 16 : n;
    };
    const Dims shape = family == 0   ? Dims{extent(3), extent(70), extent(12), extent(20)}
                       : family == 1 ? Dims{extent(70), extent(70), extent(3), extent(3)}
                                     : Dims{extent(200), extent(200)};
    const auto any = [&](DType dtype) {
      return random.Over(L(dtype, shape, random.Pick(families[family])));
    };
    const DType from = random.Pick({kS8, kBF16, kF32});
    const Tensor source = any(from);
    CheckReorder(source, any(random.OneIn(4) ? random.Pick({kU8, kF16, kF32}) : from));
  });
}

TEST(Reorder, TransposesEverySmallSize) {
  ForEachTarget([] {
    Random random(3);
    for (const DType dtype : {kU8, kU16, kU32, kU64}) {
      for (int64_t rows = 1; rows <= 35 && !HasFailure(); ++rows) {
        for (int64_t columns = 1; columns <= 35; ++columns) {
          CheckReorder(random.Over(L(dtype, {rows, columns})),
                       random.Over(L(dtype, {rows, columns}, "ba")));
        }
      }
    }
  });
}

TEST(Reorder, StreamsIntoBuffersThatStartAnywhereInALine) {
  ForEachTrial(150, [](Random& random) {
    CurrentTuning() = {
        .panel_traffic = 32768, .tile_traffic = 131072, .stream_traffic = 0, .thread_traffic = 1};
    const DType dtype = random.Pick({kU8, kU16, kU32, kU64});
    const int64_t line = 512 / BitWidth(dtype);
    const Dims shape = {random.Between(1, 2),
                        line * random.Pick({1, 3, 8, 9, 40}) + random.Pick({0, 0, 5}),
                        random.Pick({2, 4, 16, 48, 67})};
    const bool back = random.OneIn(3);
    const Layout to = L(dtype, shape, back ? "abc" : "acb");
    // The bytes around the destination must stay as they are.
    const Tensor block = Filled(L(kU8, {to.size_bytes() + 128}), 0xA5);
    const int64_t offset = random.Pick({0, 16, 16, 32, 48, 8, 3});
    const Storage inside = Storage::Borrow(block.storage().data + offset, to.size_bytes());
    CheckReorder(random.Over(L(dtype, shape, back ? "acb" : "abc")),
                 Must(Tensor::Wrap(to, inside)));
    std::fill_n(inside.data, inside.size_bytes, std::byte{0xA5});
    EXPECT_EQ(
        std::count(block.storage().data, inside.data + inside.size_bytes + 64, std::byte{0xA5}),
        offset + inside.size_bytes + 64);
  });
}

TEST(Reorder, StreamsIntoAViewWhoseRowsMeetNoOthers) {
  ForEachTrial(2, [](Random& random) {
    CurrentTuning().stream_traffic = 0;
    CheckReorder(random.Over(L(kU8, {3000, 100})),
                 Must(Slice(random.Over(L(kU8, {3000, 150})), 1, 7, 107)));
  });
}

TEST(Reorder, ReadsOverlappingInputsFirst) {
  ForEachTrial(300, [](Random& random) {
    const Dims shape = random.Shape(2000);
    const DType dtype = random.AnyDType();
    const Layout from = random.AnyTensor(dtype, shape).layout();
    const Layout to = random.OneIn(4) ? from : random.AnyTensor(dtype, shape).layout();
    const int64_t bytes = std::max(from.byte_range().second, to.byte_range().second);
    const Storage shared = random.Over(L(kU8, {bytes})).storage();
    const Tensor source = Must(Tensor::Wrap(from, shared));
    const Tensor destination = Must(Tensor::Wrap(to, shared));
    const Tensor expected = Clone(destination);
    reference::Reorder(Clone(source), expected);
    Must(Reorder(source, destination));
    EXPECT_TRUE(SameBuffer(destination, expected)) << from.ToString() << " " << to.ToString();
  });
}

TEST(Reorder, CleansPaddingBetweenTwoBlockSizes) {
  const Tensor out = Filled(L(kF32, {1, 17, 9, 5}, "nChw4c"), 0xFF);
  Must(Reorder(Iota(L(kF32, {1, 17, 9, 5}, "nChw16c"), 1), out));
  const Numbers slots = SlotsOf(out);
  ASSERT_EQ(slots.size(), 900U);
  EXPECT_EQ(std::count(slots.begin(), slots.end(), 0), 135);
  EXPECT_EQ(Numbers(&slots[720], &slots[724]), (Numbers{721, 0, 0, 0}));
}

TEST(Reorder, PadsATailOfOneChannel) {
  EXPECT_EQ(SlotsOf(Must(To(Iota(L(kF32, {1, 9, 1, 2})), F("nChw8c")))),
            (Numbers{0,  2, 4, 6, 8, 10, 12, 14, 1,  3, 5, 7, 9, 11, 13, 15,
                     16, 0, 0, 0, 0, 0,  0,  0,  17, 0, 0, 0, 0, 0,  0,  0}));
}

TEST(To, SharesMemoryWhenTheAddressesMatch) {
  const Tensor tensor = Iota(Must(Layout::Create(kF32, {1, 16, 1, 1}, {}, {16, 1, 16, 16})));
  for (const char* format : {"nchw", "nhwc", "nChw8c"}) {
    const Tensor shared = Must(To(tensor, F(format)));
    EXPECT_EQ(shared.data(), tensor.data());
    EXPECT_EQ(shared.format(), F(format));
  }
  EXPECT_NE(Must(To(tensor, F("nChw32c"))).data(), tensor.data());
}

TEST(To, CopiesAViewWithLiveNeighbours) {
  const Tensor view = Must(Slice(Iota(L(kF32, {1, 32, 1, 1}, "nChw16c"), 1), 1, 0, 17));
  const Numbers slots = SlotsOf(Must(To(view, F("nChw16c"))));
  EXPECT_EQ(std::count(slots.begin(), slots.end(), 0), 15);
}

TEST(To, GivesTheValuesAndCleanPadding) {
  ForEachTrial(300, [](Random& random) {
    const Tensor dirty = random.AnyTensor(random.AnyDType(), random.Shape(200));
    const Tensor source = Clone(dirty);
    reference::Reorder(dirty, source);
    const Layout wanted = random.Contiguous(source.dtype(), source.shape());
    const Tensor result = Must(To(source, wanted.format()));
    SCOPED_TRACE(Cat(source.layout().ToString(), " -> ", result.layout().ToString()));
    EXPECT_EQ(result.format(), wanted.format());
    EXPECT_TRUE(result.layout().is_contiguous());
    const Tensor expected = Clone(result);
    reference::Reorder(source, expected);
    EXPECT_TRUE(SameBuffer(result, expected));
  });
}

TEST(To, KeepsScalarsAndEmptyTensors) {
  const Tensor scalar = Must(To(Make(L(kF32, {}), {7}), {}, kF16));
  EXPECT_EQ(scalar.rank(), 0);
  EXPECT_EQ(ValuesOf(scalar), Numbers{7});
  EXPECT_EQ(Must(To(Iota(L(kF32, {0})), F("A8a"))).layout(), L(kF32, {0}, "A8a"));
  EXPECT_EQ(Must(To(Iota(L(kF32, {2, 0, 3})), F("cba"), kU8)).layout().size_bytes(), 0);
}

TEST(Reorder, WorksInPlaceWhenBothLayoutsFit) {
  const Tensor tensor = Iota(L(kF32, {2, 13, 3, 3}, "nChw8c"));
  const Numbers values = ValuesOf(tensor);
  EXPECT_TRUE(Fails(ReorderInPlace(tensor, F("nChw32c")), "needs bytes"));
  const Tensor result = Must(ReorderInPlace(tensor, F("nhwc")));
  EXPECT_EQ(result.data(), tensor.data());
  EXPECT_EQ(ValuesOf(result), values);
}

TEST(Reorder, NamesWhatIsWrong) {
  const Tensor source = Iota(L(kF32, {2, 3}));
  EXPECT_TRUE(Fails(Reorder(source, Iota(L(kF32, {3, 2}))), "shapes are logical"));
  EXPECT_TRUE(Fails(Reorder(source, Must(Broadcast(Iota(L(kF32, {3})), {2, 3}))), "one address"));
  const Tensor read_only = Must(source.Rebind(Storage::BorrowReadOnly(source.data(), 24)));
  EXPECT_TRUE(Fails(Reorder(source, read_only), "read-only"));
}

TEST(Plan, RunsOnOtherBuffersFromManyThreads) {
  const Layout from = L(kF32, {2, 40, 30, 30});
  const Layout to = L(kF32, from.shape(), "nChw16c");
  const Plan plan = Must(Plan::Create(from, to));
  EXPECT_NE(plan.ToString().find("tiles"), std::string::npos);
  EXPECT_TRUE(Fails(plan.Run({Iota(to)}, Iota(to)), "the plan is for"));
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&, i] {
      const Tensor source = Iota(from, i);
      const Tensor out = Filled(to, 0xFF);
      EXPECT_TRUE(plan.Run(source.data(), out.data()).ok());
      EXPECT_TRUE(SameBuffer(out, Iota(to, i)));
    });
  }
}

TEST(Threads, ShareFourBitBytesWithoutLosingWrites) {
  SetThreadCount(4);
  Random random(4);
  const Dims shape = {1001, 1001};
  CheckReorder(random.Over(L(kU4, shape)), random.Over(L(kU4, shape, "ba")));
  SetThreadCount(0);
}

TEST(ParallelFor, SplitsWorkAmongTheHostsThreadsWithoutRaces) {
  std::atomic<int> tasks = 0;
  SetThreadCount(4);
  SetParallelFor([&](int count, const std::function<void(int)>& task) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(task, i);
    tasks += count;
  });
  Random random(5);
  CheckReorder(random.Over(L(kU4, {1001, 1001})), random.Over(L(kU4, {1001, 1001}, "ba")));
  EXPECT_EQ(ValuesOf(Must(Sum(Filled(L(kU8, {3000, 300}, "aB16b"), 2), {.axes = {{0}}}))),
            Numbers(300, 6000));
  SetParallelFor(nullptr);
  SetThreadCount(0);
  EXPECT_GE(tasks, 8);
}

TEST(Threads, WorkInAForkedChild) {
  SetThreadCount(2);
  const Tensor source = Filled(L(kF32, {4096, 4096}), 1);
  const Tensor out = Filled(L(kF32, {4096, 4096}, "ba"), 0);
  Must(Reorder(source, out));
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);  // Turns a hang into a failure.
    const Tensor again = Filled(out.layout(), 0);
    _exit(Reorder(source, again).ok() && reference::SameUpToNan(again, out) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  SetThreadCount(0);
}

}  // namespace
}  // namespace tfmt
