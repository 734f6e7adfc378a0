#include "cpu/run/cpu_quota.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/arithmetic.h"
#include "base/text.h"

namespace tfmt {
namespace {

// A group with no quota has "max" or -1 in its place.
std::optional<int64_t> QuotaOfGroup(const std::string& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(CeilDiv(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int> CpuQuota(const std::string& root) {
  int64_t lowest = INT32_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "NUMBER:CONTROLLERS:PATH", with no controllers in version 2.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (!controllers.empty() && Cat(",", controllers, ",").find(",cpu,") == std::string::npos)
      continue;
    const std::string mount = Cat(root, "/sys/fs/cgroup", controllers.empty() ? "" : "/cpu");
    // A container may see its own group at the top, under none of the names in the path.
    for (std::filesystem::path group = path;; group = group.parent_path()) {
      lowest = std::min(lowest, QuotaOfGroup(mount + group.string()).value_or(lowest));
      if (!group.has_relative_path()) break;
    }
  }
  return lowest < INT32_MAX ? std::optional<int>(lowest) : std::nullopt;
}

}  // namespace tfmt
