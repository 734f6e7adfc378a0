// Finding a folder's weights, and joining the arrays of each quantized layer.

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iomanip>

#include "core/encoding/placement.h"
#include "formats/encoded/kinds.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/layers.h"
#include "io/foreign/folder/weight_files.h"

namespace tfmt {
namespace {

// A model's top folder in a download cache has the files of each revision in a folder of their own.
std::string CurrentRevision(const std::string& folder) {
  std::error_code ignored;
  std::string revision;
  const std::string reference = folder + "/refs/main";
  constexpr int kLongestRevision = 64;
  if (std::filesystem::is_regular_file(reference, ignored))
    std::ifstream(reference) >> std::setw(kLongestRevision) >> revision;
  const std::string snapshot = Cat(folder, "/snapshots/", revision);
  const bool usable = !revision.empty() && revision.find_first_of("/.") == std::string::npos;
  return usable && std::filesystem::is_directory(snapshot, ignored) ? snapshot : folder;
}

absl::Status CheckPlaneArray(const std::string& name, const Layout& array,
                             const PlanePlacement& placement, int plane) {
  const DType dtype = placement.encoding().planes[plane].dtype;
  const Dims shape = placement.PlaneShape(plane);
  const auto holds_bits = [](DType own) { return !IsFloat(own) || own == DType::kF8E8M0; };
  // The owners give some arrays more or fewer axes, or pack their codes into other words.
  const bool alike =
      array.rank() == std::ssize(shape) && BitWidth(array.dtype()) == BitWidth(dtype);
  if (array.size_bytes() == placement.PlaneBytes(plane) && (!alike || array.shape() == shape) &&
      (array.dtype() == dtype || (holds_bits(array.dtype()) && holds_bits(dtype)))) {
    return absl::OkStatus();
  }
  return Invalid(Quoted(name), " is ", array.dtype(), " ", array.shape(), ", where ",
                 placement.format.name(), " needs ", dtype, " ", shape);
}

// Copies a layer's planes together when it is read.
Catalog::Payload GatheredPayload(const RawArrays& arrays, const Layer& layer,
                                 const Layout& layout) {
  std::vector<ArrayLoader> loaders;
  for (const std::string& name : layer.planes) loaders.push_back(arrays.Loader(name));
  if (layer.last_plane) loaders.push_back(layer.last_plane);
  return {.size = layout.size_bytes(), .decode = [=]() -> absl::StatusOr<Storage> {
            TFMT_ASSIGN_OR_RETURN(const Tensor whole, Tensor::Zeros(layout));
            const PlanePlacement& placement = *layout.map().placement;
            for (int plane = 0; plane < std::ssize(loaders); ++plane) {
              TFMT_ASSIGN_OR_RETURN(const Storage bytes, loaders[plane]());
              std::copy_n(bytes.data, placement.PlaneBytes(plane),
                          whole.storage().data + placement.planes[plane].offset);
            }
            return whole.storage();
          }};
}

// Adds the layer to `joined`. It is a view if all its arrays lie in one mapped file.
absl::Status AddLayer(const RawArrays& arrays, const Layer& layer, Format format, Catalog& joined) {
  TFMT_ASSIGN_OR_RETURN(Layout layout, Layout::Create(DType::kF32, layer.shape, format));
  PlanePlacement placement = *layout.map().placement;
  const size_t source = arrays.PayloadOf(layer.planes[0]).source;
  bool lies = !layer.last_plane && joined.sources[source]->mapped();
  for (int plane = 0; plane < std::ssize(layer.planes); ++plane) {
    const std::string& name = layer.planes[plane];
    TFMT_ASSIGN_OR_RETURN(const Layout* array, arrays.Get(name));
    TFMT_RETURN_IF_ERROR(CheckPlaneArray(name, *array, placement, plane));
    placement.planes[plane].offset = arrays.PayloadOf(name).offset;
    lies = lies && arrays.PayloadOf(name).source == source;
  }
  const auto [start, end] = placement.ByteRange();
  Catalog::Payload payload = {start, end - start, source};
  if (lies) {
    IndexMap map = layout.map();
    map.placement = std::make_shared<PlanePlacement>(placement.Shifted(-start));
    TFMT_ASSIGN_OR_RETURN(layout, Layout::FromMap(DType::kF32, map, {}, true));
  } else {
    payload = GatheredPayload(arrays, layer, layout);
  }
  joined.Add(layer.name, std::make_shared<Layout>(std::move(layout)), std::move(payload));
  return absl::OkStatus();
}

// All layers are joined or none, since no config could describe a mixture.
absl::StatusOr<Catalog> JoinLayers(const Catalog& raw, const Config& quantization) {
  const RawArrays arrays(raw);
  TFMT_ASSIGN_OR_RETURN(const auto layers, FindLayers(arrays, quantization));
  std::map<std::string_view, const Layer*> layer_of;  // By the names of its arrays.
  for (const Layer& layer : layers) {
    for (const std::string& name : layer.planes) layer_of[name] = &layer;
    for (const std::string& name : layer.implied) layer_of[name] = &layer;
  }
  auto originals = std::make_shared<OriginalArrays>();
  for (const Layer& layer : layers) {
    for (const auto* names : {&layer.planes, &layer.implied}) {
      for (const std::string& name : *names) {
        if (!arrays.Has(name)) continue;
        TFMT_ASSIGN_OR_RETURN(const Layout* layout, arrays.Get(name));
        (*originals)[layer.name].push_back(
            {name, std::make_shared<Layout>(*layout), arrays.Loader(name)});
      }
    }
  }
  Catalog joined;
  joined.original_arrays = std::move(originals);
  joined.sources = raw.sources;
  joined.metadata = raw.metadata;
  std::map<std::pair<std::string, FormatParams>, Format> formats;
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
      TFMT_ASSIGN_OR_RETURN(format, BuiltInEncoding(layer.kind, layer.params));
    }
    TFMT_RETURN_IF_ERROR(Within(Quoted(layer.name), AddLayer(arrays, layer, format, joined)));
  }
  return joined;
}

