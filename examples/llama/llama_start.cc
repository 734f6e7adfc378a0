// Starts unchanged libllama from weights that were repacked beforehand, mapped and never copied.
//
//   tfmt pack model-Q4_0.gguf model.tfmt --for ggml:avx2
//   llama_start model.tfmt logits.bin
//   llama_start model-Q4_0.gguf logits.bin    # The usual way, in which libllama repacks.
//
// It feeds token numbers, so both ways leave the tokenizer out unless --tokenizer is added.
// llama.cpp does not promise that a tensor's data may be pointed elsewhere, so test each version.

#include <ggml-backend.h>
#include <gguf.h>
#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>

#include "tfmt/tfmt.h"

// conda-forge builds ggml for SSE3, and that build picks no repack. With this it picks AVX2's, for
// which it has portable kernels. Leave it out with any other build.
extern "C" __attribute__((visibility("default"))) int ggml_cpu_has_avx2() { return 1; }

namespace {

struct Weights {
  // A model with a tied embedding has no output layer of its own.
  std::string StoredName(const std::string& name) const {
    return name == "output.weight" && !archive.Contains(name) ? "token_embd.weight" : name;
  }

  tfmt::Archive archive;
  std::vector<tfmt::Tensor> in_use = {};
};

// "q4_0_8x8" is q4_0 with 8 rows interleaved in runs of 8 bytes.
std::string TypeNameOf(const tfmt::Layout& layout) {
  if (!layout.is_encoded()) return std::string(tfmt::DTypeName(layout.dtype()));
  const std::string name = layout.format().name();
  const bool repacked =
      name.size() > 4 && name[name.size() - 2] == 'x' && std::isdigit(name.back());
  return name.substr(0, name.size() - (repacked ? 4 : 0));
}

ggml_type GgmlTypeOf(const tfmt::Layout& layout) {
  const std::string name = TypeNameOf(layout);
  for (int type = 0; type < GGML_TYPE_COUNT; ++type) {
    const char* own = ggml_type_name(static_cast<ggml_type>(type));
    if (own != nullptr && strcasecmp(own, name.c_str()) == 0) return static_cast<ggml_type>(type);
  }
  throw std::runtime_error("ggml has no type " + name);
}

// The variant that `pack --for ggml:avx2` made, if there is one.
std::optional<tfmt::Format> RepackOf(const tfmt::StoredTensor& stored) {
  std::vector<tfmt::StoredVariant> variants = stored.other_variants;
  variants.push_back(stored);
  for (const tfmt::StoredVariant& variant : variants) {
    const std::string name = variant.layout.format().name();
    if (name == "q4_0_8x8" || name == "q4_k_8x8" || name == "iq4_nl_8x8" || name == "mxfp4_8x8")
      return variant.layout.format();
  }
  return std::nullopt;
}

void AddPair(gguf_context* gguf, const char* key, const tfmt::MetadataValue& value) {
  const auto type = static_cast<gguf_type>(value.items.index());
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value.items)) {
    std::vector<const char*> pointers;
    for (const std::string& text : *texts) pointers.push_back(text.c_str());
    value.is_array ? gguf_set_arr_str(gguf, key, pointers.data(), pointers.size())
                   : gguf_set_val_str(gguf, key, pointers[0]);
  } else if (const auto* flags = std::get_if<std::vector<bool>>(&value.items)) {
    if (!value.is_array) gguf_set_val_bool(gguf, key, (*flags)[0]);
  } else if (const auto* counts = std::get_if<std::vector<uint32_t>>(&value.items)) {
    value.is_array ? gguf_set_arr_data(gguf, key, type, counts->data(), counts->size())
                   : gguf_set_val_u32(gguf, key, (*counts)[0]);
  } else if (const auto* numbers = std::get_if<std::vector<int32_t>>(&value.items)) {
    value.is_array ? gguf_set_arr_data(gguf, key, type, numbers->data(), numbers->size())
                   : gguf_set_val_i32(gguf, key, (*numbers)[0]);
  } else if (const auto* reals = std::get_if<std::vector<float>>(&value.items)) {
    value.is_array ? gguf_set_arr_data(gguf, key, type, reals->data(), reals->size())
                   : gguf_set_val_f32(gguf, key, (*reals)[0]);
  }
}

void PointIntoTheArchive(ggml_tensor* tensor, void* context) {
  Weights& weights = *static_cast<Weights*>(context);
  const std::string name = weights.StoredName(tensor->name);
  if (!weights.archive.Contains(name)) {
    // libllama also creates the tensors that a model may lack. Biases must be 0, and factors 1.
    std::fill_n(static_cast<float*>(tensor->data), ggml_nelements(tensor),
                name.ends_with(".bias") ? 0.0F : 1.0F);
    return;
  }
  const tfmt::StoredTensor stored = weights.archive.Describe(name).value();
  // ggml notes in `extra` which repack its kernels expect.
  const tfmt::Format format = tensor->extra != nullptr ? RepackOf(stored).value()
                              : stored.layout.is_encoded()
                                  ? tfmt::ParseFormat(TypeNameOf(stored.layout)).value()
                                  : tfmt::Format();
  weights.in_use.push_back(
      weights.archive.Get(name, format, {}, tfmt::Copying::kNever).value().tensor);
  tensor->data = weights.in_use.back().storage().data;
}

