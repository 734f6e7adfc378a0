#include "io/foreign/folder/file_roles.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/types/span.h"
#include "base/text.h"
#include "io/foreign/folder/descriptions.h"
#include "io/system/system.h"

namespace tfmt {
namespace {

// Whole names are listed, since a file such as training_config.json is not the model's.
constexpr const char* kDescriptionGlobs[] = {"config.json",
                                             "generation_config.json",
                                             kAdapterConfigFile,
                                             "model_index.json",
                                             "tokenizer_config.json",
                                             "tokenizer.json",
                                             "tokenizer.model",
                                             "tokenizer.model.v[0-9]*",
                                             "tekken.json",
                                             "*.tiktoken",
                                             "tiktoken.model",
                                             "spiece.model",
                                             "spm.model",
                                             "sentencepiece*.model",
                                             "source.spm",
                                             "target.spm",
                                             "vocab.json",
                                             "vocab.txt",
                                             "merges.txt",
                                             "bpe.codes",
                                             "normalizer.json",
                                             "added_tokens.json",
                                             "special_tokens_map.json",
                                             "chat_template.json",
                                             "chat_template.jinja",
                                             "additional_chat_templates/*.jinja",
                                             "preprocessor_config.json",
                                             "video_preprocessor_config.json",
                                             "processor_config.json",
                                             "audio_tokenizer_config.json",
                                             "modules.json",
                                             "sentence_bert_config.json",
                                             "config_sentence_transformers.json",
                                             "modeling_*.py",
                                             "configuration_*.py",
                                             "tokenization_*.py",
                                             "processing_*.py",
                                             "image_processing_*.py"};

// The subfolders in which sentence-transformers keeps a model's further layers.
constexpr const char* kModuleGlobs[] = {"[0-9]_*Pooling",  "[0-9]_Dense",       "[0-9]_Normalize",
                                        "[0-9]_LayerNorm", "[0-9]_Transformer", "[0-9]_Router",
                                        "[0-9]_Asym"};

constexpr const char* kWeightGlobs[] = {
    "*.safetensors",   "*.index.json", "*.index.*.json", "*.bin",  "*.pt",       "*.pth",
    "*.ckpt",          "*.h5",         "*.msgpack",      "*.ot",   "*.npz",      "*.onnx",
    "*.onnx[._]data*", "*.gguf",       "*.tflite",       "*.tfmt", "*.tfmtshard"};

constexpr const char* kSecretGlobs[] = {"*.env",
                                        "*.pem",
                                        "*.key",
                                        "*.p12",
                                        "*.pfx",
                                        "id_rsa*",
                                        "id_dsa*",
                                        "id_ecdsa*",
                                        "id_ed25519*",
                                        "token",
                                        "token.txt",
                                        "token.json",
                                        "stored_tokens",
                                        "hf_token",
                                        "hf_token.*",
                                        "api_key",
                                        "api_key.*",
                                        "credentials",
                                        "credentials.*",
                                        "secret",
                                        "secret.*",
                                        "secrets",
                                        "secrets.*",
                                        "client_secret*.json",
                                        "service?account*.json",
                                        "kaggle.json"};

bool FitsAnyGlob(const std::string& name, absl::Span<const char* const> globs) {
  return std::any_of(globs.begin(), globs.end(), [&](const char* glob) {
    return fnmatch(glob, name.c_str(), FNM_PATHNAME) == 0;
  });
}

// `name` is at the top of the folder.
bool IsAFormOfTheWeights(const std::string& folder, const std::string& name,
                         const WeightsName& weights) {
  const std::string whole = WithoutShardNumbers(name);
  // Mistral's models have a second copy, which vLLM prefers.
  if (weights.stem == kTransformersStem && whole.starts_with("consolidated.") &&
      FitsAnyGlob(whole, kWeightGlobs) &&
      (whole.ends_with(".pth") || NameIsTaken(folder + "/params.json"))) {
    return true;
  }
  if (const std::optional<WeightsName> own = WeightsName::Of(name)) {
    // A variant such as "ema" has other values, and one such as "fp16" does not.
    return *own == weights || (own->stem == weights.stem &&
                               FitsAnyGlob(own->variant, {"", "fp[0-9]*", "f16", "f32", "bf16",
                                                          "*float[0-9]*", "int[0-9]*"}));
  }
  if (weights.stem != kTransformersStem) {
    return weights.is_usual() && whole.starts_with(weights.stem + ".") &&
           FitsAnyGlob(whole, {"*.bin", "*.bin.index*.json"});
  }
  return FitsAnyGlob(whole,
                     {"pytorch_model.bin", "pytorch_model.*.bin", "pytorch_model.bin.index*.json",
                      "tf_model.h5", "tf_model.h5.index.json", "flax_model.msgpack",
                      "flax_model.msgpack.index.json", "rust_model.ot"});
}

FileRole RoleAtTheTop(const std::string& folder, const std::string& name,
                      const WeightsName& weights) {
  if (IsAFormOfTheWeights(folder, name, weights)) return FileRole::kWeights;
  if (IsQuantizationFile(name) || FitsAnyGlob(name, kDescriptionGlobs))
    return FileRole::kDescription;
  if (FitsAnyGlob(name, {"model.onnx", "model.onnx[._]data*", "openvino_model.*"}))
    return FileRole::kExport;
  if (!FitsAnyGlob(name, kWeightGlobs)) return FileRole::kOther;
  if (WeightsName::Of(name)) return FileRole::kPart;
  const bool is_copy =
      name.starts_with(weights.stem + ".") ||
      FitsAnyGlob(name, {"*.gguf", "*.tflite", "*.tfmt*", "*model*.onnx*", "*pytorch_model*"});
  return is_copy ? FileRole::kLooseCopy : FileRole::kPart;
}

}  // namespace

FileRole RoleOfFile(const std::string& folder, const std::string& name,
                    const WeightsName& weights) {
  const size_t slash = name.find('/');
  if (slash == std::string::npos) return RoleAtTheTop(folder, name, weights);
  const std::string top = name.substr(0, slash);
  const std::string base = name.substr(name.rfind('/') + 1);
  const bool is_weights = FitsAnyGlob(base, kWeightGlobs);
  const bool describes = FitsAnyGlob(base, kDescriptionGlobs);
  if (FitsAnyGlob(name, kDescriptionGlobs) ||
      (FitsAnyGlob(top, kModuleGlobs) && (is_weights || describes)))
    return FileRole::kDescription;
  if (FitsAnyGlob(top, {"checkpoint-[0-9]*"}) || FitsAnyGlob(base, {"*.gguf", "*.tfmt*"}))
    return FileRole::kLooseCopy;
  // ONNX's external data may have any name, and has no extension then.
  if (top == "coreml" || (top == "onnx" && (is_weights || base.find('.') == std::string::npos)) ||
      (top == "openvino" && (is_weights || base.ends_with(".xml"))) ||
      (top == "original" && base.starts_with("consolidated"))) {
    return FileRole::kExport;
  }
  if (is_weights && FitsAnyGlob(top, {"original", "metal", "tflite"})) return FileRole::kLooseCopy;
  return is_weights || describes ? FileRole::kPart : FileRole::kOther;
}

bool IsSubfolderOfAModel(const std::string& name) {
  return FitsAnyGlob(name, kModuleGlobs) ||
         FitsAnyGlob(name, {"additional_chat_templates", "coreml", "onnx", "openvino", "original"});
}

bool IsQuantizationFile(std::string_view name) {
  return std::count(std::begin(kQuantizationFiles), std::end(kQuantizationFiles), name) > 0;
}

bool IsSecretFile(std::string_view base_name) {
  return FitsAnyGlob(LowerCase(base_name), kSecretGlobs);
}

}  // namespace tfmt
