// The device that the tests run on.

#ifndef TFMT_TESTS_INTEROP_OPENCL_DEVICE_H_
#define TFMT_TESTS_INTEROP_OPENCL_DEVICE_H_

#include "interop/opencl/handle.h"
#include "support/random.h"

namespace tfmt::opencl {

// Without a device the tests fail: tools/check installs PoCL.
inline const Queue& TestQueue() {
  static const auto& queue = *new Queue(Must(Queue::Open()));
  return queue;
}

}  // namespace tfmt::opencl

#endif  // TFMT_TESTS_INTEROP_OPENCL_DEVICE_H_
