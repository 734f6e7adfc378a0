#include "opencl/kernel_body.h"

#include "opencl/dialect.h"
#include "opencl/value_code.h"

namespace tfmt::opencl {

void KernelBody::AddParameter(std::string_view type, std::string_view name) {
  parameters_ += Cat(parameters_.empty() ? "" : ", ", type, " ", name);
}

void KernelBody::AddLine(std::string_view statement) {
  statements_ += Cat(std::string(2 * blocks_.size(), ' '), statement, "\n");
}

void KernelBody::Open(std::string_view head) {
  AddLine(Cat(head, " {"));
  blocks_.emplace_back();
}

void KernelBody::Close() {
  blocks_.pop_back();
  AddLine("}");
}

void KernelBody::OpenItemLoop(int64_t count) {
  Open(Cat("for (Index item = ", items_ == 1 ? "0" : dialect::kItem, "; item < ", count,
           "; item += ", items_ == 1 ? "1" : dialect::kItemsInGroup, ")"));
}

std::string KernelBody::Let(std::string_view type, std::string_view value) {
  const std::string key = Cat(type, " ", value);
  for (const auto& block : blocks_) {
    if (const auto known = block.find(key); known != block.end()) return known->second;
  }
  const std::string name = Cat("v", names_++);
  AddLine(Cat("const ", type, " ", name, " = ", value, ";"));
  return blocks_.back()[key] = name;
}

int64_t KernelBody::AddConstants(const std::vector<uint32_t>& words) {
  const auto [start, added] = starts_.try_emplace(words, std::ssize(constants_));
  if (added) constants_.insert(constants_.end(), words.begin(), words.end());
  return start->second;
}

KernelSource KernelBody::Finish(int64_t groups) && {
  if (!constants_.empty()) AddParameter(Cat(dialect::kGlobal, " const uint*"), "constants");
  NoteIndex(groups);
  const std::string kernel =
      Cat(dialect::kKernel, " ", items_ == 1 ? dialect::kOneItemPerGroup : "", " void run(",
          parameters_, ") {\n", statements_, "}\n");
  const auto uses = [&](std::string_view word) { return kernel.find(word) != std::string::npos; };
  return {
      Cat(uses("double") ? dialect::kEnableDoubles : "",
          uses(dialect::kImageToRead) ? dialect::kEnableImages : "", dialect::kPreamble, Prelude(),
          "typedef ", highest_index_ > INT32_MAX ? "ulong" : "uint", " Index;\n", kernel),
      std::move(constants_), groups, items_};
}

}  // namespace tfmt::opencl
