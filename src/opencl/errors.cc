#include "opencl/handle.h"

namespace tfmt::opencl {

absl::Status Check(cl_int code, std::string_view action) {
  if (code == CL_SUCCESS) return absl::OkStatus();
#define TFMT_NAMED(name) \
  { name, #name }
  constexpr std::pair<cl_int, std::string_view> kNames[] = {
      TFMT_NAMED(CL_DEVICE_NOT_AVAILABLE),
      TFMT_NAMED(CL_COMPILER_NOT_AVAILABLE),
      TFMT_NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
      TFMT_NAMED(CL_OUT_OF_RESOURCES),
      TFMT_NAMED(CL_OUT_OF_HOST_MEMORY),
      TFMT_NAMED(CL_IMAGE_FORMAT_NOT_SUPPORTED),
      TFMT_NAMED(CL_BUILD_PROGRAM_FAILURE),
      TFMT_NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
      TFMT_NAMED(CL_INVALID_VALUE),
      TFMT_NAMED(CL_INVALID_DEVICE),
      TFMT_NAMED(CL_INVALID_CONTEXT),
      TFMT_NAMED(CL_INVALID_COMMAND_QUEUE),
      TFMT_NAMED(CL_INVALID_MEM_OBJECT),
      TFMT_NAMED(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR),
      TFMT_NAMED(CL_INVALID_IMAGE_SIZE),
      TFMT_NAMED(CL_INVALID_IMAGE_DESCRIPTOR),
      TFMT_NAMED(CL_INVALID_ARG_VALUE),
      TFMT_NAMED(CL_INVALID_EVENT_WAIT_LIST),
      TFMT_NAMED(CL_INVALID_EVENT),
      TFMT_NAMED(CL_INVALID_OPERATION),
      TFMT_NAMED(CL_INVALID_BUFFER_SIZE)};
#undef TFMT_NAMED
  std::string name = Cat("error ", code);
  for (const auto& [known, text] : kNames) {
    if (known == code) name = text;
  }
  const bool exhausted = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES ||
                         code == CL_OUT_OF_HOST_MEMORY;
  return {exhausted ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          Cat("OpenCL cannot ", action, ": ", name)};
}

}  // namespace tfmt::opencl
