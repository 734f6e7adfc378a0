// From the form that the rules ask for a tensor to the layouts that the output stores.

#ifndef TFMT_CONVERT_OUTPUT_LAYOUTS_H_
#define TFMT_CONVERT_OUTPUT_LAYOUTS_H_

#include <map>
#include <vector>

#include "convert/decision.h"
#include "io/catalog.h"

namespace tfmt {

struct Form {
  DType dtype;
  std::optional<Format> format = {};  // Without one, the tensor keeps its own where it can.
  std::vector<Format> variants = {};
  bool decodes = false;  // Whether an encoded tensor leaves its encoding.
};

// Tensors that are stored alike and get the same form share their layouts, since a million of
// their own would take a gigabyte.
class OutputLayouts {
 public:
  using Layouts = decltype(Decision::layouts);

  // `output` is nothing for memory, which holds what a .tfmt file holds.
  explicit OutputLayouts(std::optional<FileType> output) : output_(output) {}

  std::optional<FileType> output() const { return output_; }
  // Refuses a form that the output cannot hold.
  absl::StatusOr<Layouts> Of(const Catalog::Entry& entry, const Form& form);

 private:
  using Key = std::tuple<std::vector<const Layout*>, DType, bool, std::vector<std::string>>;

  std::optional<FileType> output_;
  std::map<Key, Layouts> known_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_OUTPUT_LAYOUTS_H_
