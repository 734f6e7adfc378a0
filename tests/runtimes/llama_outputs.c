// Runs models in llama.cpp. Each line of standard input is the path of a GGUF file. The program
// writes that model's logits for some tokens to PATH.f32, or its embeddings if it is an encoder,
// and llama.cpp's messages to PATH.log. It answers with a line that has 0 if the model ran.

#include <llama.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kTokens = 12, kLongestPath = 4096 };

static FILE* open_beside(const char* path, const char* extension) {
  char name[2 * kLongestPath];
  snprintf(name, sizeof name, "%s.%s", path, extension);
  return fopen(name, "wb");
}

static bool is_causal(const struct llama_model* model) {
  char architecture[64], key[128], value[16] = "true";
  llama_model_meta_val_str(model, "general.architecture", architecture, sizeof architecture);
  snprintf(key, sizeof key, "%s.attention.causal", architecture);
  llama_model_meta_val_str(model, key, value, sizeof value);
  return strcmp(value, "false") != 0;
}

static int run(const char* path) {
  dup2(fileno(open_beside(path, "log")), STDERR_FILENO);
  ggml_backend_dev_t no_gpu[] = {NULL};
  struct llama_model_params loading = llama_model_default_params();
  loading.devices = no_gpu;
  struct llama_model* model = llama_model_load_from_file(path, loading);
  if (model == NULL) return 1;
  const bool gives_logits = is_causal(model) && llama_model_has_decoder(model);
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = settings.n_ubatch = 32;
  settings.n_threads = settings.n_threads_batch = 1;
  settings.embeddings = !gives_logits;
  settings.pooling_type = LLAMA_POOLING_TYPE_NONE;
  struct llama_context* context = llama_init_from_model(model, settings);
  if (context == NULL) return 1;

  llama_token tokens[kTokens];
  int8_t wanted[kTokens];
  for (int i = 0; i < kTokens; ++i) tokens[i] = 10 + i, wanted[i] = 1;
  struct llama_batch batch = llama_batch_get_one(tokens, kTokens);
  batch.logits = wanted;
  if (llama_model_has_encoder(model) && llama_encode(context, batch) != 0) return 1;
  if (llama_model_has_decoder(model) && llama_decode(context, batch) != 0) return 1;
  const int width =
      gives_logits ? llama_vocab_n_tokens(llama_model_get_vocab(model)) : llama_model_n_embd(model);
  FILE* output = open_beside(path, "f32");
  for (int i = 0; i < kTokens; ++i) {
    const float* row =
        gives_logits ? llama_get_logits_ith(context, i) : llama_get_embeddings_ith(context, i);
    if (row == NULL) return 1;
    fwrite(row, sizeof *row, (size_t)width, output);
  }
  return fclose(output) != 0;
}

int main(void) {
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  llama_backend_init();
  // llama.cpp aborts on many faults, so each model gets a process of its own.
  for (char path[kLongestPath]; fgets(path, sizeof path, stdin) != NULL;) {
    path[strcspn(path, "\n")] = 0;
    if (fork() == 0) _exit(run(path));
    int status = 1;
    wait(&status);
    printf("%d\n", status);
    fflush(stdout);
  }
  return 0;
}
