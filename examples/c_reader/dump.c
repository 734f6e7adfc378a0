// dump FILE NAME   prints a tensor's values in logical order, one to a line.
// dump FILE        lists the tensors and the metadata.
//
//   cc -std=c99 -Ireader examples/c_reader/dump.c reader/tfmt_reader.c -lm
//
// Integers are printed in full, and floats with 17 digits, so every value reads back exactly. It
// verifies checksums, which needs xxhash.h. Add -DTFMT_READER_NO_CHECKSUMS to do without them.

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tfmt_reader.h"

#if !defined(TFMT_READER_XXHASH) && !defined(TFMT_READER_NO_CHECKSUMS)
#error "Put xxhash.h on the include path, or define TFMT_READER_NO_CHECKSUMS to skip the checksums."
#endif

static tfmt_error error;

static void die(const char* path, const char* message) {
  fprintf(stderr, "dump: %s: %s\n", path, message);
  exit(1);
}

static void require(const char* path, tfmt_status status) {
  if (status != TFMT_OK) die(path, error.message);
}

static void* resize(const char* path, void* memory, size_t size) {
  memory = realloc(memory, size);
  if (memory == NULL) die(path, "there is not enough memory");
  return memory;
}

// Reads a whole file, which is all that standard C offers. A runtime would map it instead.
static void* read_file(const char* path, size_t* size) {
  FILE* stream = fopen(path, "rb");
  if (stream == NULL) die(path, strerror(errno));
  char* bytes = NULL;
  *size = 0;
  for (size_t room = 0; *size == room;) {
    if (room > SIZE_MAX / 2) die(path, "there is not enough memory");
    room += room / 2 + 65536;
    bytes = (char*)resize(path, bytes, room);
    *size += fread(bytes + *size, 1, room - *size, stream);
  }
  if (ferror(stream)) die(path, strerror(errno));
  fclose(stream);
  return resize(path, bytes, *size + (*size == 0));
}

// Reads the shards, which lie in the folder of `path`, and gives them to the file.
static tfmt_shard* supply_shards(const char* path, tfmt_file* file) {
  size_t folder = strlen(path);
#ifdef _WIN32
  while (folder > 0 && strchr("/\\:", path[folder - 1]) == NULL) --folder;
#else
  while (folder > 0 && path[folder - 1] != '/') --folder;
#endif
  tfmt_shard* shards = (tfmt_shard*)resize(path, NULL, (file->shard_count + 1) * sizeof *shards);
  for (size_t i = 0; i < file->shard_count; ++i) {
    const char* name;
    require(path, tfmt_get_shard_name(file, i, &name, &error));
    const size_t size = folder + strlen(name) + 1;
    char* shard_path = (char*)resize(path, NULL, size);
    snprintf(shard_path, size, "%.*s%s", (int)folder, path, name);
    shards[i].data = read_file(shard_path, &shards[i].size);
    free(shard_path);
  }
  require(path, tfmt_set_shards(file, shards, file->shard_count, &error));
  return shards;
}

static void print_text(tfmt_text text) { fwrite(text.data, 1, text.size, stdout); }

static void print_number(tfmt_number number) {
  if (number.kind == TFMT_UNSIGNED) {
    printf("%" PRIu64, number.as.u);
  } else if (number.kind == TFMT_SIGNED) {
    printf("%" PRId64, number.as.s);
  } else if (number.as.f != number.as.f) {  // C libraries spell NaN in several ways.
    printf("nan");
  } else {
    printf("%.17g", number.as.f);
  }
}

static void print_value(const char* path, tfmt_value value) {
  if (value.type == TFMT_TEXT) {
    print_text(value.text);
  } else if (value.type == TFMT_LIST) {
    printf("[");
    while (value.list.count > 0) {
      tfmt_value item;
      require(path, tfmt_next(&value.list, &item, &error));
      print_value(path, item);
      if (value.list.count > 0) printf(", ");
    }
    printf("]");
  } else {
    print_number(value.number);
  }
}

static void list_contents(const char* path, const tfmt_file* file) {
  for (size_t i = 0; i < file->tensor_count; ++i) {
    tfmt_tensor tensor;
    require(path, tfmt_get_tensor(file, i, &tensor, &error));
    print_text(tensor.name);
    printf(" [");
    for (int axis = 0; axis < tensor.rank; ++axis) {
      printf("%s%" PRId64, axis == 0 ? "" : ",", tensor.shape[axis]);
    }
    printf("] ");
    print_text(tensor.format_kind);
    printf("\n");
  }
  for (tfmt_list pairs = file->metadata; pairs.count > 0;) {
    tfmt_value pair;
    require(path, tfmt_next(&pairs, &pair, &error));
    print_text(pair.key);
    printf(" = ");
    print_value(path, pair);
    printf("\n");
  }
}

static void print_tensor(const char* path, const tfmt_file* file, const char* name) {
  enum { kBatch = 1024 };
  tfmt_number values[kBatch];
  tfmt_tensor tensor;
  require(path, tfmt_find_tensor(file, name, &tensor, &error));
#ifndef TFMT_READER_NO_CHECKSUMS
  require(path, tfmt_verify_tensor(&tensor, &error));
#endif
  for (uint64_t first = 0; first < tensor.element_count && !ferror(stdout); first += kBatch) {
    const uint64_t left = tensor.element_count - first;
    const size_t count = left < kBatch ? (size_t)left : (size_t)kBatch;
    require(path, tfmt_decode_exact(&tensor, first, count, values, &error));
    for (size_t i = 0; i < count; ++i) {
      print_number(values[i]);
      printf("\n");
    }
  }
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fprintf(stderr, "usage: dump FILE [NAME]\n");
    return 2;
  }
  const char* path = argv[1];
  size_t size;
  void* bytes = read_file(path, &size);
  tfmt_file file;
  require(path, tfmt_open(bytes, size, &file, &error));
#ifndef TFMT_READER_NO_CHECKSUMS
  require(path, tfmt_verify_index(&file, &error));
#endif
  if (argc == 2) {
    list_contents(path, &file);
  } else {
    tfmt_shard* shards = supply_shards(path, &file);
    print_tensor(path, &file, argv[2]);
    for (size_t i = 0; i < file.shard_count; ++i) free((void*)shards[i].data);
    free(shards);
  }
  free(bytes);
  if (fflush(stdout) != 0 || ferror(stdout)) die("standard output", strerror(errno));
  return 0;
}
