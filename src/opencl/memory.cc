#include "opencl/memory.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/type_info.h"

namespace tfmt::opencl {
namespace {

// A float that OpenCL lacks lies in an image as its bits.
absl::StatusOr<cl_channel_type> ChannelFor(DType dtype) {
  if (dtype == DType::kF32) return CL_FLOAT;
  if (dtype == DType::kF16) return CL_HALF_FLOAT;
  const bool with_sign = IsSigned(dtype) && !IsFloat(dtype);
  if (BitWidth(dtype) == 8) return with_sign ? CL_SIGNED_INT8 : CL_UNSIGNED_INT8;
  if (BitWidth(dtype) == 16) return with_sign ? CL_SIGNED_INT16 : CL_UNSIGNED_INT16;
  if (BitWidth(dtype) == 32) return with_sign ? CL_SIGNED_INT32 : CL_UNSIGNED_INT32;
  return absl::UnimplementedError(
      Cat("OpenCL has no pixels of ", dtype, "; place the tensor in a buffer"));
}

bool IsWithin(const ImageGeometry& image, const ImageLimits& limits) {
  return image.width <= limits.width && image.height <= limits.height;
}

std::string AxisThatFits(const Layout& layout, const ImageLimits& limits) {
  for (int axis = 1; axis <= layout.rank(); ++axis) {
    FormatParams params = layout.format()->params();
    params["axis"] = Cat(axis);
    const absl::StatusOr<Format> format = MakeFormat(layout.format()->kind(), params);
    const absl::StatusOr<Layout> other =
        format.ok() ? Layout::Create(layout.dtype(), layout.shape(), *format) : format.status();
    if (!other.ok()) continue;
    if (const ImageGeometry image = *GetImageGeometry(*other); IsWithin(image, limits)) {
      return Cat("axis=", axis, " would fit, with ", image.width, " x ", image.height);
    }
  }
  return "no axis would fit, so split the tensor or place it in a buffer";
}

absl::StatusOr<ImageGeometry> GeometryOn(const DeviceInfo& device, const Layout& layout) {
  TFMT_ASSIGN_OR_RETURN(const ImageGeometry image, GetImageGeometry(layout));
  if (layout.offset() != 0)
    return Invalid(layout.ToString(), " does not start at an image's first pixel");
  if (device.images.width == 0)
    return absl::UnimplementedError(
        Cat(Printable(device.name), " has no images; place the tensor in a buffer"));
  if (IsWithin(image, device.images)) return image;
  return absl::OutOfRangeError(Cat(layout.ToString(), " needs an image of ", image.width, " x ",
                                   image.height, " pixels, and ", Printable(device.name), " takes ",
                                   device.images.width, " x ", device.images.height, "; ",
                                   AxisThatFits(layout, device.images)));
}

// Over `host` or `buffer`, if there is one.
absl::StatusOr<MemoryHandle> NewImage(const QueueState& state, const Layout& layout,
                                      cl_mem_flags flags, void* host, cl_mem buffer) {
  TFMT_ASSIGN_OR_RETURN(const ImageGeometry image, GeometryOn(state.device(), layout));
  TFMT_ASSIGN_OR_RETURN(const cl_channel_type channel, ChannelFor(layout.dtype()));
  const cl_image_format format = {CL_RGBA, channel};
  cl_image_desc description = {};
  description.image_type = CL_MEM_OBJECT_IMAGE2D;
  description.image_width = image.width;
  description.image_height = image.height;
  description.image_row_pitch = host != nullptr || buffer != nullptr ? image.row_pitch : 0;
  description.buffer = buffer;
  cl_int code = CL_SUCCESS;
  MemoryHandle handle(clCreateImage(state.context(), flags, &format, &description, host, &code));
  TFMT_RETURN_IF_ERROR(Check(code, Cat("make an image for ", layout.ToString())));
  return handle;
}

absl::Status DescribeImage(const Layout& layout, Memory& memory) {
  cl_mem image = memory.handle.get();
  TFMT_ASSIGN_OR_RETURN(const ImageGeometry needed, GetImageGeometry(layout));
  TFMT_ASSIGN_OR_RETURN(const cl_channel_type channel, ChannelFor(layout.dtype()));
  const auto format = InfoOf<cl_image_format>(clGetImageInfo, image, CL_IMAGE_FORMAT);
  const bool normalized =
      layout.dtype() == DType::kU8 && format.image_channel_data_type == CL_UNORM_INT8;
  if (format.image_channel_order != CL_RGBA ||
      (format.image_channel_data_type != channel && !normalized)) {
    return Invalid("the image's pixels are not RGBA of ", layout.dtype());
  }
  const auto width = static_cast<int64_t>(InfoOf<size_t>(clGetImageInfo, image, CL_IMAGE_WIDTH));
  const auto height = static_cast<int64_t>(InfoOf<size_t>(clGetImageInfo, image, CL_IMAGE_HEIGHT));
  if (layout.offset() != 0 || width < needed.width || height < needed.height) {
    return Invalid(layout.ToString(), " needs ", needed.width, " x ", needed.height,
                   " pixels from the first, and the image has ", width, " x ", height);
  }
  memory.addressing = {needed.row_pitch * 8 / BitWidth(layout.dtype()), needed.width * 4,
                       format.image_channel_data_type};
  memory.height = needed.height;
  memory.size_bytes = needed.row_pitch * needed.height;
  return absl::OkStatus();
}

// Null if the tensor is on the host, or in another kind of device memory.
const Memory* OpenCLMemory(const Tensor& tensor) {
  const DeviceMemory* device = tensor.storage().device;
  return device != nullptr && HasTypeInfo(*device) ? dynamic_cast<const Memory*>(device) : nullptr;
}

}  // namespace

std::string Memory::Describe() const {
  return Cat("an OpenCL ", is_image() ? "image" : "buffer", " on ", Printable(device));
}

bool Memory::Overlaps(const Memory& other) const {
  const std::less<> before;
  return root == other.root ||
         (host != nullptr && other.host != nullptr && before(host, other.host + other.size_bytes) &&
          before(other.host, host + size_bytes));
}

cl_mem MemoryOf(const Tensor& tensor) {
  const Memory* memory = OpenCLMemory(tensor);
  if (memory == nullptr) return nullptr;
  if (memory->mirror && !memory->mirror->Share().ok()) return nullptr;
  return memory->handle.get();
}

absl::StatusOr<const Memory*> MemoryIn(const QueueState& state, const Tensor& tensor) {
  const Memory* memory = OpenCLMemory(tensor);
  if (memory != nullptr && memory->context == state.context()) return memory;
  return absl::FailedPreconditionError(Cat(
      tensor.layout().ToString(), memory == nullptr ? " is not in OpenCL's memory; upload it first"
                                                    : " is in another OpenCL context"));
}

absl::StatusOr<const Memory*> InputMemory(const QueueState& state, const Tensor& tensor) {
  TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, tensor));
  if ((memory->flags & CL_MEM_WRITE_ONLY) == 0) return memory;
  return absl::FailedPreconditionError(
      Cat("the input ", tensor.layout().ToString(),
          " is in write-only memory, which a kernel cannot read; make it with CL_MEM_READ_WRITE"));
}

