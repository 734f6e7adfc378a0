// A quantized layer, and the arrays of safetensors files that it is made of.

#ifndef TFMT_IO_FOREIGN_FOLDER_LAYERS_H_
#define TFMT_IO_FOREIGN_FOLDER_LAYERS_H_

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/status.h"
#include "io/catalog.h"

namespace tfmt {

using ArrayLoader = std::function<absl::StatusOr<Storage>()>;

// The arrays of safetensors files, by name.
class RawArrays {
 public:
  // `catalog` must outlive this.
  explicit RawArrays(const Catalog& catalog);

  const Catalog& catalog() const { return catalog_; }
  const std::vector<std::string>& names() const { return catalog_.names; }
  bool Has(std::string_view name) const { return numbers_.contains(name); }
  // Refuses an array that is absent or empty, or has fewer axes than `least_rank`.
  absl::StatusOr<const Layout*> Get(std::string_view name, int least_rank = 0) const;
  // These refuse an array that is too large to be read when a file is opened.
  absl::StatusOr<std::vector<int64_t>> Integers(std::string_view name) const;
  absl::StatusOr<std::vector<float>> Floats(std::string_view name) const;
  absl::StatusOr<std::string> Text(std::string_view name) const;

  // These require that the array exists. The loader may outlive the catalog.
  const std::shared_ptr<const Layout>& LayoutOf(std::string_view name) const;
  const Catalog::Payload& PayloadOf(std::string_view name) const;
  ArrayLoader Loader(std::string_view name) const;
  // Frees the memory that reading the array took.
  void Release(std::string_view name) const;
  // The error for an array whose dtype or shape is not what `wanted` says.
  absl::Status Misfit(std::string_view name, std::string_view wanted) const;

 private:
  const Catalog& catalog_;
  std::unordered_map<std::string_view, size_t> numbers_;
};

// The numbers of an array with this layout, as f32.
absl::StatusOr<std::vector<float>> LoadFloats(const ArrayLoader& load, const Layout& layout);

struct Layer {
  // How the names of all arrays of the layer start: "up." for the tensor "up.weight", and
  // "experts.up_" for experts that are fused into one array.
  std::string Prefix() const;

  std::string name;  // Of the encoded tensor.
  std::string kind;
  FormatParams params;
  Dims shape;
  std::vector<std::string> planes;        // The name of each plane's array, the codes first.
  std::vector<std::string> implied = {};  // Further arrays that it accounts for, if they exist.
  // The planes that do not lie in their arrays as the format has them, by their numbers.
  std::map<int, ArrayLoader> computed = {};
  absl::Status damage = {};  // If it is an error, reading or verifying the tensor gives it.
};

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_LAYERS_H_
