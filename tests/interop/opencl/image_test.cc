// Images as a kernel sees them, limits, events and archives.

#include "device.h"
#include "layout/axis_map.h"

namespace tfmt::opencl {
namespace {

// Every lane of every pixel, row by row, as read_imagef gives it.
std::vector<float> PixelsOf(const Tensor& image) {
  const Queue& queue = TestQueue();
  const char* source = R"(kernel void dump(read_only image2d_t image, global float4* out) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    out[at.y * get_image_width(image) + at.x] = read_imagef(image, at);
  })";
  const ProgramHandle program(
      clCreateProgramWithSource(queue.context(), 1, &source, nullptr, nullptr));
  Must(Check(clBuildProgram(program.get(), 0, nullptr, "", nullptr, nullptr), "build"));
  const KernelHandle kernel(clCreateKernel(program.get(), "dump", nullptr));
  const size_t size[] = {InfoOf<size_t>(clGetImageInfo, MemoryOf(image), CL_IMAGE_WIDTH),
                         InfoOf<size_t>(clGetImageInfo, MemoryOf(image), CL_IMAGE_HEIGHT)};
  const size_t alone[] = {1, 1};
  std::vector<float> lanes(size[0] * size[1] * 4);
  const Tensor out = Must(queue.Allocate(L(kF32, {std::ssize(lanes)})));
  const cl_mem arguments[] = {MemoryOf(image), MemoryOf(out)};
  for (cl_uint i = 0; i < 2; ++i) clSetKernelArg(kernel.get(), i, sizeof(cl_mem), &arguments[i]);
  Must(Check(clEnqueueNDRangeKernel(queue.get(), kernel.get(), 2, nullptr, size, alone, 0, nullptr,
                                    nullptr),
             "run"));
  Must(Check(clEnqueueReadBuffer(queue.get(), MemoryOf(out), CL_TRUE, 0, lanes.size() * 4,
                                 lanes.data(), 0, nullptr, nullptr),
             "read"));
  return lanes;
}

// `place` gives the x, the y and the lane of an index. All other lanes must be 0.
void ExpectPixels(const Tensor& host, const Tensor& image, int64_t width, int64_t height,
                  const std::function<Dims(const Dims&)>& place, float unit = 1) {
  std::vector<float> expected(width * height * 4);
  Dims index(host.rank());
  do {
    const Dims at = place(index);
    expected.at((at[1] * width + at[0]) * 4 + at[2]) =
        static_cast<float>(Must(GetElement<double>(host, index)));
  } while (NextIndex(index, host.shape()));
  std::vector<float> actual = PixelsOf(image);
  for (float& lane : actual) lane = std::round(lane * unit);
  EXPECT_EQ(actual, expected) << image.layout().ToString();
}

TEST(Images, HoldEachElementAtThePixelAndLaneThatTheFormatStates) {
  const Queue& queue = TestQueue();
  const Tensor x = Iota(L(kF32, {6, 7, 3, 2}), 1);
  const Tensor on_device = Must(queue.Upload(x, {}));
  const auto check = [&](const char* params, int64_t width, int64_t height, const auto& place) {
    for (const DType dtype : {kF32, kF16}) {
      const Format format = Must(queue.ImageFormat(params));
      ExpectPixels(x, Must(queue.Upload(x, format, dtype)), width, height, place);
      ExpectPixels(x, Must(queue.Upload(on_device, format, dtype)), width, height, place);
    }
  };
  check("layout=activation", 2 * 2, 6 * 3, [](const Dims& i) {
    return Dims{i[1] / 4 * 2 + i[3], i[0] * 3 + i[2], i[1] % 4};
  });
  check("layout=conv_weights", 7, 2 * 6, [](const Dims& i) {
    return Dims{i[1], i[0] / 4 * 6 + i[2] * 2 + i[3], i[0] % 4};
  });
  check("layout=depthwise_weights", 7 * 6, 2, [](const Dims& i) {
    return Dims{i[1] * 6 + i[2] * 2 + i[3], i[0] / 4, i[0] % 4};
  });
  check("axis=2", 3, 6 * 7, [](const Dims& i) { return Dims{i[2], i[0] * 7 + i[1], i[3]}; });
}

