// Finding devices, and what they can do.

#include <algorithm>

#include "opencl/handle.h"

namespace tfmt::opencl {
namespace {

template <typename Get, typename Object>
std::string TextOf(Get get, Object object, cl_uint key) {
  size_t size = 0;
  if (get(object, key, 0, nullptr, &size) != CL_SUCCESS) return "";
  std::vector<char> text(size + 1);
  get(object, key, size, text.data(), nullptr);
  return std::string(Trim(text.data()));
}

}  // namespace

absl::StatusOr<DeviceInfo> DescribeDevice(cl_device_id device) {
  const auto number = [&]<typename T>(T /*type*/, cl_uint key) {
    return static_cast<int64_t>(InfoOf<T>(clGetDeviceInfo, device, key));
  };
  const auto platform = InfoOf<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  if (platform == nullptr) return Check(CL_INVALID_DEVICE, "describe the device");
  DeviceInfo info = {device, TextOf(clGetDeviceInfo, device, CL_DEVICE_NAME),
                     TextOf(clGetPlatformInfo, platform, CL_PLATFORM_NAME),
                     TextOf(clGetDeviceInfo, device, CL_DEVICE_VERSION)};
  info.doubles = number(cl_device_fp_config{}, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  info.max_allocation_bytes = number(cl_ulong{}, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  if (number(cl_bool{}, CL_DEVICE_IMAGE_SUPPORT) == 0) return info;
  // Both count pixels. They are 0, or unknown to OpenCL 1.2, where images cannot lie over buffers.
  const int64_t pitch = number(cl_uint{}, CL_DEVICE_IMAGE_PITCH_ALIGNMENT);
  info.base_alignment_pixels = number(cl_uint{}, CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT);
  info.images_over_buffers = pitch > 0;
  info.images = {std::max<int64_t>(pitch, 1), number(size_t{}, CL_DEVICE_IMAGE2D_MAX_WIDTH),
                 number(size_t{}, CL_DEVICE_IMAGE2D_MAX_HEIGHT)};
  return info;
}

absl::StatusOr<std::vector<DeviceInfo>> ListDevices() {
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) {
    return absl::NotFoundError(
        "there is no OpenCL platform; install your GPU's OpenCL driver, or PoCL (Debian's "
        "pocl-opencl-icd) to use the CPU");
  }
  std::vector<cl_platform_id> platforms(count);
  TFMT_RETURN_IF_ERROR(
      Check(clGetPlatformIDs(count, platforms.data(), nullptr), "list its platforms"));
  std::vector<DeviceInfo> all;
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> devices(count);
    TFMT_RETURN_IF_ERROR(
        Check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr),
              "list its devices"));
    for (cl_device_id device : devices) {
      TFMT_ASSIGN_OR_RETURN(all.emplace_back(), DescribeDevice(device));
    }
  }
  if (!all.empty()) return all;
  return absl::NotFoundError(Cat("the OpenCL platform ",
                                 Quoted(TextOf(clGetPlatformInfo, platforms[0], CL_PLATFORM_NAME)),
                                 " has no device"));
}

}  // namespace tfmt::opencl
