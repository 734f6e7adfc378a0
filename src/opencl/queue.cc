#include <algorithm>
#include <bit>

#include "opencl/operations.h"
#include "tfmt/reorder.h"

namespace tfmt::opencl {
namespace {

// `bare` with the attributes that tfmt::To would keep.
absl::StatusOr<Tensor> Like(const Tensor& model, absl::StatusOr<Tensor> bare) {
  TFMT_RETURN_IF_ERROR(bare.status());
  if (model.compute_dtype() != model.dtype()) bare = bare->WithComputeDType(model.compute_dtype());
  if (model.quantization() != nullptr && model.dtype() == bare->dtype())
    bare = bare->WithQuantization(*model.quantization());
  return bare.ok() ? bare->WithAxisNames(model.axis_names()) : bare;
}

absl::StatusOr<Tensor> Uploaded(QueueState& state, const Tensor& source, const Layout& layout,
                                const Events& events) {
  TFMT_ASSIGN_OR_RETURN(const Tensor bare, NewTensor(state, layout, Placement::kByFormat));
  // The stored numbers go as they are, and so with no copy on the host if the layouts agree.
  Tensor sent = source.dtype() == layout.dtype() ? source.WithoutQuantization() : source;
  Commands commands = state.NewCommands(events);
  if (source.storage().device == nullptr) {
    if (layout.is_encoded()) {
      TFMT_ASSIGN_OR_RETURN(sent, To(sent, layout));
    }
    TFMT_RETURN_IF_ERROR(CopyToDevice(state, sent, bare, commands));
  } else {
    if (KeepsFields(sent, bare))
      TFMT_RETURN_IF_ERROR(ClearBytes(MemoryOf(bare), layout.byte_range(), commands));
    TFMT_RETURN_IF_ERROR(ReorderOnDevice(state, sent, bare, commands));
  }
  TFMT_RETURN_IF_ERROR(commands.Finish());
  return Like(source, bare);
}

std::vector<Layout> LayoutsOf(const StoredTensor& stored) {
  std::vector<Layout> layouts = {stored.layout};
  for (const StoredVariant& variant : stored.other_variants) layouts.push_back(variant.layout);
  return layouts;
}

// An image of its own takes rows of any pitch. The device's alignment only chooses between images.
Layout LayoutForDevice(const StoredTensor& stored, int64_t pitch_pixels) {
  std::vector<Layout> images = LayoutsOf(stored);
  std::erase_if(images, [](const Layout& layout) { return !GetImageGeometry(layout).ok(); });
  for (const Layout& layout : images) {
    if (GetImageGeometry(layout)->row_pitch * 2 % (pitch_pixels * BitWidth(layout.dtype())) == 0)
      return layout;
  }
  return images.empty() ? stored.layout : images[0];
}

// Whether the archive could give `wanted` only by decoding.
bool NeedsDecoding(const StoredTensor& stored, Format wanted) {
  return stored.layout.is_encoded() && !wanted.is_encoded() &&
         std::ranges::all_of(LayoutsOf(stored), &Layout::is_encoded);
}

absl::StatusOr<Layout> LayoutLike(const Tensor& source, Format format, std::optional<DType> dtype) {
  return Layout::Create(dtype.value_or(format.is_encoded() ? DType::kF32 : source.dtype()),
                        source.shape(), format);
}

}  // namespace

absl::StatusOr<Queue> Queue::Wrap(cl_command_queue queue,
                                  const std::optional<ImageLimits>& limits) {
  TFMT_RETURN_IF_ERROR(Check(
      queue == nullptr ? CL_INVALID_COMMAND_QUEUE : clRetainCommandQueue(queue), "use the queue"));
  QueueHandle retained(queue);
  cl_context context = InfoOf<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT);
  TFMT_RETURN_IF_ERROR(Check(clRetainContext(context), "use the queue's context"));
  ContextHandle retained_context(context);
  TFMT_ASSIGN_OR_RETURN(DeviceInfo device, DescribeDevice(InfoOf<cl_device_id>(
                                               clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE)));
  if (limits) {
    if (limits->pitch_pixels < 1 ||
        !std::has_single_bit(static_cast<uint64_t>(limits->pitch_pixels))) {
      return Invalid("a pitch alignment must be a power of two, not ", limits->pitch_pixels);
    }
    const ImageLimits& own = device.images;
    device.images = {std::max(own.pitch_pixels, limits->pitch_pixels),
                     std::min(own.width, limits->width), std::min(own.height, limits->height)};
  }
  return Queue(std::make_shared<QueueState>(std::move(retained), std::move(retained_context),
                                            std::move(device)));
}

