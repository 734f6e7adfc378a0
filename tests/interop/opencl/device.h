// The device that the tests run on. Every kernel takes a while to build, so by default the tests
// draw few cases. TFMT_TRIALS multiplies their number, and from 2 on they try every encoding.

#ifndef TFMT_TESTS_INTEROP_OPENCL_DEVICE_H_
#define TFMT_TESTS_INTEROP_OPENCL_DEVICE_H_

#include <iostream>

#include "driver.h"
#include "opencl/handle.h"
#include "support/random.h"

namespace tfmt::opencl {

inline int Trials(int count) {
  const char* factor = std::getenv("TFMT_TRIALS");
  return count * static_cast<int>(ParseInteger(factor == nullptr ? "1" : factor).value_or(1));
}

// Without a device the tests fail: tools/check installs PoCL.
inline const Queue& TestQueue() {
  static const auto& queue = *[] {
    const auto* opened = new Queue(Must(Queue::Open()));
    std::cout << "Device: " << opened->device().name << ", " << opened->device().version << "\n";
    return opened;
  }();
  return queue;
}

// The same command queue, with the kernels that a GPU gets.
inline const Queue& GpuQueue() {
  static const auto& queue = *[] {
    cl_command_queue own = TestQueue().get();
    const Pretending gpu(driver.is_gpu);
    return new Queue(Must(Queue::Wrap(own)));
  }();
  return queue;
}

inline const Queue& EitherQueue(Random& random) {
  return random.OneIn(2) ? GpuQueue() : TestQueue();
}

// An RGBA image such as a caller would make.
inline MemoryHandle OwnImage(cl_mem_flags flags, cl_channel_type channel, size_t width,
                             size_t height) {
  const cl_image_format pixels = {CL_RGBA, channel};
  cl_image_desc size = {};
  size.image_type = CL_MEM_OBJECT_IMAGE2D;
  size.image_width = width;
  size.image_height = height;
  return MemoryHandle(
      clCreateImage(TestQueue().context(), flags, &pixels, &size, nullptr, nullptr));
}

// A host tensor, and one with the same layout and bytes on the device.
struct Twins {
  // `whole` is the tensor that `host` is a view of, if the device is to hold an image.
  static Twins Of(const Tensor& host, const std::optional<Tensor>& whole = {}) {
    const Tensor all =
        whole ? *whole : Must(Tensor::Wrap(L(kU8, {host.storage().size_bytes}), host.storage()));
    const Tensor device_all = Must(TestQueue().Upload(all, all.format()));
    return {host, Must(host.Rebind(device_all.storage())), all, device_all};
  }

  // With the bytes around a view, and the padding in a buffer.
  testing::AssertionResult Agree() const {
    const Tensor back = Must(TestQueue().Download(device_all, all.format()));
    return SameBuffer(Must(host.Rebind(back.storage())), host);
  }

  Tensor host;
  Tensor device;
  Tensor all;
  Tensor device_all;
};

}  // namespace tfmt::opencl

#endif  // TFMT_TESTS_INTEROP_OPENCL_DEVICE_H_
