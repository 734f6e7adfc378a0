// OpenCL's objects and errors, in C++.

#ifndef TFMT_OPENCL_HANDLE_H_
#define TFMT_OPENCL_HANDLE_H_

#include <memory>

#include "base/status.h"
#include "tfmt/opencl.h"

namespace tfmt::opencl {

template <auto kRelease>
struct Releaser {
  template <typename T>
  void operator()(T* object) const {
    kRelease(object);
  }
};

template <typename T, auto kRelease>
using Handle = std::unique_ptr<std::remove_pointer_t<T>, Releaser<kRelease>>;

using ContextHandle = Handle<cl_context, clReleaseContext>;
using QueueHandle = Handle<cl_command_queue, clReleaseCommandQueue>;
using MemoryHandle = Handle<cl_mem, clReleaseMemObject>;
using ProgramHandle = Handle<cl_program, clReleaseProgram>;
using KernelHandle = Handle<cl_kernel, clReleaseKernel>;
using EventHandle = Handle<cl_event, clReleaseEvent>;

// "OpenCL cannot make an image: CL_INVALID_IMAGE_SIZE"
absl::Status Check(cl_int code, std::string_view action);

// What one of the clGet...Info functions says, or zero if it refuses.
template <typename T, typename Get, typename Object>
T InfoOf(Get get, Object object, cl_uint key) {
  T value = {};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some answers are pointers.
  return get(object, key, sizeof(T), &value, nullptr) == CL_SUCCESS ? value : T{};
}

// Whether the event's command has completed or failed.
inline bool HasEnded(cl_event event) {
  return InfoOf<cl_int>(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) <= CL_COMPLETE;
}

absl::StatusOr<DeviceInfo> DescribeDevice(cl_device_id device);

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_HANDLE_H_