absl::StatusOr<Queue> Queue::Open(cl_device_id device) {
  if (device == nullptr) {
    TFMT_ASSIGN_OR_RETURN(const std::vector<DeviceInfo> all, ListDevices());
    const auto gpu = std::find_if(all.begin(), all.end(), [](const DeviceInfo& info) {
      return (InfoOf<cl_device_type>(clGetDeviceInfo, info.id, CL_DEVICE_TYPE) &
              CL_DEVICE_TYPE_GPU) != 0;
    });
    device = gpu == all.end() ? all[0].id : gpu->id;
  }
  cl_int code = CL_SUCCESS;
  const ContextHandle context(clCreateContext(nullptr, 1, &device, nullptr, nullptr, &code));
  TFMT_RETURN_IF_ERROR(Check(code, "make a context"));
  const QueueHandle queue(clCreateCommandQueue(context.get(), device, 0, &code));
  TFMT_RETURN_IF_ERROR(Check(code, "make a queue"));
  return Wrap(queue.get());
}

cl_command_queue Queue::get() const { return state_->queue(); }
cl_context Queue::context() const { return state_->context(); }
const DeviceInfo& Queue::device() const { return state_->device(); }

absl::StatusOr<Format> Queue::ImageFormat(std::string_view params) const {
  return ParseFormat(Cat("image2d(", params, ",pitch_pixels=",
                         std::max<int64_t>(device().images.pitch_pixels, 1), ")"));
}

absl::StatusOr<Tensor> Queue::Allocate(const Layout& layout, Placement placement) const {
  return NewTensor(*state_, layout, placement);
}

absl::StatusOr<Tensor> Queue::Adopt(cl_mem memory, const Layout& layout) const {
  TFMT_RETURN_IF_ERROR(Check(memory == nullptr ? CL_INVALID_MEM_OBJECT : clRetainMemObject(memory),
                             "use the memory"));
  return AdoptMemory(*state_, MemoryHandle(memory), layout);
}

absl::StatusOr<Tensor> Queue::ImageOver(const Tensor& tensor) const {
  return NewImageOver(*state_, tensor);
}

absl::Status Queue::Reorder(const Tensor& source, const Tensor& destination,
                            const Events& events) const {
  if (source.shape() != destination.shape()) {
    return Invalid("Reorder: source shape ", source.shape(), " differs from destination shape ",
                   destination.shape());
  }
  Commands commands = state_->NewCommands(events);
  TFMT_RETURN_IF_ERROR(source.storage().device == nullptr
                           ? CopyToDevice(*state_, source, destination, commands)
                       : destination.storage().device == nullptr
                           ? CopyToHost(*state_, source, destination, commands)
                           : ReorderOnDevice(*state_, source, destination, commands));
  return commands.Finish();
}

absl::Status Queue::Evaluate(const Expr& expression, const Tensor& out,
                             const Events& events) const {
  Commands commands = state_->NewCommands(events);
  TFMT_RETURN_IF_ERROR(EvaluateOnDevice(*state_, expression, out, commands));
  return commands.Finish();
}

absl::StatusOr<Tensor> Queue::Upload(const Tensor& source, Format format,
                                     std::optional<DType> dtype, const Events& events) const {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, LayoutLike(source, format, dtype));
  return Uploaded(*state_, source, layout, events);
}

absl::StatusOr<Tensor> Queue::Download(const Tensor& source, Format format,
                                       std::optional<DType> dtype, const Events& events) const {
  TFMT_ASSIGN_OR_RETURN(const Layout layout, LayoutLike(source, format, dtype));
  Commands commands = state_->NewCommands(events);
  TFMT_ASSIGN_OR_RETURN(const Tensor fetched, Fetch(*state_, source, commands));
  TFMT_ASSIGN_OR_RETURN(Tensor result, Like(fetched, Tensor::Empty(layout)));
  TFMT_RETURN_IF_ERROR(tfmt::Reorder(fetched, result));
  TFMT_RETURN_IF_ERROR(commands.Finish());
  return result;
}

absl::StatusOr<LoadedTensor> Queue::Load(const Archive& archive, std::string_view name,
                                         std::optional<Format> wanted, const Events& events) const {
  TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, archive.Describe(name));
  const Layout suited = LayoutForDevice(stored, std::max<int64_t>(device().images.pitch_pixels, 1));
  const bool decodes = wanted && NeedsDecoding(stored, *wanted);
  TFMT_ASSIGN_OR_RETURN(const LoadedTensor host, wanted && !decodes ? archive.Get(name, *wanted)
                                                                    : archive.Get(name, suited));
  TFMT_ASSIGN_OR_RETURN(Tensor tensor, Within(Cat("tensor ", Quoted(name)),
                                              decodes ? Upload(host.tensor, *wanted, {}, events)
                                                      : Uploaded(*state_, host.tensor,
                                                                 host.tensor.layout(), events)));
  return LoadedTensor{std::move(tensor), host.copied || decodes};
}

}  // namespace tfmt::opencl
