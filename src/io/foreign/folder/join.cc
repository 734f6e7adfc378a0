#include "io/foreign/folder/join.h"

#include <algorithm>
#include <utility>

#include "encoding/built_in/kinds.h"
#include "encoding/placement.h"
#include "io/file_limits.h"
#include "io/foreign/folder/bare_codes.h"
#include "io/foreign/folder/leftovers.h"
#include "io/foreign/folder/methods/settings.h"
#include "tensor/allocation.h"

namespace tfmt {
namespace {

absl::Status CheckPlaneArray(const RawArrays& arrays, const std::string& name,
                             const PlanePlacement& placement, int plane) {
  const Layout& array = *arrays.LayoutOf(name);
  const DType dtype = placement.encoding().planes[plane].dtype;
  const Dims shape = placement.PlaneShape(plane);
  // The owners pack their codes into other words, and split the last axis or leave out axes of 1.
  // The words of bitsandbytes may even be floats.
  const auto holds_bits = [](DType own) { return !IsFloat(own) || own == DType::kF8E8M0; };
  const bool flat = placement.encoding().flat;
  const bool dtype_fits = array.dtype() == dtype || (flat && plane == 0) ||
                          (holds_bits(array.dtype()) && holds_bits(dtype));
  const auto first_axes = [](DimSpan all, size_t count) {
    Dims first(all.begin(), all.end());
    first.resize(count, 1);
    return first;
  };
  const bool rows_fit =
      flat || (shape.size() == 2 && shape[0] == 1) ||
      first_axes(array.shape(), shape.size() - 1) == first_axes(shape, shape.size() - 1);
  if (array.size_bytes() == placement.PlaneBytes(plane) && dtype_fits && rows_fit)
    return absl::OkStatus();
  return arrays.Misfit(name, Cat(placement.format.name(), " needs ", dtype, " ", shape));
}

// Copies a layer's planes together when it is read.
Catalog::Payload GatheredPayload(const RawArrays& arrays, const Layer& layer,
                                 const Layout& layout) {
  std::vector<ArrayLoader> loaders;
  for (const std::string& name : layer.planes) loaders.push_back(arrays.Loader(name));
  for (const auto& [plane, loader] : layer.computed) loaders[plane] = loader;
  return {.size = layout.size_bytes(),
          .decode = [loaders, layout, damage = layer.damage]() -> absl::StatusOr<Storage> {
            TFMT_RETURN_IF_ERROR(damage);
            TFMT_ASSIGN_OR_RETURN(const Tensor whole, ClearedTensor(layout));
            const PlanePlacement& placement = *layout.map().placement;
            for (int plane = 0; plane < std::ssize(loaders); ++plane) {
              TFMT_ASSIGN_OR_RETURN(const Storage bytes, loaders[plane]());
              if (bytes.size_bytes != placement.PlaneBytes(plane))
                return Damaged("its arrays do not fit each other");
              std::copy_n(bytes.data, bytes.size_bytes,
                          whole.storage().data + placement.planes[plane].offset);
            }
            return whole.storage();
          }};
}

// Finds where the planes of layers lie. If those of one layer are in several shards, it maps all
// shards side by side, as one more source of the joined catalog, so that the layer is still a view.
class PlaneFinder {
 public:
  PlaneFinder(const RawArrays& arrays, Catalog& joined) : arrays_(arrays), joined_(joined) {}

  // Returns the source that has all planes of `layer`, and sets their offsets in it. Returns
  // nothing if they must be copied together.
  std::optional<size_t> Find(const Layer& layer, PlanePlacement& placement) {
    const size_t first = arrays_.PayloadOf(layer.planes[0]).source;
    if (!layer.computed.empty() || !layer.damage.ok() || !joined_.sources[first]->mapped())
      return std::nullopt;
    const bool in_one_file = std::ranges::all_of(layer.planes, [&](const std::string& name) {
      return arrays_.PayloadOf(name).source == first;
    });
    if (!in_one_file && !MapSideBySide()) return std::nullopt;
    for (size_t plane = 0; plane < layer.planes.size(); ++plane) {
      const Catalog::Payload& array = arrays_.PayloadOf(layer.planes[plane]);
      placement.planes[plane].offset = array.offset + (in_one_file ? 0 : starts_[array.source]);
    }
    if (in_one_file) return first;
    // Aligning the payload later would copy all that lies between its planes.
    if (placement.ByteRange().first % alignof(float) != 0) return std::nullopt;
    return joined_.sources.size() - 1;
  }