TEST(Images, OverHostMemoryHonourAnOversizedPitchAndABroadcastRow) {
  const Format format = F("image2d(axis=2,pitch_bytes=64)");
  const Tensor wide = Iota(Must(Layout::Create(kF32, {2, 3, 6}, format, {144, 48, 1})), 1);
  ExpectPixels(wide, Must(TestQueue().ImageOver(wide)), 2, 6, [](const Dims& i) {
    return Dims{i[2] / 4, i[0] * 3 + i[1], i[2] % 4};
  });

  const Tensor rows = Iota(Must(Layout::Create(kF16, {1, 3, 6}, format, {0, 96, 1})), 1);
  const Tensor repeated =
      Must(Tensor::Wrap(Must(Layout::Create(kF16, {5, 3, 6}, format, {0, 96, 1})), rows.storage()));
  const Tensor image = Must(TestQueue().ImageOver(repeated));
  ExpectPixels(repeated, image, 2, 3, [](const Dims& i) { return Dims{i[2] / 4, i[1], i[2] % 4}; });
  EXPECT_EQ(ValuesOf(Must(TestQueue().Download(Must(TestQueue().Upload(image, F("acb")))))),
            ValuesOf(repeated));
}

TEST(Images, OfTheCallerMayHaveNormalizedBytes) {
  const Queue& queue = TestQueue();
  const MemoryHandle own = OwnImage(CL_MEM_READ_WRITE, CL_UNORM_INT8, 13, 5);
  const Layout layout = L(kU8, {5, 51}, "image2d(axis=1,pitch_bytes=64)");
  const Tensor image = Must(queue.Adopt(own.get(), layout));
  const Tensor x = Iota(L(kU8, {5, 51}), 1);
  Must(queue.Reorder(Must(queue.Upload(x, {})), image));
  ExpectPixels(
      x, image, 13, 5,
      [](const Dims& i) {
        return Dims{i[1] / 4, i[0], i[1] % 4};
      },
      255);
  EXPECT_EQ(ValuesOf(Must(queue.Download(Must(queue.Upload(image, {}))))), ValuesOf(x));
  EXPECT_TRUE(
      Fails(queue.Adopt(own.get(), L(kF32, {5, 51}, layout.format().name())), "not RGBA of f32"));
  EXPECT_TRUE(Fails(queue.Adopt(own.get(), L(kU8, {6, 51}, layout.format().name())), "has 13 x 5"));
}

TEST(Images, LieOverABufferWhereTheDeviceAllows) {
  const Queue& queue = TestQueue();
  const Tensor x = Iota(L(kF32, {3, 6}, Must(queue.ImageFormat("axis=1")).name()), 1);
  const Tensor buffer = Must(queue.Allocate(x.layout(), Placement::kBuffer));
  Must(queue.Reorder(x, buffer));
  if (!queue.device().images_over_buffers) {
    EXPECT_TRUE(Fails(queue.ImageOver(buffer), "cannot make an image over a buffer"));
    return;
  }
  ExpectPixels(x, Must(queue.ImageOver(buffer)), 2, 3, [](const Dims& i) {
    return Dims{i[1] / 4, i[0], i[1] % 4};
  });
}

TEST(Images, PastTheLimitsAreRefusedWithAnAxisThatFits) {
  const Queue phone = Must(Queue::Wrap(TestQueue().get(), ImageLimits{256, 100, 100}));
  EXPECT_EQ(Must(phone.ImageFormat("axis=1")), F("image2d(axis=1,pitch_pixels=256)"));
  const auto allocate = [&](DimSpan shape) {
    return phone.Allocate(L(kF16, shape, "image2d(axis=1,pitch_pixels=64)"));
  };
  EXPECT_TRUE(Fails(allocate({2, 30, 40}), "300 x 2 pixels"));
  EXPECT_TRUE(Fails(allocate({2, 30, 40}), "takes 100 x 100; axis=2 would fit, with 10 x 60"));
  EXPECT_TRUE(Fails(allocate({200, 8}), "no axis would fit"));
  EXPECT_TRUE(Fails(phone.Allocate(L(kF32, {1LL << 40})), "past the limit"));
}

