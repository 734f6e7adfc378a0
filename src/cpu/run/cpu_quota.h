// How many CPUs' worth of time a container may use.

#ifndef TFMT_CPU_RUN_CPU_QUOTA_H_
#define TFMT_CPU_RUN_CPU_QUOTA_H_

#include <optional>
#include <string>

namespace tfmt {

// The lowest quota, rounded up, of this process's control groups and their parents, in version 1 or
// 2 of Linux's interface. Tests give another `root` for /proc and /sys.
std::optional<int> CpuQuota(const std::string& root = "");

}  // namespace tfmt

#endif  // TFMT_CPU_RUN_CPU_QUOTA_H_
