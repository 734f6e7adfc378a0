// Runs the reader for the tests. Each line of standard input is a command, which prints one line of
// JSON. Texts and values are printed in hex, and a failed call as {"status", "message"}.
//
//   open PATH                                everything that the reader says about a file
//   join PATH                                the same, with its shards adjacent in memory
//   layout TENSOR DTYPE [AXIS SIZE STRIDE]…  tfmt_find_layout on the last file
//   layout … ^ [BITS SOURCE TARGET]…         tfmt_find_swizzled_layout, likewise
//   quantized TENSOR DTYPE […]               tfmt_find_quantized_layout, likewise
//   encoding TENSOR DESCRIPTION              tfmt_find_encoding; a form feed stands for a new line
//   misuse                                   wrong calls on the last file and its first tensor

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tfmt_reader.h"

enum { kMostValues = 1 << 17, kMostShards = 64, kMostParts = 128 };

static tfmt_error error;
static tfmt_file file;
static tfmt_shard shards[kMostShards];
static char* buffers[kMostShards + 2];
static int buffer_count;

static void print_hex(const void* data, size_t size) {
  char* text = malloc(2 * size + 1);
  for (size_t i = 0; i < 2 * size; ++i) {
    text[i] = "0123456789abcdef"[((const unsigned char*)data)[i / 2] >> (i % 2 ? 0 : 4) & 15];
  }
  putchar('"');
  fwrite(text, 1, 2 * size, stdout);
  putchar('"');
  free(text);
}

static void print_text(const char* key, tfmt_text text) {
  printf("\"%s\":", key);
  print_hex(text.data, text.size);
  putchar(',');
}

static void print_integer(const char* key, int64_t number) {
  printf("\"%s\":%" PRId64 ",", key, number);
}

static void print_integers(const char* key, const int64_t* numbers, int count) {
  printf("\"%s\":[", key);
  for (int i = 0; i < count; ++i) printf("%" PRId64 ",", numbers[i]);
  printf("],");
}

// Prints the failure, if there is one. Python removes the commas before closing brackets.
static bool failed(tfmt_status status) {
  if (status == TFMT_OK) return false;
  const tfmt_text message = {error.message, strlen(error.message)};
  printf("{\"status\":%d,", (int)status);
  print_text("message", message);
  printf("},");
  return true;
}

static void print_verdict(const char* key, tfmt_status status) {
  printf("\"%s\":", key);
  if (!failed(status)) printf("true,");
}

// Stores the low bytes of a number, little-endian on any machine.
static void store(unsigned char* to, uint64_t number, int bytes) {
  for (int i = 0; i < bytes; ++i) to[i] = (unsigned char)(number >> 8 * i);
}

static void print_list(const char* key, tfmt_list list) {
  printf("\"%s\":[", key);
  for (tfmt_value value; list.count > 0 && !failed(tfmt_next(&list, &value, &error));) {
    putchar('{');
    print_text("key", value.key);
    print_integer("type", value.type);
    if (value.type == TFMT_TEXT) {
      print_text("text", value.text);
    } else if (value.type == TFMT_LIST) {
      print_integer("item_type", value.list.type);
      print_list("list", value.list);
    } else {
      printf("\"kind\":%d,\"bits\":%" PRIu64, (int)value.number.kind, value.number.as.u);
    }
    printf("},");
  }
  printf("],");
}

// Decodes exactly in one call, and to f32 in calls of uneven lengths.
static void print_values(const tfmt_tensor* tensor) {
  const size_t count =
      tensor->element_count < kMostValues ? (size_t)tensor->element_count : kMostValues;
  tfmt_number* numbers = malloc(count * sizeof *numbers + 1);
  float* floats = malloc(count * sizeof *floats + 1);
  unsigned char* bytes = malloc(12 * count + 1);
  tfmt_status status = tfmt_decode_exact(tensor, 0, count, numbers, &error);
  for (size_t first = 0, step = 1; first < count && status == TFMT_OK; first += step) {
    step = 2 * step + 1 < count - first ? 2 * step + 1 : count - first;
    status = tfmt_decode(tensor, first, step, floats + first, &error);
  }
  printf("\"values\":");
  if (!failed(status)) {
    for (size_t i = 0; i < count; ++i) {
      uint32_t bits;
      memcpy(&bits, &floats[i], sizeof bits);
      store(bytes + 12 * i, numbers[i].as.u, 8);
      store(bytes + 12 * i + 8, bits, 4);
    }
    printf("{\"kind\":%d,\"bytes\":", count == 0 ? 0 : (int)numbers[0].kind);
    print_hex(bytes, 12 * count);
    printf("},");
  }
  free(numbers);
  free(floats);
  free(bytes);
}

