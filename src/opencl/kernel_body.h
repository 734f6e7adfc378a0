// The source of a kernel, written one statement at a time.

#ifndef TFMT_OPENCL_KERNEL_BODY_H_
#define TFMT_OPENCL_KERNEL_BODY_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tfmt::opencl {

// A kernel called "run", and how to launch it.
struct KernelSource {
  std::string text;
  // If there are any, the last parameter is a buffer that holds them.
  std::vector<uint32_t> constants;
  int64_t groups = 1;
  int64_t items = 1;  // In each group. The kernel is also right with fewer.
};

class KernelBody {
 public:
  // The groups of the kernel have up to `items` work-items.
  explicit KernelBody(int64_t items) : items_(items) {}

  void AddParameter(std::string_view type, std::string_view name);
  void AddLine(std::string_view statement);
  // Starts a block after `head`, such as "if (x < 3)", and ends it.
  void Open(std::string_view head);
  void Close();
  // Starts a block that the items of a group run `count` times between them, counting in "item".
  void OpenItemLoop(int64_t count);

  // The name of a constant of `type` that holds `value`. The same value is computed only once in a
  // block, so it must not read memory that the block has written.
  std::string Let(std::string_view type, std::string_view value);

  // Indices have 32 bits unless one of them may be too large for that.
  void NoteIndex(int64_t highest) { highest_index_ = std::max(highest_index_, highest); }

  // Adds `words` to the array "constants", unless they are in it. Returns where they start.
  int64_t AddConstants(const std::vector<uint32_t>& words);

  KernelSource Finish(int64_t groups) &&;

 private:
  int64_t items_;
  std::string parameters_;
  std::string statements_;
  // For each open block, the names of its definitions.
  std::vector<std::map<std::string, std::string>> blocks_ = {{}};
  int names_ = 0;
  int64_t highest_index_ = 0;
  std::vector<uint32_t> constants_;
  std::map<std::vector<uint32_t>, int64_t> starts_;
};

}  // namespace tfmt::opencl

#endif  // TFMT_OPENCL_KERNEL_BODY_H_