 private:
  // Returns whether the shards are mapped side by side. It tries only once.
  bool MapSideBySide() {
    if (std::exchange(tried_, true)) return !starts_.empty();
    const auto all = Source::SideBySide(joined_.sources);
    if (!all.ok()) return false;
    starts_ = {0};
    for (const Source::File& file : (*all)->files())
      starts_.push_back(starts_.back() + file.room());
    joined_.sources.push_back(*all);
    return true;
  }

  const RawArrays& arrays_;
  Catalog& joined_;
  bool tried_ = false;
  std::vector<int64_t> starts_;  // Of each shard, once they are side by side.
};

// Adds the layer to `joined`. It is a view if its planes are mapped as the format has them.
absl::Status AddLayer(const RawArrays& arrays, const Layer& layer, Format format,
                      PlaneFinder& finder, Catalog& joined) {
  TFMT_ASSIGN_OR_RETURN(Layout layout, Layout::Create(DType::kF32, layer.shape, format));
  PlanePlacement placement = *layout.map().placement;
  for (int plane = 0; plane < std::ssize(layer.planes); ++plane) {
    if (layer.computed.contains(plane)) continue;
    TFMT_RETURN_IF_ERROR(CheckPlaneArray(arrays, layer.planes[plane], placement, plane));
  }
  Catalog::Payload payload;
  if (const std::optional<size_t> source = finder.Find(layer, placement)) {
    const auto [start, end] = placement.ByteRange();
    payload = {start, end - start, *source};
    IndexMap map = layout.map();
    map.placement = std::make_shared<PlanePlacement>(placement.Shifted(-start));
    TFMT_ASSIGN_OR_RETURN(layout, Layout::FromMap(DType::kF32, map, {}, true));
  } else {
    payload = GatheredPayload(arrays, layer, layout);
  }
  joined.Add(layer.name, std::make_shared<Layout>(std::move(layout)), std::move(payload));
  return absl::OkStatus();
}

absl::StatusOr<Catalog> JoinLayers(const RawArrays& arrays, const std::vector<Layer>& layers,
                                   bool scales_activations) {
  const Catalog& raw = arrays.catalog();
  Catalog joined;
  joined.type = raw.type;
  joined.sources = raw.sources;
  joined.metadata = raw.metadata;
  TFMT_ASSIGN_OR_RETURN(joined.quantization_arrays,
                        PlaceLeftovers(arrays, layers, scales_activations));
  std::unordered_map<std::string_view, const Layer*> layer_of;  // By the names of its arrays.
  auto originals = std::make_shared<OriginalArrays>();
  for (const Layer& layer : layers) {
    if (originals->contains(layer.name))
      return Invalid("the name ", Quoted(layer.name), " is taken");
    for (const auto* names : {&layer.planes, &layer.implied}) {
      for (const std::string& name : *names) {
        if (!arrays.Has(name)) continue;
        if (!layer_of.emplace(name, &layer).second)
          return Invalid("the array ", Quoted(name), " belongs to two layers");
        (*originals)[layer.name].push_back({name, arrays.LayoutOf(name), arrays.Loader(name)});
      }
    }
  }
  joined.original_arrays = std::move(originals);
  std::map<std::pair<std::string, FormatParams>, Format> formats;
  PlaneFinder finder(arrays, joined);
  for (size_t i = 0; i < raw.names.size(); ++i) {
    const auto found = layer_of.find(raw.names[i]);
    if (found == layer_of.end()) {
      joined.Add(raw.names[i], raw.entries[i].variants[0].layout, raw.payloads[i],
                 raw.entries[i].attributes().unknown);
      continue;
    }
    const Layer& layer = *found->second;
    if (raw.names[i] != layer.planes[0]) continue;
    if (arrays.Has(layer.name) && !layer_of.contains(layer.name))
      return Invalid("the name ", Quoted(layer.name), " is taken");
    Format& format = formats[{layer.kind, layer.params}];
    if (!format.is_encoded()) {
      TFMT_RETURN_IF_ERROR(CheckLimit(formats.size(), kMaxEncodings, "encodings"));
      TFMT_ASSIGN_OR_RETURN(format,
                            Within(Quoted(layer.name), BuiltInEncoding(layer.kind, layer.params)));
    }
    TFMT_RETURN_IF_ERROR(
        Within(Quoted(layer.name), AddLayer(arrays, layer, format, finder, joined)));
  }
  return joined;
}

absl::StatusOr<Catalog> JoinAsDescribed(const Catalog& raw,
                                        const std::vector<QuantizationDescription>& descriptions) {
  const RawArrays arrays(raw);
  TFMT_ASSIGN_OR_RETURN(const QuantizationSettings settings, ReadSettings(arrays, descriptions));
  TFMT_ASSIGN_OR_RETURN(const auto layers, settings.method.find_layers(arrays, settings.config));
  if (layers.empty()) return Invalid("no layer has arrays that tfmt knows for this quant_method");
  return JoinLayers(arrays, layers, settings.method.scales_activations);
}

std::string NeedsConfig(std::string_view codes) {
  return Cat(Quoted(codes), " belongs to a quantized layer, which only a config can explain; ",
             "open the model's folder, with the config.json that describes its quantization");
}

// `codes` is the array that showed the file to be quantized.
absl::StatusOr<Catalog> JoinScaledFp8(const Catalog& raw, std::string_view codes) {
  if (raw.type != FileType::kSafetensors) return Invalid(NeedsConfig(codes));
  const RawArrays arrays(raw);
  TFMT_ASSIGN_OR_RETURN(const std::vector<Layer> layers, ScaledFp8Layers(arrays));
  if (layers.empty()) return Invalid(NeedsConfig(codes));
  TFMT_ASSIGN_OR_RETURN(Catalog joined, JoinLayers(arrays, layers, true));
  joined.metadata.erase(kLayerFormatsKey);
  joined.unjoined = std::make_shared<Catalog>(raw);
  return joined;
}

void TakeOrLeaveRaw(absl::StatusOr<Catalog> joined, const std::string& path, Catalog& catalog) {
  if (joined.ok()) {
    catalog = *std::move(joined);
    return;
  }
  catalog.raw_because = std::string(joined.status().message());
  catalog.notes.push_back(Cat("the quantized weights", path.empty() ? "" : " of " + Quoted(path),
                              " are given as raw arrays: ", catalog.raw_because));
}

// Whether a safetensors file holds codes, and lies in a folder that describes a quantization.
bool IsPartOfQuantizedFolder(const std::string& path, const Catalog& catalog) {
  if (path.empty() || catalog.type != FileType::kSafetensors) return false;
  if (std::none_of(catalog.entries.begin(), catalog.entries.end(), MayBeCodes) &&
      std::none_of(catalog.names.begin(), catalog.names.end(), IsRawQuantizedArray)) {
    return false;
  }
  const std::string folder = DirectoryOf(path);
  const Config config = Config::Read(Cat(folder, "/", kConfigFile)).value_or(Config());
  const auto files = ReadQuantizationFiles(folder);
  return !files.ok() || !DescriptionsOf(config, *files).empty();
}

}  // namespace

void JoinFolderLayers(const std::string& folder,
                      const std::vector<QuantizationDescription>& descriptions, Catalog& catalog) {
  if (!descriptions.empty()) {
    TakeOrLeaveRaw(JoinAsDescribed(catalog, descriptions), folder, catalog);
  } else if (const std::optional<std::string> codes = FindBareCodes(catalog)) {
    TakeOrLeaveRaw(Invalid(Quoted(*codes), " belongs to a quantized layer, but the folder has no ",
                           "config.json that describes a quantization"),
                   folder, catalog);
  }
}

void JoinFileLayers(const std::string& path, Catalog& catalog) {
  if (catalog.type == FileType::kGguf) return;
  if (IsPartOfQuantizedFolder(path, catalog)) {
    // This is how a user asks for a folder's raw arrays, so it needs no note.
    catalog.raw_because = Cat("the file is a part of a quantized model; open its folder, ",
                              Quoted(DirectoryOf(path)));
    return;
  }
  catalog.quantization_arrays = CompanionsOfEncodedTensors(catalog);
  const std::optional<std::string> codes = FindBareCodes(
      catalog, [&](size_t i) { return !catalog.quantization_arrays.contains(catalog.names[i]); });
  if (codes) TakeOrLeaveRaw(JoinScaledFp8(catalog, *codes), path, catalog);
}

}  // namespace tfmt