static void print_planes(const tfmt_tensor* tensor) {
  printf("\"planes\":[");
  for (size_t i = 0; i < tensor->plane_count; ++i) {
    tfmt_plane plane;
    if (failed(tfmt_get_plane(tensor, i, &plane, &error))) continue;
    putchar('{');
    print_text("name", plane.name);
    print_integer("dtype", plane.dtype);
    print_integer("position", (int64_t)plane.position);
    print_integer("size", (int64_t)plane.size);
    const tfmt_text data = {plane.data, (size_t)plane.size};
    if (plane.data != NULL) print_text("data", data);
    printf("},");
  }
  printf("],");
}

static void print_tensor(const tfmt_tensor* tensor, bool whole);

static void print_parts(const char* key, const tfmt_tensor* tensor, tfmt_part kind, size_t count) {
  printf("\"%s\":[", key);
  for (size_t i = 0; i < count && i < kMostParts; ++i) {
    tfmt_tensor part = *tensor;  // A call may write over its own argument.
    if (!failed(tfmt_get_part(&part, kind, i, &part, &error))) print_tensor(&part, false);
  }
  printf("],");
}

static void print_attributes(const tfmt_tensor* tensor) {
  print_text("axis_names", tensor->axis_names);
  print_integer("compute_dtype", tensor->compute_dtype);
  const int64_t groups[] = {tensor->quantization.group_axis, tensor->quantization.group_size,
                            tensor->quantization.group_origin, tensor->quantization.group_step};
  print_integers("groups", groups, 4);
  if (tensor->sequences.present) {
    print_integer("order", tensor->sequences.order);
    print_integer("beams", tensor->sequences.beams);
    print_integer("padding_is_negative", tensor->sequences.padding_value < 0);
    print_list("lengths", tensor->sequences.lengths);
  }
  if (tensor->set.present) print_list("grid", tensor->set.grid);
  if (tensor->unknown.present) {
    const int64_t flags[] = {tensor->unknown.numpy, tensor->unknown.gguf,
                             tensor->unknown.column_major};
    print_integers("unknown_flags", flags, 3);
    print_text("unknown_dtype", tensor->unknown.dtype);
    print_list("unknown_shape", tensor->unknown.shape);
  }
}

static void print_tensor(const tfmt_tensor* tensor, bool whole) {
  putchar('{');
  print_text("name", tensor->name);
  print_integer("dtype", tensor->dtype);
  print_integers("shape", tensor->shape, tensor->rank);
  print_integers("origin", tensor->origin, tensor->rank);
  print_text("format_kind", tensor->format_kind);
  print_list("format_params", tensor->format_params);
  print_integer("needs_plug_in", tensor->needs_plug_in);
  print_verdict("verified", tfmt_verify_tensor(tensor, &error));
  print_planes(tensor);
  print_values(tensor);
  if (whole) {
    print_attributes(tensor);
    print_parts("variants", tensor, TFMT_VARIANT,
                tensor->variant_count > 1 ? tensor->variant_count : 0);
    print_parts("pieces", tensor, TFMT_PIECE, tensor->piece_count);
    print_parts("scales", tensor, TFMT_SCALES, tensor->quantization.present);
    print_parts("zero_points", tensor, TFMT_ZERO_POINTS, tensor->quantization.has_zero_points);
    print_parts("members", tensor, TFMT_MEMBER, tensor->set.member_count);
  }
  printf("},");
}

// Gives memory at an odd address that ends where the sanitizer's guard starts.
static char* allocate(size_t size) { return (buffers[buffer_count++] = malloc(size + 1)) + 1; }

static void free_buffers(void) {
  while (buffer_count > 0) free(buffers[--buffer_count]);
}

static const char* read_file(const char* path, size_t* size) {
  FILE* stream = fopen(path, "rb");
  *size = 0;
  if (stream == NULL) return NULL;
  fseek(stream, 0, SEEK_END);
  const size_t room = (size_t)ftell(stream);
  rewind(stream);
  char* bytes = allocate(room);
  *size = fread(bytes, 1, room, stream);
  fclose(stream);
  return bytes;
}

// Shards are looked for in the current folder, and those that are missing are left out.
static tfmt_status supply_shards(bool join) {
  const size_t count = file.shard_count < kMostShards ? file.shard_count : kMostShards;
  size_t total = 0;
  for (size_t i = 0; i < count; ++i) {
    const char* name;
    const tfmt_status status = tfmt_get_shard_name(&file, i, &name, &error);
    if (status != TFMT_OK) return status;
    shards[i].data = read_file(name, &shards[i].size);
    total += shards[i].size;
  }
  char* joined = allocate(total);
  for (size_t i = 0; join && i < count; joined += shards[i++].size) {
    shards[i].data = memcpy(joined, shards[i].data, shards[i].size);
  }
  return tfmt_set_shards(&file, shards, count, &error);
}

