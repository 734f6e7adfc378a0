// The methods of quantization that tfmt reads. Each lists the keys that its config may have, and
// finds its layers among the arrays. Anything that it does not expect is an error, which leaves the
// arrays raw.

#ifndef TFMT_IO_FOREIGN_FOLDER_METHODS_METHOD_H_
#define TFMT_IO_FOREIGN_FOLDER_METHODS_METHOD_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "encoding/encoding.h"
#include "io/foreign/folder/config.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/layers.h"

namespace tfmt {

using FoundLayer = absl::StatusOr<std::optional<Layer>>;
using FoundLayers = absl::StatusOr<std::vector<Layer>>;

struct Method {
  absl::Status (*check_keys)(const RawArrays&, const Config&);
  FoundLayers (*find_layers)(const RawArrays&, const Config&);
  bool scales_activations = false;  // Whether a model may have arrays such as input_scale.
};

Method GptqMethod();
Method AwqMethod();
Method AutoRoundMethod();
Method CompressedTensorsMethod();
Method Fp8Method();
Method Mxfp4Method();
Method ModelOptMethod();
Method MlxMethod();
Method BitsAndBytesMethod();

// The layers of a file without a config, whose FP8 weights each have one scale, or one for each
// row. The file's metadata or marker arrays may describe them, as ComfyUI has it.
FoundLayers ScaledFp8Layers(const RawArrays& arrays);
inline constexpr char kLayerFormatsKey[] = "_quantization_metadata";

// Refuses a key of `config` that is not among the words of `known`. The word "a" admits any value
// of the key a, "a=x|y" admits x and y in any letter case, and "a=" admits none. A listed key may
// always be null, false or empty.
absl::Status CheckKeys(const Config& config, std::string_view known);
// The same for the object that is the value of `key`, and for each member of that object.
absl::Status CheckKeysOf(const Config& config, const std::string& key, std::string_view known);
absl::Status CheckKeysOfEach(const Config& config, const std::string& key, std::string_view known);
// Checks config_groups and kv_cache_scheme, which ModelOpt writes as compressed-tensors does.
absl::Status CheckConfigGroups(const Config& config);

// Calls `find` for each array whose name ends in `suffix`, with the name less that suffix.
FoundLayers EachLayer(const RawArrays& arrays, std::string_view suffix,
                      absl::FunctionRef<FoundLayer(const std::string& stem)> find);

// The parameter group_size for a row of `columns` in groups of `size`, where -1 is a whole row.
// Gives nothing unless that makes `count` groups.
std::optional<int64_t> FitGroups(int64_t columns, int64_t size, int64_t count);

// Whether the array `name` puts the columns of `layer` in groups other than runs of neighbours.
// Marks the layer as damaged if it names a group that does not exist.
absl::StatusOr<bool> IsReordered(const RawArrays& arrays, const std::string& name, Layer& layer);

// The values that share a scale. -1 spans an axis.
inline constexpr Extents kPerTensor = {-1, -1};
inline constexpr Extents kPerRow = {1, -1};
// The block that a value such as [128, 128] gives.
absl::StatusOr<Extents> ParseBlock(std::string_view json);

bool IsFp8(DType dtype);

// The FP8 array `name` with the array `scale`, whose shape must be that of one of the `blocks`.
// With `exponents`, scales of the dtype u8 are taken for f8e8m0.
absl::StatusOr<Layer> Fp8Layer(const RawArrays& arrays, const std::string& name,
                               const std::string& scale, absl::Span<const Extents> blocks,
                               bool exponents = false);
// Each byte of `codes` has two values, and each 32 values have a scale.
absl::StatusOr<Layer> Mxfp4Layer(const RawArrays& arrays, const std::string& name,
                                 const std::string& codes, const std::string& scales);
// Each 16 values have a scale, and the array `global` multiplies or `divides` all of those.
absl::StatusOr<Layer> Nvfp4Layer(const RawArrays& arrays, const std::string& name,
                                 const std::string& codes, const std::string& global, bool divides);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_METHODS_METHOD_H_
