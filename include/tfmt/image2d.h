// Tensors as 2-D images of 4-element pixels, as GPU kernels read them. Safe to use from many
// threads.

#ifndef TFMT_IMAGE2D_H_
#define TFMT_IMAGE2D_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "tfmt/layout.h"

#pragma GCC visibility push(default)
namespace tfmt {

struct ImageGeometry {
  int axis = 0;           // Axes before this one make the height.
  int64_t width = 0;      // In pixels.
  int64_t height = 0;     // In rows.
  int64_t row_pitch = 0;  // In bytes.
  friend bool operator==(const ImageGeometry&, const ImageGeometry&) = default;
};

// What a device asks of its images, in pixels.
struct ImageLimits {
  int64_t pitch_pixels = 16;  // Rows are aligned to this power of two.
  int64_t width = 16384;
  int64_t height = 16384;
};

// The image that holds `layout`; an error unless its format is an `image2d(...)`.
absl::StatusOr<ImageGeometry> GetImageGeometry(const Layout& layout);

}  // namespace tfmt
#pragma GCC visibility pop

#endif  // TFMT_IMAGE2D_H_