absl::StatusOr<const Memory*> DestinationMemory(const QueueState& state, const Tensor& tensor) {
  TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, tensor));
  if (tensor.storage().writable) return memory;
  return absl::FailedPreconditionError(
      Cat("the destination ", tensor.layout().ToString(), " is read-only"));
}

absl::StatusOr<MemoryHandle> NewBuffer(const QueueState& state, int64_t bytes) {
  if (bytes > state.device().max_allocation_bytes) {
    return absl::ResourceExhaustedError(Cat("a buffer of ", bytes, " bytes is past the limit of ",
                                            state.device().max_allocation_bytes, " on ",
                                            Printable(state.device().name)));
  }
  cl_int code = CL_SUCCESS;
  // Kernels change 4-bit elements a word at a time.
  MemoryHandle handle(clCreateBuffer(state.context(), CL_MEM_READ_WRITE,
                                     RoundUp(std::max<int64_t>(bytes, 1), 4), nullptr, &code));
  TFMT_RETURN_IF_ERROR(Check(code, Cat("make a buffer of ", bytes, " bytes")));
  return handle;
}

absl::StatusOr<Tensor> NewTensor(const QueueState& state, const Layout& layout,
                                 Placement placement) {
  // OpenCL has no empty images.
  const bool image = placement == Placement::kByFormat && layout.element_count() > 0 &&
                     GetImageGeometry(layout).ok();
  TFMT_ASSIGN_OR_RETURN(MemoryHandle handle,
                        image ? NewImage(state, layout, CL_MEM_READ_WRITE, nullptr, nullptr)
                              : NewBuffer(state, layout.byte_range().second));
  return AdoptMemory(state, std::move(handle), layout);
}

