#include "io/foreign/folder/descriptions.h"

#include <algorithm>

#include "base/status.h"

namespace tfmt {
namespace {

// Whole names are listed, since models that are not quantized have keys such as num_quantizers.
constexpr std::string_view kDescribingKeys[] = {
    "quantization_config", "quantization",     "compression_config",  "quantize_config",
    "quant_config",        "quantization_bit", "quantization_method", "quant_method",
    "load_in_4bit",        "load_in_8bit"};

constexpr int kDeepestConfig = 16;

void TakeDescriptions(Config& config, const std::string& path, int depth,
                      std::vector<QuantizationDescription>& found) {
  Config kept;
  for (const auto& [key, json] : config.members()) {
    const size_t before = found.size();
    if (std::count(std::begin(kDescribingKeys), std::end(kDescribingKeys), key) > 0) {
      if (SaysNothing(json) || json == "0") {
        kept.Set(key, json);
      } else {
        found.push_back({path + key, json});
      }
      continue;
    }
    Config inner = depth < kDeepestConfig ? config.Object(key) : Config();
    TakeDescriptions(inner, Cat(path, key, "."), depth + 1, found);
    kept.Set(key, found.size() == before ? json : inner.ToString(depth + 1));
  }
  config = std::move(kept);
}

}  // namespace

std::vector<QuantizationDescription> TakeQuantization(Config& config) {
  std::vector<QuantizationDescription> found;
  TakeDescriptions(config, "", 0, found);
  return found;
}

absl::StatusOr<std::map<std::string, Config>> ReadQuantizationFiles(const std::string& folder) {
  std::map<std::string, Config> files;
  for (const char* name : kQuantizationFiles) {
    TFMT_ASSIGN_OR_RETURN(Config own, Config::Read(Cat(folder, "/", name)));
    if (!own.empty()) files[name] = std::move(own);
  }
  return files;
}

std::vector<QuantizationDescription> DescriptionsOf(Config config,
                                                    const std::map<std::string, Config>& files) {
  std::vector<QuantizationDescription> all = TakeQuantization(config);
  for (const auto& [name, own] : files) all.push_back({name, own.ToString()});
  return all;
}

}  // namespace tfmt
