// Which arrays make up a quantized layer, for each method that a config can name.

#ifndef TFMT_IO_FOREIGN_FOLDER_LAYERS_H_
#define TFMT_IO_FOREIGN_FOLDER_LAYERS_H_

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/catalog.h"
#include "io/file_limits.h"
#include "io/foreign/folder/config.h"

namespace tfmt {

using ArrayLoader = std::function<absl::StatusOr<Storage>()>;

// The arrays of safetensors files, by name.
class RawArrays {
 public:
  // `catalog` must outlive this.
  explicit RawArrays(const Catalog& catalog);

  const std::vector<std::string>& names() const { return catalog_.names; }
  bool Has(std::string_view name) const { return numbers_.contains(name); }
  // Refuses an array that is absent or empty, or has fewer axes than `least_rank`.
  absl::StatusOr<const Layout*> Get(std::string_view name, int least_rank = 0) const;

  // These require that the array exists. The loader may outlive the catalog.
  const Catalog::Payload& PayloadOf(std::string_view name) const;
  ArrayLoader Loader(std::string_view name) const;

 private:
  const Catalog& catalog_;
  std::unordered_map<std::string_view, size_t> numbers_;
};

struct Layer {
  std::string name;  // Of the encoded tensor.
  std::string kind;
  FormatParams params;
  Dims shape;
  std::vector<std::string> planes;        // The name of each plane's array, the codes first.
  std::vector<std::string> implied = {};  // Arrays that say nothing more than the format does.
  ArrayLoader last_plane = {};            // For one more plane, which must be computed.
};

// Refuses a method that tfmt does not know, and a model in which it finds no layer.
absl::StatusOr<std::vector<Layer>> FindLayers(const RawArrays& arrays, const Config& quantization);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_LAYERS_H_
