#include "convert/input_model.h"

#include <algorithm>
#include <map>

#include "io/archive/internals.h"
#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/roles.h"
#include "io/foreign/gguf/gguf.h"
#include "io/typed_metadata.h"

namespace tfmt {
namespace {

// This goes by the names that such tensors usually have.
bool IsTokenEmbedding(std::string_view name) {
  constexpr std::string_view kModules[] = {"token_embd",
                                           "embed_tokens",
                                           "tok_embeddings",
                                           "tok_emb",
                                           "token_embedding",
                                           "word_embeddings",
                                           "token_embeddings",
                                           "wte",
                                           "embed_in",
                                           "shared",
                                           "embeddings",
                                           "embedding",
                                           "embed"};
  return name.ends_with(kWeightSuffix) &&
         std::ranges::count(kModules, LastWordOf(ModuleNameOf(name))) > 0;
}

bool IsOutputLayer(std::string_view name) {
  constexpr int64_t kAnyMatrix[] = {1, 1};
  return RoleOf(name, kAnyMatrix) == Role::kOutput;
}

// A config says whether the embedding is tied. Otherwise it is, unless an output layer has bytes of
// its own.
bool TiesEmbedding(const Catalog& catalog, const Config& config) {
  constexpr char kKey[] = "tie_word_embeddings";
  const std::optional<bool> outer = config.Flag(kKey);
  const std::optional<bool> inner = config.Object("text_config").Flag(kKey);
  if (outer || inner) return outer == true || inner == true;
  std::vector<size_t> embeddings;
  std::vector<size_t> outputs;
  for (size_t i = 0; i < catalog.names.size(); ++i) {
    const size_t payload = catalog.entries[i].variants[0].payload;
    if (IsTokenEmbedding(catalog.names[i])) embeddings.push_back(payload);
    if (IsOutputLayer(catalog.names[i])) outputs.push_back(payload);
  }
  return !embeddings.empty() &&
         (outputs.empty() || std::count(embeddings.begin(), embeddings.end(), outputs[0]) > 0);
}

}  // namespace

InputModel::InputModel(Archive archive) : archive_(std::move(archive)) {
  int64_t narrow_bytes = 0;
  int64_t wide_bytes = 0;
  std::map<DType, int64_t> weights;
  for (const Catalog::Entry& entry : catalog().entries) {
    const Layout& layout = *entry.variants[0].layout;
    const bool has_codes = layout.is_encoded() || !entry.attributes().parameters.empty();
    if (!has_codes && !IsFloat(layout.dtype())) continue;
    const int bits = BitWidth(layout.dtype());
    (has_codes || bits < 32 ? narrow_bytes : wide_bytes) += layout.size_bytes();
    if (!has_codes && (bits == 16 || bits == 32)) weights[layout.dtype()] += layout.element_count();
  }
  mostly_narrow_ = narrow_bytes > wide_bytes;
  const auto most = std::max_element(weights.begin(), weights.end(),
                                     [](auto& a, auto& b) { return a.second < b.second; });
  if (most != weights.end()) float_dtype_ = most->first;
  ties_embedding_ = TiesEmbedding(catalog(), config());
}

bool InputModel::IsForLlamaCpp() const {
  if (catalog().type == FileType::kFolder) return false;
  const TypedMetadata metadata = archive_.metadata_in_place();
  const auto is_its_name = [](const std::string& name) {
    return name.starts_with("blk.") || name == "token_embd.weight";
  };
  return IsLlamaCppModel(metadata) ||
         ((catalog().typed_metadata || FindValue(metadata, kArchitectureKey) != nullptr) &&
          std::any_of(catalog().names.begin(), catalog().names.end(), is_its_name));
}

const Catalog& InputModel::catalog() const { return ArchiveInternals::CatalogOf(archive_); }

const Config& InputModel::config() const {
  static const auto& kNone = *new Config;
  return catalog().folder != nullptr ? catalog().folder->config : kNone;
}

bool InputModel::IsDeliberateF32(const StoredTensor& stored) const {
  return mostly_narrow_ && stored.layout.dtype() == DType::kF32 && !stored.layout.is_encoded();
}

bool InputModel::IsTiedEmbedding(std::string_view name) const {
  return ties_embedding_ && (IsTokenEmbedding(name) || IsOutputLayer(name));
}

}  // namespace tfmt
