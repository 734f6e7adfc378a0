// Memory that the caller made: its access flags, and host memory under it.

#include <thread>

#include "device.h"

namespace tfmt::opencl {
namespace {

Tensor AdoptedBuffer(const Layout& layout, cl_mem_flags flags, void* host = nullptr) {
  const MemoryHandle own(
      clCreateBuffer(TestQueue().context(), flags, layout.size_bytes(), host, nullptr));
  return Must(TestQueue().Adopt(own.get(), layout));
}

TEST(WriteOnlyMemory, IsRefusedAsAnInputAndServesAsADestination) {
  const Queue& queue = TestQueue();
  const Tensor host = Iota(L(kF32, {3, 8}));
  const Tensor x = Must(queue.Upload(host, {}));
  const MemoryHandle image = OwnImage(CL_MEM_WRITE_ONLY, CL_FLOAT, 2, 3);
  for (const Tensor& out :
       {AdoptedBuffer(host.layout(), CL_MEM_WRITE_ONLY),
        Must(queue.Adopt(image.get(), L(kF32, {3, 8}, "image2d(axis=1,pitch_bytes=16)")))}) {
    Must(queue.Reorder(x, out));
    EXPECT_EQ(ValuesOf(Must(queue.Download(out))), ValuesOf(host));
    for (const absl::Status& status :
         {queue.Reorder(out, x), queue.Evaluate(x + Must(Slice(out, 0, 0, 1)), x),
          queue.Evaluate(out + 1, out), queue.Upload(out, F("ba")).status()}) {
      EXPECT_TRUE(Fails(status, "is in write-only memory"));
    }
  }
  const Tensor codes = AdoptedBuffer(L(kF32, {4, 32}, "q4_0"), CL_MEM_WRITE_ONLY);
  for (const char* format : {"q4_0", "q4_0_4x4", "ab"})
    EXPECT_TRUE(Fails(queue.Upload(codes, F(format)), "is in write-only memory"));
  const Tensor scales = AdoptedBuffer(L(kF32, {3, 1}), CL_MEM_WRITE_ONLY);
  const Tensor bytes = Must(queue.Allocate(L(kS8, {3, 8})));
  EXPECT_TRUE(
      Fails(queue.Reorder(x, Must(bytes.WithQuantization({scales}))), "is in write-only memory"));
}

// Setting a 4-bit element reads its word, which Oclgrind would report.
TEST(WriteOnlyMemory, TakesFourBitElements) {
  const Tensor host = Must(To(Iota(L(kU8, {4, 4})), {}, kU4));
  const Tensor out = AdoptedBuffer(L(kU4, {4, 4}, "ba"), CL_MEM_WRITE_ONLY);
  const Tensor turned = Must(Slice(out, 0, {}, {}, -1));
  Must(TestQueue().Reorder(Must(TestQueue().Upload(host, {})), turned));
  EXPECT_EQ(ValuesOf(Must(TestQueue().Download(turned))), ValuesOf(host));
}

TEST(AdoptedMemory, NamesTheFlagThatForbidsATransfer) {
  const Tensor host = Iota(L(kF32, {8}));
  const Tensor hidden = AdoptedBuffer(host.layout(), CL_MEM_HOST_NO_ACCESS);
  EXPECT_TRUE(Fails(TestQueue().Reorder(host, hidden), "forbids the host to write"));
  EXPECT_TRUE(Fails(TestQueue().Download(hidden), "forbids the host to read"));
  EXPECT_TRUE(Fails(TestQueue().Reorder(hidden, AdoptedBuffer(host.layout(), CL_MEM_READ_ONLY)),
                    "is read-only"));
}

TEST(AdoptedMemory, MayLieOverHostMemoryThatSuitsNoVector) {
  const Tensor all = Iota(L(kF32, {65}));
  const Tensor x =
      AdoptedBuffer(L(kF32, {64}), CL_MEM_USE_HOST_PTR, static_cast<float*>(all.data()) + 1);
  Must(TestQueue().Evaluate(x - 1, x));
  clFinish(TestQueue().get());
  EXPECT_EQ(ValuesOf(Must(Slice(all, 0, 1, {}))), ValuesOf(Iota(L(kF32, {64}))));
}

void ExpectNeitherSideStale(int pitch) {
  const Queue& queue = TestQueue();
  const Tensor host = Iota(L(kF32, {3, 8}, Cat("image2d(axis=1,pitch_bytes=", pitch, ")")));
  const Tensor image = Must(queue.ImageOver(host));
  const auto from = [&](double first) { return Iota(L(kF32, {3, 8}), first); };
  const auto on_host = [&] {
    clFinish(queue.get());
    return ValuesOf(host);
  };
  Must(Reorder(from(100), host));
  EXPECT_EQ(ValuesOf(Must(queue.Download(image))), ValuesOf(from(100)));
  Must(Reorder(from(200), host));
  Must(queue.Evaluate(image + 1, image));
  EXPECT_EQ(on_host(), ValuesOf(from(201)));
  Must(queue.Reorder(from(300), image));
  EXPECT_EQ(on_host(), ValuesOf(from(300)));

  // A write to one row keeps what the host put in the others.
  Must(Reorder(from(400), host));
  Must(queue.Reorder(Must(Slice(from(0), 0, 0, 1)), Must(Slice(image, 0, 0, 1))));
  EXPECT_EQ(on_host()[7], 7);
  EXPECT_EQ(on_host()[8], 408);

  // Two images over one memory overlap.
  Must(Reorder(from(0), host));
  Must(queue.Reorder(Must(Slice(Must(queue.ImageOver(host)), 0, {}, {}, -1)), image));
  EXPECT_EQ(on_host(), ValuesOf(Must(Slice(from(0), 0, {}, {}, -1))));

  // What the caller's own commands write is not lost, and Reorder carries it either way.
  const size_t first[3] = {};
  const size_t all[3] = {2, 3, 1};
  Must(Check(clEnqueueWriteImage(queue.get(), MemoryOf(image), CL_TRUE, first, all, 0, 0,
                                 from(500).data(), 0, nullptr, nullptr),
             "write"));
  Must(queue.Reorder(image, host));
  EXPECT_EQ(on_host(), ValuesOf(from(500)));
  Must(Reorder(from(600), host));
  Must(queue.Reorder(host, image));
  EXPECT_EQ(ValuesOf(Must(queue.Download(image))), ValuesOf(from(600)));

  // The host's changes still arrive by themselves, also at the caller's first use of a handle.
  Must(Reorder(from(700), host));
  Must(queue.Evaluate(image + 1, image));
  EXPECT_EQ(on_host(), ValuesOf(from(701)));
  Must(Reorder(from(800), host));
  EXPECT_EQ(ValuesOf(Must(queue.Download(image))), ValuesOf(from(800)));
  const Tensor second = Must(queue.ImageOver(host));
  Must(Reorder(from(900), host));
  const Tensor read = from(0);
  Must(Check(clEnqueueReadImage(queue.get(), MemoryOf(second), CL_TRUE, first, all, 0, 0,
                                read.data(), 0, nullptr, nullptr),
             "read"));
  EXPECT_EQ(ValuesOf(read), ValuesOf(from(900)));
}

TEST(ImageOverHostMemory, LeavesNeitherSideStale) { ExpectNeitherSideStale(32); }

TEST(ImageOverHostMemory, LeavesNeitherSideStaleWithAnOversizedPitch) {
  ExpectNeitherSideStale(64);
}

TEST(ImageOverHostMemory, LeavesNeitherSideStaleOnADeviceThatCachesIt) {
  const Pretending caching(driver.caches_host_memory);
  ExpectNeitherSideStale(32);
}

TEST(Queue, FlushesAnEventThatItHandsOutAndWaitsWhenDestroyed) {
  const Tensor x = Must(TestQueue().Upload(Iota(L(kF32, {8})), {}));
  const EventHandle gate(clCreateUserEvent(TestQueue().context(), nullptr));
  cl_event done = nullptr;
  std::jthread opener;
  {
    const Queue queue = Must(Queue::Wrap(TestQueue().get()));
    const int64_t flushes = driver.flushes;
    Must(queue.Evaluate(x + 1, x, {.wait = {gate.get()}, .done = &done}));
    EXPECT_EQ(driver.flushes, flushes + 1);
    EXPECT_FALSE(HasEnded(done));
    opener = std::jthread([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      clSetUserEventStatus(gate.get(), CL_COMPLETE);
    });
  }
  EXPECT_TRUE(HasEnded(EventHandle(done).get()));
}

TEST(ImageOverHostMemory, MayBeAMappedFile) {
  const Folder folder;
  const Tensor x = Iota(L(kF32, {3, 8}, "image2d(axis=1,pitch_bytes=32)"));
  Must(Save(folder / "a.tfmt", {{"x", x}}));
  const Tensor image =
      Must(TestQueue().ImageOver(Must(Must(Archive::Open(folder / "a.tfmt")).Get("x"))));
  EXPECT_EQ(ValuesOf(Must(TestQueue().Download(image))), ValuesOf(x));
}

}  // namespace
}  // namespace tfmt::opencl