absl::StatusOr<Config> QuantizationOf(const ModelFolder& folder) {
  for (const char* key : {"quantization", "quantization_config"}) {
    if (Config found = folder.config.Object(key); !found.empty()) return found;
  }
  TFMT_ASSIGN_OR_RETURN(Config own, Config::Read(Cat(folder.path, "/", kQuantizeConfigFile)));
  if (!own.empty() && own.Text("quant_method").empty()) own.Set("quant_method", R"("gptq")");
  return own;
}

}  // namespace

absl::StatusOr<Catalog> ReadFolderCatalog(const std::string& path, Source::Access access,
                                          PathReader read) {
  const std::string place = CurrentRevision(WithoutFinalSlashes(path));
  TFMT_ASSIGN_OR_RETURN(const std::string name, FindWeights(place));
  const std::string weights = Cat(place, "/", name);
  TFMT_ASSIGN_OR_RETURN(const auto file, Source::Open({{weights}}, access));
  TFMT_ASSIGN_OR_RETURN(Catalog catalog, Within(Quoted(name), read(file, weights)));
  if (catalog.type != FileType::kSafetensors)
    return Invalid(Quoted(name), " is not a safetensors file");
  std::error_code ignored;
  auto folder = std::make_shared<ModelFolder>();
  folder->path = std::filesystem::absolute(place, ignored);
  TFMT_ASSIGN_OR_RETURN(folder->config, Config::Read(Cat(place, "/", kConfigFile)));
  TFMT_ASSIGN_OR_RETURN(const Config quantization, QuantizationOf(*folder));
  if (!quantization.empty()) {
    absl::StatusOr<Catalog> joined = JoinLayers(catalog, quantization);
    folder->raw = !joined.ok();
    if (joined.ok()) {
      catalog = *std::move(joined);
    } else {
      catalog.raw_because = std::string(joined.status().message());
      catalog.notes.push_back(
          Cat("the quantized weights of ", Quoted(place),
              " are given as raw arrays: ", std::string(joined.status().message())));
    }
  } else if (const auto raw =
                 std::find_if(catalog.names.begin(), catalog.names.end(), IsRawQuantizedArray);
             raw != catalog.names.end() && folder->config.empty()) {
    catalog.notes.push_back(Cat(Quoted(place), " has no config.json, so ", Quoted(*raw),
                                " and the like are given as raw arrays"));
  }
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const Layout& layout = *catalog.entries[i].variants[0].layout;
    if (layout.is_encoded()) folder->joined[catalog.names[i]] = layout.format();
  }
  for (const char* file_name : kQuantizationFiles) {
    TFMT_ASSIGN_OR_RETURN(Config own, Config::Read(Cat(place, "/", file_name)));
    if (!own.empty()) folder->quantization_files[file_name] = std::move(own);
  }
  folder->original_arrays = catalog.original_arrays;
  catalog.type = FileType::kFolder;
  catalog.folder = std::move(folder);
  return catalog;
}

}  // namespace tfmt
