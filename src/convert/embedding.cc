#include "convert/embedding.h"

#include <algorithm>

#include "io/archive/internals.h"
#include "io/foreign/folder/folder.h"

namespace tfmt {
namespace {

bool IsWeightOf(const std::string& name, std::initializer_list<std::string_view> modules) {
  return std::any_of(modules.begin(), modules.end(), [&](std::string_view module) {
    return ("." + name).ends_with(Cat(".", module, kWeightSuffix));
  });
}

}  // namespace

bool IsEmbedding(const std::string& name) {
  return IsWeightOf(name, {"token_embd", "embed_tokens", "tok_embeddings", "word_embeddings", "wte",
                           "embed_in", "shared"});
}

bool IsTiedEmbedding(const Archive& model, const std::string& name) {
  if (!IsEmbedding(name)) return false;
  if (const ModelFolder* folder = ArchiveInternals::CatalogOf(model).folder.get()) {
    if (const std::optional<bool> tied = folder->config.Flag("tie_word_embeddings")) return *tied;
  }
  const auto payload = [&](const std::string& own) {
    return ArchiveInternals::EntryOf(model, own).variants[0].payload;
  };
  return std::none_of(model.names().begin(), model.names().end(), [&](const std::string& other) {
    return (other == "output.weight" || IsWeightOf(other, {"lm_head", "embed_out"})) &&
           payload(other) != payload(name);
  });
}

}  // namespace tfmt
