// A loop that steps through two places in memory at once.

#ifndef TFMT_CPU_KERNELS_LOOP_H_
#define TFMT_CPU_KERNELS_LOOP_H_

#include <cstdint>

namespace tfmt {

struct Offsets {
  int64_t from = 0;
  int64_t to = 0;
};

struct Loop {
  int64_t size = 1;
  int64_t from = 0;  // The stride on each side.
  int64_t to = 0;
  int64_t padding = 0;  // Steps after the last that land on padding, where zeros may be written.
};

}  // namespace tfmt

#endif  // TFMT_CPU_KERNELS_LOOP_H_
