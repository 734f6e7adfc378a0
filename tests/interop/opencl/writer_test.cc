// The shape of generated kernels, which no result shows. Nothing here runs on a device.

#include <set>

#include "device.h"
#include "opencl/kernel_writer.h"
#include "opencl/sweep_code.h"

namespace tfmt::opencl {
namespace {

DeviceTuning GpuTuning() {
  cl_device_id device = TestQueue().device().id;
  const Pretending gpu(driver.is_gpu);
  return DeviceTuning::For(device);
}

DevicePass ReorderPass(const Layout& from, const Layout& to) {
  return {Program::Casting(from.dtype(), to.dtype()),
          {{to.dtype(), to.map(), {}}, {from.dtype(), from.map(), {}}},
          to.padded_shape()};
}

// What the kernel has after the functions that all kernels share.
std::string KernelFor(const Layout& from, const Layout& to) {
  const std::string text = WriteKernel(ReorderPass(from, to), GpuTuning()).text;
  return text.substr(text.find("typedef"));
}

int CountOf(std::string_view part, std::string_view text) {
  int count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

// The offsets in `map` of one lane of the first 32 items, which a GPU runs together.
std::set<int64_t> OffsetsOfLane(const TileWalk& walk, const IndexMap& map, int64_t lane) {
  KernelBody body(1);
  std::set<int64_t> offsets;
  for (int item = 0; item < 32; ++item) {
    TileLoops loops = walk.lanes;
    loops.insert(loops.end(), walk.items.begin(), walk.items.end());
    const Position at = PositionAfter(body, loops, map.rank(), item * StepsOf(walk.lanes) + lane);
    offsets.insert(OffsetAt(body, map, map.shape, at).constant);
  }
  return offsets;
}

TEST(KernelWriter, WritesTheExampleOfItsHeader) {
  const Layout from = L(kF32, {8, 64, 56, 56}, "nchw");
  const Layout to = L(kF32, {8, 64, 56, 56}, "nhwc");
  const std::string kernel = KernelFor(from, to);
  EXPECT_EQ(CountOf("typedef uint Index", kernel), 1);
  EXPECT_EQ(CountOf(Cat("local uint tile1[", 32 * 33, "]"), kernel), 1);
  EXPECT_EQ(CountOf("*(global uint4*)", kernel), 2);
  EXPECT_EQ(CountOf("if (", kernel), 0);

  DevicePass pass = ReorderPass(from, to);
  MergeAxes(pass.operands, pass.extents);
  const KernelPlan plan = PlanTiles(pass.operands, pass.extents, GpuTuning(), 16);
  EXPECT_EQ(plan.tile, (Dims{1, 32, 1, 32}));
  EXPECT_EQ(plan.items, 256);
  const LocalCopy staging = plan.stagings[1].value();
  for (const TileWalk& walk : {staging.walk, plan.walk}) {
    std::set<int64_t> banks;
    for (const int64_t offset : OffsetsOfLane(walk, staging.array, 1)) banks.insert(offset % 32);
    EXPECT_EQ(banks.size(), 32);
  }
}

TEST(KernelWriter, CoalescesReadsAndWrites) {
  const auto formats = {"nchw", "nhwc", "nChw16c", "nChw4c", "chwn", "NChw8n8c"};
  for (const char* from : formats) {
    for (const char* to : formats) {
      const Dims shape = {32, 64, 8, 16};
      DevicePass pass = ReorderPass(L(kF32, shape, from), L(kF32, shape, to));
      MergeAxes(pass.operands, pass.extents);
      const KernelPlan plan = PlanTiles(pass.operands, pass.extents, GpuTuning(), 16);
      for (int i = 0; i < 2; ++i) {
        const TileWalk& walk = plan.stagings[i] ? plan.stagings[i].value().walk : plan.walk;
        std::set<int64_t> lines;
        for (int lane = 0; lane < 4; ++lane) {
          for (const int64_t offset : OffsetsOfLane(walk, pass.operands[i].map, lane))
            lines.insert(offset / 32);
        }
        // 32 items have 128 floats, which fill 4 lines of 128 bytes.
        EXPECT_EQ(lines.size(), 4) << from << " to " << to << ", operand " << i;
      }
    }
  }
}

TEST(KernelWriter, UsesLocalMemoryOnlyWhereOrdersDiffer) {
  const Layout rows = L(kF32, {64, 256});
  const Layout padded = L(kF32, {2, 2, 8, 8}, "nChw16c");
  EXPECT_EQ(CountOf("barrier", KernelFor(padded, padded)), 0);
  EXPECT_EQ(CountOf("barrier", KernelFor(rows, L(kF16, {64, 256}))), 0);
  EXPECT_EQ(CountOf("barrier", KernelFor(L(kF32, {64, 256}, "q4_k"), rows)), 0);
  EXPECT_EQ(CountOf("barrier", KernelFor(L(kF32, {64, 256}, "gptq"), rows)), 1);
}

TEST(KernelWriter, ReadsEachPixelOnceAndWritesWholeWordsOfNibbles) {
  const Layout image = L(kF32, {2, 32, 8, 8}, "image2d(layout=activation,pitch_bytes=16)");
  DevicePass pass = ReorderPass(image, L(kF32, image.shape(), "nchw"));
  pass.operands[1].addressing = {.pitch = 256, .row = 256, .channel = CL_FLOAT};
  EXPECT_EQ(CountOf("read_imagef", WriteKernel(pass, GpuTuning()).text), 1);
  EXPECT_EQ(CountOf("atomic", KernelFor(L(kF32, {64, 64}), L(kS4, {64, 64}, "ba"))), 0);
}

TEST(KernelWriter, WidensItsIndicesOnlyWhenItMust) {
  const auto is_wide = [](int64_t rows, const char* format) {
    const Dims shape = {rows, 1 << 16};
    return CountOf("typedef ulong Index", KernelFor(L(kF32, shape, format), L(kF16, shape))) == 1;
  };
  for (const char* format : {"ab", "ba", "q8_0"}) {
    EXPECT_FALSE(is_wide(1 << 14, format));
    EXPECT_TRUE(is_wide(1 << 16, format));
  }
}

}  // namespace
}  // namespace tfmt::opencl