static void print_file(const char* path, bool join) {
  size_t size;
  free_buffers();
  const char* bytes = read_file(path, &size);
  if (failed(tfmt_open(bytes, size, &file, &error)) || failed(supply_shards(join))) return;
  putchar('{');
  print_verdict("verified", tfmt_verify_index(&file, &error));
  print_list("metadata", file.metadata);
  printf("\"tensors\":[");
  for (size_t i = 0; i < file.tensor_count; ++i) {
    tfmt_tensor tensor;
    if (!failed(tfmt_get_tensor(&file, i, &tensor, &error))) print_tensor(&tensor, true);
  }
  printf("]},");
}

static void find_variant(char* arguments, char command) {
  tfmt_tensor tensor;
  if (failed(tfmt_get_tensor(&file, strtoul(arguments, &arguments, 10), &tensor, &error))) return;
  if (command == 'e') {
    for (char* at = arguments; (at = strchr(at, '\f')) != NULL;) *at = '\n';
    const size_t size = strlen(++arguments) + 1;
    char* copy = memcpy(malloc(size), arguments, size);
    const tfmt_status status = tfmt_find_encoding(&tensor, copy, &tensor, &error);
    free(copy);
    if (failed(status)) return;
  } else {
    tfmt_digit digits[200];
    size_t count = 0;
    const tfmt_dtype dtype = (tfmt_dtype)strtol(arguments, &arguments, 10);
    tfmt_xor_term terms[40];
    size_t term_count = 0;
    char* rest = strstr(arguments, " ^");
    if (rest != NULL) {
      for (*rest = 0, rest += 2; *rest != 0; ++term_count) {
        terms[term_count].bits = (int32_t)strtol(rest, &rest, 10);
        terms[term_count].source = (int32_t)strtol(rest, &rest, 10);
        terms[term_count].target = (int32_t)strtol(rest, &rest, 10);
      }
    }
    for (; *arguments != 0; ++count) {
      digits[count].axis = (int)strtol(arguments, &arguments, 10);
      digits[count].size = strtoll(arguments, &arguments, 10);
      digits[count].stride = strtoll(arguments, &arguments, 10);
    }
    const tfmt_status status =
        rest != NULL ? tfmt_find_swizzled_layout(&tensor, command == 'q', dtype, digits, count,
                                                 terms, term_count, &tensor, &error)
        : command == 'q'
            ? tfmt_find_quantized_layout(&tensor, dtype, digits, count, &tensor, &error)
            : tfmt_find_layout(&tensor, dtype, digits, count, &tensor, &error);
    if (failed(status)) return;
  }
  putchar('{');
  print_text("format_kind", tensor.format_kind);
  print_list("format_params", tensor.format_params);
  printf("},");
}

static void misuse(void) {
  tfmt_file other = file;
  tfmt_tensor tensor, part;
  tfmt_plane plane;
  tfmt_value value;
  const char* name;
  float number;
  if (failed(tfmt_get_tensor(&file, 0, &tensor, &error))) return;
  putchar('[');
  failed(tfmt_get_tensor(&file, file.tensor_count, &part, &error));
  failed(tfmt_find_tensor(&file, "lon", &part, &error));
  failed(tfmt_find_tensor(&file, "long\n", &part, &error));
  failed(tfmt_get_shard_name(&file, file.shard_count, &name, &error));
  failed(tfmt_get_part(&tensor, TFMT_VARIANT, 1, &part, &error));
  failed(tfmt_get_part(&tensor, TFMT_SCALES, 0, &part, &error));
  failed(tfmt_get_part(&tensor, (tfmt_part)7, 0, &part, &error));
  failed(tfmt_get_plane(&tensor, 1, &plane, &error));
  failed(tfmt_next(&tensor.sequences.lengths, &value, &error));
  failed(tfmt_decode(&tensor, tensor.element_count, 1, &number, &error));
  failed(tfmt_decode(&tensor, UINT64_MAX, 2, &number, &error));
  failed(tfmt_decode(&tensor, 0, 1, NULL, &error));
  failed(tfmt_set_shards(&file, shards, 1, &error));
  failed(tfmt_decode(&tensor, 0, 1, &number, &error));
  failed(tfmt_open(NULL, 64, &other, &error));
  failed(tfmt_verify_index(&other, &error));
  printf("],");
}

int main(void) {
  static char line[1 << 18];
  while (fgets(line, sizeof line, stdin) != NULL) {
    line[strcspn(line, "\r\n")] = 0;
    char* arguments = line + strcspn(line, " ");
    if (line[0] == 'o' || line[0] == 'j') print_file(arguments + 1, line[0] == 'j');
    if (line[0] == 'l' || line[0] == 'q' || line[0] == 'e') find_variant(arguments, line[0]);
    if (line[0] == 'm') misuse();
    putchar('\n');
  }
  free_buffers();
  return 0;
}