ggml_backend_buffer_type_t RepackBufferType() {
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  const auto list =
      reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
          ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts"));
  for (ggml_backend_buffer_type_t* type = list(cpu); *type != nullptr; ++type) {
    if (std::string_view(ggml_backend_buft_name(*type)) == "CPU_REPACK") return *type;
  }
  throw std::runtime_error("this ggml has no repacks");
}

// Declares the tensors to libllama, and returns a regular expression for the repacked ones. It is
// compiled once for each tensor, so it lists layers by their numbers to stay short.
std::string DeclareTensors(const Weights& weights, gguf_context* gguf) {
  std::vector<std::string> names = weights.archive.names();
  if (!weights.archive.Contains("output.weight")) names.emplace_back("output.weight");
  std::map<std::string, std::vector<std::string>> layers;  // By the rest of the name.
  std::string pattern;
  size_t layer_count = 0;
  ggml_context* shapes = ggml_init({names.size() * ggml_tensor_overhead(), nullptr, true});
  for (const std::string& name : names) {
    const tfmt::StoredTensor stored = weights.archive.Describe(weights.StoredName(name)).value();
    const tfmt::Dims extents(stored.layout.shape().rbegin(), stored.layout.shape().rend());
    ggml_tensor* tensor =
        ggml_new_tensor(shapes, GgmlTypeOf(stored.layout), stored.layout.rank(), extents.data());
    gguf_add_tensor(gguf, ggml_set_name(tensor, name.c_str()));
    layer_count += name.ends_with(".attn_norm.weight") ? 1 : 0;
    if (!RepackOf(stored) || name == "token_embd.weight") continue;
    const size_t dot = name.find('.', 4);
    if (name.starts_with("blk.")) layers[name.substr(dot)].push_back(name.substr(4, dot - 4));
    if (!name.starts_with("blk.")) pattern += "|^" + name;
  }
  ggml_free(shapes);
  for (const auto& [rest, numbers] : layers) {
    std::string choices;
    for (const std::string& number : numbers) choices += (choices.empty() ? "" : "|") + number;
    pattern += "|" + (numbers.size() == layer_count ? "" : "^blk.(" + choices + ")") + rest;
  }
  return pattern.empty() ? "^$" : pattern.substr(1);
}

llama_model* StartFromArchive(Weights& weights, llama_model_params params, bool tokenizer) {
  gguf_context* gguf = gguf_init_empty();
  const tfmt::TypedMetadata metadata = weights.archive.typed_metadata().value();
  for (const auto& [key, value] : metadata.pairs) {
    if (tokenizer || !key.starts_with("tokenizer.")) AddPair(gguf, key.c_str(), value);
  }
  const std::string pattern = DeclareTensors(weights, gguf);
  // The first entry spares the many biases and scales the long expression.
  const llama_model_tensor_buft_override overrides[] = {
      {"as$|le$", ggml_backend_cpu_buffer_type()}, {pattern.c_str(), RepackBufferType()}, {}};
  params.tensor_buft_overrides = overrides;
  llama_model* model = llama_model_init_from_user(gguf, PointIntoTheArchive, &weights, params);
  gguf_free(gguf);
  return model;
}

double PrivateMegabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  double kilobytes = 0;
  while (status >> word && word != "RssAnon:") continue;
  status >> kilobytes;
  return kilobytes * 1024 / 1e6;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("usage: llama_start MODEL LOGITS [--tokenizer]");
  const std::string path = arguments[1];
  const bool tokenizer = count > 3;
  llama_log_set([](ggml_log_level level, const char* text,
                   void*) { std::cerr << (level == GGML_LOG_LEVEL_ERROR ? text : ""); },
                nullptr);
  llama_backend_init();
  llama_model_params params = llama_model_default_params();
  ggml_backend_dev_t no_devices[] = {nullptr};
  params.devices = no_devices;
  llama_model_kv_override settings[2] = {{LLAMA_KV_OVERRIDE_TYPE_STR, "tokenizer.ggml.model", {}}};
  std::strcpy(settings[0].val_str, "none");
  if (!tokenizer) params.kv_overrides = settings;

  const double before = PrivateMegabytes();
  const auto start = std::chrono::steady_clock::now();
  std::optional<Weights> weights;
  // Checking the checksums would read all weights now. `tfmt verify` does that after a download.
  if (path.ends_with(".tfmt"))
    weights = {tfmt::Archive::Open(path, {.checksums = tfmt::Checksums::kNever}).value()};
  llama_model* model = weights ? StartFromArchive(*weights, params, tokenizer)
                               : llama_model_load_from_file(path.c_str(), params);
  if (model == nullptr) throw std::runtime_error("libllama refused the model");
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  std::cout << "started in " << time.count() << " ms, with " << PrivateMegabytes() - before
            << " MB of private memory\n";

  llama_context_params options = llama_context_default_params();
  options.n_ctx = 256;
  llama_context* context = llama_init_from_model(model, options);
  llama_token tokens[] = {1, 504, 3575, 282, 4649, 314};
  if (context == nullptr ||
      llama_decode(context, llama_batch_get_one(tokens, std::size(tokens))) != 0)
    throw std::runtime_error("the model did not run");
  const int64_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  std::ofstream(arguments[2], std::ios::binary)
      .write(reinterpret_cast<const char*>(llama_get_logits_ith(context, -1)),
             vocabulary * int64_t{sizeof(float)});
  llama_free(context);
  llama_model_free(model);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
