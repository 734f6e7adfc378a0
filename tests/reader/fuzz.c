// A libFuzzer target for the reader. test_reader_fuzzing.py builds it, makes its seeds and runs it.
//
// An input is a .tfmt file. The sizes in its header are first set to fit, so that inputs of any
// length reach the index. Shards are made up. The metadata's texts serve as descriptions of
// encodings, so the parser of those is fuzzed too.

#include <stdlib.h>
#include <string.h>

#include "tfmt_reader.h"

enum { kMostItems = 6, kMostValues = 40, kMostShards = 4, kShardBytes = 65536 };

static tfmt_error error;
static volatile unsigned char sink;

static void require(bool holds) {
  if (!holds) abort();
}

// Every failure must come with a message.
static bool succeeded(tfmt_status status) {
  require(status == TFMT_OK ||
          (error.message[0] != 0 && strlen(error.message) < sizeof error.message));
  error.message[0] = 0;
  return status == TFMT_OK;
}

static void touch(const void* data, uint64_t size) {
  if (size != 0) sink = ((const unsigned char*)data)[0] ^ ((const unsigned char*)data)[size - 1];
}

static void visit_list(tfmt_list list) {
  tfmt_value value;
  for (int i = 0; i < kMostItems && succeeded(tfmt_next(&list, &value, &error)); ++i) {
    touch(value.key.data, value.key.size);
    touch(value.text.data, value.text.size);
    if (value.type == TFMT_LIST) visit_list(value.list);
  }
}

// If a tensor is said to be row-major f32, its plane must hold the values that were decoded.
static void check_row_major(const tfmt_tensor* tensor) {
  tfmt_digit digits[TFMT_MAX_RANK];
  tfmt_tensor variant;
  tfmt_plane plane;
  float values[kMostValues];
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; --axis) {
    digits[axis] = (tfmt_digit){axis, tensor->shape[axis], stride};
    stride *= tensor->shape[axis];
  }
  if (!succeeded(
          tfmt_find_layout(tensor, TFMT_F32, digits, (size_t)tensor->rank, &variant, &error)))
    return;
  require(succeeded(tfmt_get_plane(&variant, 0, &plane, &error)));
  require(plane.size >= 4 * tensor->element_count);
  if (plane.data == NULL || tensor->element_count > kMostValues) return;
  require(succeeded(tfmt_decode(&variant, 0, (size_t)tensor->element_count, values, &error)));
  for (size_t i = 0; i < tensor->element_count; ++i) {
    float stored;
    memcpy(&stored, (const char*)plane.data + 4 * i, sizeof stored);
    require(stored == values[i] || (stored != stored && values[i] != values[i]));
  }
}

static void visit_tensor(const tfmt_file* file, const tfmt_tensor* tensor, bool whole) {
  const size_t count =
      tensor->element_count < kMostValues ? (size_t)tensor->element_count : kMostValues;
  float floats[kMostValues];
  tfmt_number numbers[kMostValues];
  tfmt_tensor part;
  tfmt_plane plane;
  tfmt_value value;
  succeeded(tfmt_decode(tensor, 0, count, floats, &error));
  succeeded(tfmt_decode_exact(tensor, tensor->element_count - count, count, numbers, &error));
  for (size_t i = 0; succeeded(tfmt_get_plane(tensor, i, &plane, &error)); ++i) {
    if (plane.data != NULL) touch(plane.data, plane.size);
  }
  check_row_major(tensor);
  if (!whole) return;
  succeeded(tfmt_verify_tensor(tensor, &error));
  visit_list(tensor->format_params);
  visit_list(tensor->sequences.lengths);
  visit_list(tensor->set.grid);
  visit_list(tensor->unknown.shape);
  tfmt_list pairs = file->metadata;
  if (succeeded(tfmt_next(&pairs, &value, &error))) {
    char* description = calloc(value.text.size + 1, 1);
    memcpy(description, value.text.data, value.text.size);
    succeeded(tfmt_find_encoding(tensor, description, &part, &error));
    free(description);
  }
  for (int kind = TFMT_VARIANT; kind <= TFMT_MEMBER; ++kind) {
    for (size_t i = 0; i < 3; ++i) {
      if (succeeded(tfmt_get_part(tensor, (tfmt_part)kind, i, &part, &error))) {
        visit_tensor(file, &part, false);
      }
    }
  }
}

static void visit_file(tfmt_file* file) {
  static const unsigned char kFirst[kShardBytes] = {1, 2, 3}, kLast[512] = {4, 5, 6};
  tfmt_shard shards[kMostShards] = {{kFirst, sizeof kFirst, 0}, {kLast, sizeof kLast, 0}};
  tfmt_tensor tensor;
  const char* name;
  for (size_t i = 0; i < kMostShards; ++i) {
    if (succeeded(tfmt_get_shard_name(file, i, &name, &error))) require(strchr(name, '/') == NULL);
  }
  if (file->shard_count <= kMostShards) {
    succeeded(tfmt_set_shards(file, shards, file->shard_count, &error));
  }
  succeeded(tfmt_verify_index(file, &error));
  visit_list(file->metadata);
  tfmt_find_tensor(file, "w", &tensor, NULL);
  for (size_t i = 0; i < kMostItems; ++i) {
    if (succeeded(tfmt_get_tensor(file, i, &tensor, &error))) visit_tensor(file, &tensor, true);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  unsigned char* bytes = malloc(size + (size == 0));
  tfmt_file file;
  memcpy(bytes, data, size);
  succeeded(tfmt_open(bytes, size, &file, &error));
  if (size >= 64) {
    uint64_t offset;
    memcpy(&offset, bytes + 16, sizeof offset);
    const uint64_t length = size - offset;
    memcpy(bytes + 24, &length, sizeof length);
  }
  if (succeeded(tfmt_open(bytes, size, &file, &error))) visit_file(&file);
  free(bytes);
  return 0;
}
