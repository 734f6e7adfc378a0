// The linker sends calls of clName to __wrap_clName, and calls of __real_clName to the driver.

#include "driver.h"

#include <map>
#include <mutex>

#include "tfmt/opencl.h"

#define TFMT_INTERCEPT(name)                            \
  decltype(cl##name) Real##name asm("__real_cl" #name); \
  decltype(cl##name) Our##name asm("__wrap_cl" #name)

namespace tfmt::opencl {
namespace {

struct CachedImage {
  void* host;
  size_t pitch;
  size_t region[3];
  cl_map_flags mapped_for = 0;
};

std::mutex cache_mutex;  // The driver may destroy an image on a thread of its own.
std::map<cl_mem, CachedImage> cached_images;
constexpr size_t kCorner[3] = {};
constexpr cl_mem_flags kUseOrCopy = CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;

void Forget(cl_mem image, void* /*unused*/) {
  const std::lock_guard lock(cache_mutex);
  cached_images.erase(image);
}

CachedImage* Cached(cl_mem image) {
  const std::lock_guard lock(cache_mutex);
  const auto found = cached_images.find(image);
  return found == cached_images.end() ? nullptr : &found->second;
}

}  // namespace

TFMT_INTERCEPT(GetDeviceInfo);
cl_int OurGetDeviceInfo(cl_device_id device, cl_device_info key, size_t size, void* value,
                        size_t* used) {
  const cl_int code = RealGetDeviceInfo(device, key, size, value, used);
  if (driver.is_gpu && key == CL_DEVICE_TYPE)
    *static_cast<cl_device_type*>(value) = CL_DEVICE_TYPE_GPU;
  return code;
}

TFMT_INTERCEPT(Flush);
cl_int OurFlush(cl_command_queue queue) {
  ++driver.flushes;
  return RealFlush(queue);
}

TFMT_INTERCEPT(CreateImage);
cl_mem OurCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                      const cl_image_desc* size, void* host, cl_int* code) {
  const bool caches = driver.caches_host_memory && (flags & CL_MEM_USE_HOST_PTR) != 0;
  if (caches) flags ^= kUseOrCopy;
  cl_mem image = RealCreateImage(context, flags, format, size, host, code);
  if (!caches) return image;
  const std::lock_guard lock(cache_mutex);
  cached_images[image] = {host, size->image_row_pitch, {size->image_width, size->image_height, 1}};
  clSetMemObjectDestructorCallback(image, Forget, nullptr);
  return image;
}

TFMT_INTERCEPT(GetMemObjectInfo);
cl_int OurGetMemObjectInfo(cl_mem memory, cl_mem_info key, size_t size, void* value, size_t* used) {
  const cl_int code = RealGetMemObjectInfo(memory, key, size, value, used);
  if (const CachedImage* own = Cached(memory)) {
    if (key == CL_MEM_HOST_PTR) *static_cast<void**>(value) = own->host;
    if (key == CL_MEM_FLAGS) *static_cast<cl_mem_flags*>(value) ^= kUseOrCopy;
  }
  return code;
}

TFMT_INTERCEPT(EnqueueMapImage);
void* OurEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocks, cl_map_flags flags,
                         const size_t* origin, const size_t* region, size_t* pitch, size_t* slice,
                         cl_uint count, const cl_event* wait, cl_event* done, cl_int* code) {
  CachedImage* own = Cached(image);
  if (own == nullptr) {
    return RealEnqueueMapImage(queue, image, blocks, flags, origin, region, pitch, slice, count,
                               wait, done, code);
  }
  own->mapped_for = flags;
  *code = flags == CL_MAP_WRITE_INVALIDATE_REGION
              ? clEnqueueMarkerWithWaitList(queue, count, wait, done)
              : clEnqueueReadImage(queue, image, blocks, kCorner, own->region, own->pitch, 0,
                                   own->host, count, wait, done);
  return own->host;
}

TFMT_INTERCEPT(EnqueueUnmapMemObject);
cl_int OurEnqueueUnmapMemObject(cl_command_queue queue, cl_mem memory, void* mapped, cl_uint count,
                                const cl_event* wait, cl_event* done) {
  const CachedImage* own = Cached(memory);
  if (own == nullptr) return RealEnqueueUnmapMemObject(queue, memory, mapped, count, wait, done);
  if (own->mapped_for == CL_MAP_READ) return clEnqueueMarkerWithWaitList(queue, count, wait, done);
  return clEnqueueWriteImage(queue, memory, CL_FALSE, kCorner, own->region, own->pitch, 0,
                             own->host, count, wait, done);
}

TFMT_INTERCEPT(EnqueueWriteBuffer);
cl_int OurEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                             size_t size, const void* bytes, cl_uint count, const cl_event* wait,
                             cl_event* done) {
  driver.bytes_written += static_cast<int64_t>(size);
  return RealEnqueueWriteBuffer(queue, buffer, blocks, offset, size, bytes, count, wait, done);
}

TFMT_INTERCEPT(EnqueueReadBuffer);
cl_int OurEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset,
                            size_t size, void* bytes, cl_uint count, const cl_event* wait,
                            cl_event* done) {
  driver.bytes_read += static_cast<int64_t>(size);
  return RealEnqueueReadBuffer(queue, buffer, blocks, offset, size, bytes, count, wait, done);
}

}  // namespace tfmt::opencl