absl::StatusOr<Tensor> AdoptMemory(const QueueState& state, MemoryHandle handle,
                                   const Layout& layout) {
  auto memory = std::make_shared<Memory>();
  cl_mem own = memory->root = handle.get();
  memory->handle = std::move(handle);
  memory->context = InfoOf<cl_context>(clGetMemObjectInfo, own, CL_MEM_CONTEXT);
  memory->device = state.device().name;
  if (memory->context != state.context())
    return Invalid("the memory does not belong to this queue's context");
  while (cl_mem parent =
             InfoOf<cl_mem>(clGetMemObjectInfo, memory->root, CL_MEM_ASSOCIATED_MEMOBJECT))
    memory->root = parent;
  memory->flags = InfoOf<cl_mem_flags>(clGetMemObjectInfo, own, CL_MEM_FLAGS);
  if ((memory->flags & CL_MEM_USE_HOST_PTR) != 0)
    memory->host = InfoOf<const std::byte*>(clGetMemObjectInfo, own, CL_MEM_HOST_PTR);
  const auto type = InfoOf<cl_mem_object_type>(clGetMemObjectInfo, own, CL_MEM_TYPE);
  if (type == CL_MEM_OBJECT_IMAGE2D) {
    TFMT_RETURN_IF_ERROR(DescribeImage(layout, *memory));
  } else if (type == CL_MEM_OBJECT_BUFFER) {
    memory->size_bytes = static_cast<int64_t>(InfoOf<size_t>(clGetMemObjectInfo, own, CL_MEM_SIZE));
    constexpr uintptr_t kWidestVector = 128;
    memory->addressing.aligned = reinterpret_cast<uintptr_t>(memory->host) % kWidestVector == 0;
  } else {
    return Invalid("the memory is neither a buffer nor a 2-D image");
  }
  const bool writable = (memory->flags & CL_MEM_READ_ONLY) == 0;
  return Tensor::Wrap(layout, {nullptr, memory->size_bytes, writable, memory, memory.get()});
}

absl::StatusOr<Tensor> NewImageOver(const QueueState& state, const Tensor& tensor) {
  const Layout& layout = tensor.layout();
  const Storage& storage = tensor.storage();
  TFMT_ASSIGN_OR_RETURN(const ImageGeometry image, GeometryOn(state.device(), layout));
  if (storage.size_bytes < image.row_pitch * image.height)
    return Invalid("the memory of ", layout.ToString(), " ends inside its last row");
  cl_mem_flags access = storage.writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY;
  MemoryHandle handle;
  if (storage.device == nullptr) {
    TFMT_ASSIGN_OR_RETURN(
        handle, NewImage(state, layout, access | CL_MEM_USE_HOST_PTR, storage.data, nullptr));
    TFMT_RETURN_IF_ERROR(KeepWhileInUse(handle.get(), storage));
  } else {
    TFMT_ASSIGN_OR_RETURN(const Memory* memory, MemoryIn(state, tensor));
    if (memory->is_image()) return tensor;
    const DeviceInfo& device = state.device();
    if (!device.images_over_buffers)
      return absl::UnimplementedError(Cat(
          Printable(device.name), " cannot make an image over a buffer; reorder into an image"));
    if (image.row_pitch % (device.images.pitch_pixels * BitWidth(layout.dtype()) / 2) != 0) {
      return Invalid("the row pitch of ", image.row_pitch,
                     " bytes is not a multiple of the device's ", device.images.pitch_pixels,
                     " pixels");
    }
    if ((memory->flags & CL_MEM_WRITE_ONLY) != 0) access = CL_MEM_WRITE_ONLY;
    TFMT_ASSIGN_OR_RETURN(handle, NewImage(state, layout, access, nullptr, memory->handle.get()));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor bare, AdoptMemory(state, std::move(handle), layout));
  if (storage.device == nullptr) {
    const Memory& memory = *OpenCLMemory(bare);
    memory.mirror = std::make_unique<HostMirror>(
        memory, state.queue(), memory.addressing.row * BitWidth(layout.dtype()) / 8);
  }
  return tensor.Rebind(bare.storage());
}

}  // namespace tfmt::opencl
