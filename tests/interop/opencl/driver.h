// A layer between tfmt and the OpenCL driver, which counts bytes and can act as another device.

#ifndef TFMT_TESTS_INTEROP_OPENCL_DRIVER_H_
#define TFMT_TESTS_INTEROP_OPENCL_DRIVER_H_

#include <cstdint>

namespace tfmt::opencl {

struct Driver {
  bool is_gpu = false;
  // An image that is made over host memory gets its own copy, as OpenCL allows. Only mapping and
  // unmapping carry bytes between the two.
  bool caches_host_memory = false;
  int64_t flushes = 0;
  // Of buffers.
  int64_t bytes_written = 0;
  int64_t bytes_read = 0;
};

inline Driver driver;

// Sets a flag of the driver while it lives.
class Pretending {
 public:
  explicit Pretending(bool& flag) : flag_(flag) { flag_ = true; }
  Pretending(const Pretending&) = delete;
  Pretending& operator=(const Pretending&) = delete;
  ~Pretending() { flag_ = false; }

 private:
  bool& flag_;
};

}  // namespace tfmt::opencl

#endif  // TFMT_TESTS_INTEROP_OPENCL_DRIVER_H_