TEST(Load, UploadsAnImageAsItLiesWhateverItsPitch) {
  const Folder folder;
  const Tensor x = Iota(L(kF32, {2, 9, 3, 5}, "image2d(layout=activation,pitch_bytes=16)"));
  const Tensor q = Must(Quantize(x, x.format(), kS8, {.axis = 1}));
  Must(Save(folder / "a.tfmt", {{"x", x}, {"q", q}, {"plain", Iota(L(kS4, {3, 3}))}}));
  const Archive archive = Must(Archive::Open(folder / "a.tfmt"));
  const auto expect = [&](const LoadedTensor& loaded, bool copied, int64_t row_pitch) {
    EXPECT_EQ(loaded.copied, copied);
    EXPECT_EQ(Must(GetImageGeometry(loaded.tensor.layout())).row_pitch, row_pitch);
    EXPECT_EQ(ValuesOf(Must(TestQueue().Download(loaded.tensor))), ValuesOf(x));
  };
  const Queue phone = Must(Queue::Wrap(TestQueue().get(), ImageLimits{64}));
  expect(Must(TestQueue().Load(archive, "x")), false, 240);
  expect(Must(phone.Load(archive, "x")), false, 240);
  expect(Must(phone.Load(archive, "x", x.format())), false, 240);
  expect(Must(phone.Load(archive, "x", F("image2d(layout=activation,pitch_pixels=64)"))), true,
         1024);
  for (const char* name : {"q", "plain"}) {
    const LoadedTensor loaded = Must(phone.Load(archive, name));
    EXPECT_FALSE(loaded.copied);
    EXPECT_EQ(Must(ContentHash(Must(TestQueue().Download(loaded.tensor)))),
              Must(ContentHash(Must(archive.Get(name)))));
  }
}

TEST(DeviceMemory, IsRefusedByNameOnTheHostAndTheOtherWayRound) {
  const Folder folder;
  const Tensor host = Iota(L(kF32, {2, 4}));
  const Tensor x = Must(TestQueue().Upload(host, F("image2d(axis=1,pitch_bytes=16)")));
  for (const absl::Status& status :
       {Reorder(x, host), Reorder(host, x), To(x, x.format()).status(), Copy(x).status(),
        Evaluate(x + 1).status(), Sum(x).status(), AllEqual(x, host).status(),
        GetElement<double>(x, {0, 0}).status(), SetElement(x, {0, 0}, 1),
        Quantize(x, {}, kS8).status(), ContentHash(x).status(), ToDLPack(x).status(),
        ReorderInPlace(x, F("ba")).status(), Save(folder / "a.tfmt", {{"x", x}}),
        Save(folder / "a.npy", {{"x", x}}), Archive::FromBytes(x.storage()).status(),
        ConvertSequences({x, SequenceOrder::kBatchMajor, {4, 2}}, SequenceOrder::kPacked)
            .status()}) {
    EXPECT_TRUE(Fails(status, "is in an OpenCL image on " + TestQueue().device().name));
  }
  EXPECT_TRUE(Fails(TestQueue().Evaluate(host + 1, x), "upload it first"));
  EXPECT_TRUE(Fails(Must(Queue::Open()).Download(x), "another OpenCL context"));
}

TEST(Events, OrderWorkInAnOutOfOrderQueue) {
  const Queue& base = TestQueue();
  const QueueHandle own(clCreateCommandQueue(base.context(), base.device().id,
                                             CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr));
  const Queue queue = Must(Queue::Wrap(own ? own.get() : base.get()));
  cl_event events[3] = {clCreateUserEvent(queue.context(), nullptr)};
  const Tensor x = Must(queue.Upload(Iota(L(kF64, {3, 8})), Must(queue.ImageFormat("axis=1")), kF32,
                                     {{events, 1}, &events[1]}));
  Must(queue.Evaluate(x * x, x, {{events + 1, 1}, &events[2]}));
  EXPECT_NE(InfoOf<cl_int>(clGetEventInfo, events[2], CL_EVENT_COMMAND_EXECUTION_STATUS),
            CL_COMPLETE);
  clSetUserEventStatus(events[0], CL_COMPLETE);
  EXPECT_EQ(ValuesOf(Must(queue.Download(x, {}, {}, {{events + 2, 1}})))[23], 23 * 23);
  for (cl_event event : events) clReleaseEvent(event);
}

}  // namespace
}  // namespace tfmt::opencl
