// tfmt devices.

#include "cli/commands.h"
#include "cli/terminal.h"
#ifdef TFMT_WITH_OPENCL
#include "tfmt/opencl.h"
#endif

namespace tfmt::cli {

#ifdef TFMT_WITH_OPENCL
void ListDevices(const Arguments& arguments) {
  const std::vector<opencl::DeviceInfo> devices = Unwrap(opencl::ListDevices());
  std::vector<Json> described;
  for (const opencl::DeviceInfo& device : devices) {
    const ImageLimits& images = device.images;
    described.push_back(Json::Object({{"name", device.name},
                                      {"platform", device.platform},
                                      {"version", device.version},
                                      {"pitch_pixels", images.pitch_pixels},
                                      {"base_alignment_pixels", device.base_alignment_pixels},
                                      {"max_image_width", images.width},
                                      {"max_image_height", images.height},
                                      {"images_over_buffers", device.images_over_buffers},
                                      {"doubles", device.doubles},
                                      {"max_allocation_bytes", device.max_allocation_bytes}}));
    if (arguments.json) continue;
    PrintLine(Cat(Printable(device.name), " (", Printable(device.platform), ")"));
    PrintTable(
        {{"  version", Printable(device.version)},
         {"  largest image",
          images.width == 0 ? "it has none" : Cat(images.width, " x ", images.height, " pixels")},
         {"  pitch alignment", CountText(images.pitch_pixels, "pixel")},
         {"  base alignment", device.base_alignment_pixels == 0
                                  ? "not reported"
                                  : CountText(device.base_alignment_pixels, "pixel")},
         {"  images over buffers", device.images_over_buffers ? "yes" : "no"},
         {"  f64", device.doubles ? "yes" : "no"},
         {"  largest buffer", SizeText(device.max_allocation_bytes)}});
  }
  if (arguments.json) PrintJson({{"devices", Json::List(described)}});
}
#else
void ListDevices(const Arguments& /*arguments*/) {
  throw Failure(Failure::kBadData, "this tfmt was built with TFMT_WITH_OPENCL=OFF");
}
#endif

}  // namespace tfmt::cli
