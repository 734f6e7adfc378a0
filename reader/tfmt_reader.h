// Reads .tfmt files from bytes that you supply. Copy this file and tfmt_reader.c into any C99 or
// C++ project. docs/c-reader.md is the manual, and docs/file-format.md defines the format.
//
// The reader allocates nothing, makes no system call and has no global state. Its structs point
// into your bytes, which must stay alive and unchanged, and a tensor points to its tfmt_file. There
// is nothing to close. Threads may share any struct that is passed as const.
//
// Every call checks what it reads, so a file need not be trusted. A call that fails returns the
// reason, and describes it in `error` unless that is NULL. Its other results are then unspecified.
// A tensor that a call writes may be the one that it reads.
//
// Later releases may add enumerators, and members at the end of a struct. Members named `internal`
// are not for you to use.

#ifndef TFMT_READER_H_
#define TFMT_READER_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Checksums need "xxhash.h", of version 0.8 or later, which is used if the compiler finds it.
// TFMT_READER_XXHASH insists on it, and TFMT_READER_NO_CHECKSUMS does without it. Define either for
// your own code and for tfmt_reader.c alike.
#if !defined(TFMT_READER_XXHASH) && !defined(TFMT_READER_NO_CHECKSUMS) && defined(__has_include)
#if __has_include("xxhash.h")
#define TFMT_READER_XXHASH
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define TFMT_MAX_RANK 32

typedef enum tfmt_status {
  TFMT_OK = 0,
  TFMT_NOT_FOUND = 1,     // There is no such tensor, variant, part, plane or item.
  TFMT_DAMAGED = 2,       // The bytes are not a valid .tfmt file.
  TFMT_UNSUPPORTED = 3,   // The file needs a later reader, or the tensor needs a plug-in.
  TFMT_NEEDS_SHARD = 4,   // The bytes lie in a shard that was not supplied.
  TFMT_BAD_ARGUMENT = 5,  // The call itself is wrong.
} tfmt_status;

typedef struct tfmt_error {
  char message[256];  // One line, which ends in a zero byte.
} tfmt_error;

// The numbers are those in the file.
typedef enum tfmt_dtype {
  TFMT_NO_DTYPE = -1,
  TFMT_BOOL = 0,
  TFMT_U8 = 1,
  TFMT_S8 = 2,
  TFMT_U16 = 3,
  TFMT_S16 = 4,
  TFMT_U32 = 5,
  TFMT_S32 = 6,
  TFMT_U64 = 7,
  TFMT_S64 = 8,
  TFMT_F16 = 9,
  TFMT_BF16 = 10,
  TFMT_F32 = 11,
  TFMT_F64 = 12,
  TFMT_F8E4M3 = 13,
  TFMT_F8E5M2 = 14,
  TFMT_U4 = 15,
  TFMT_S4 = 16,
  TFMT_F8E4M3FNUZ = 17,
  TFMT_F8E5M2FNUZ = 18,
  TFMT_F8E8M0 = 19,
  TFMT_F4E2M1 = 20,
  TFMT_TEXT = 253,     // Only in metadata.
  TFMT_LIST = 254,     // Only in metadata.
  TFMT_ENCODED = 255,  // Quantized blocks, whose values are f32.
} tfmt_dtype;

// Text that may hold zero bytes, and need not end in one. `data` is never NULL.
typedef struct tfmt_text {
  const char* data;
  size_t size;
} tfmt_text;

typedef enum tfmt_number_kind {
  TFMT_UNSIGNED = 0,  // Bools too.
  TFMT_SIGNED = 1,
  TFMT_FLOAT = 2,
} tfmt_number_kind;

// A number of any dtype, held exactly.
typedef struct tfmt_number {
  tfmt_number_kind kind;  // Selects u, s or f.
  union {
    uint64_t u;
    int64_t s;
    double f;
  } as;
} tfmt_number;

// Values that tfmt_next takes one at a time. Copy a list to go through it again.
typedef struct tfmt_list {
  uint64_t count;   // How many values are left.
  tfmt_dtype type;  // The type of all of them, or TFMT_NO_DTYPE if each has its own.
  struct {
    const unsigned char* index;
    uint32_t at, end;
    int form;
  } internal;
} tfmt_list;

typedef struct tfmt_value {
  tfmt_text key;  // Empty for the items of a list.
  tfmt_dtype type;
  tfmt_text text;      // If the type is TFMT_TEXT.
  tfmt_list list;      // If the type is TFMT_LIST.
  tfmt_number number;  // For every other type.
} tfmt_value;

// A file beside the index that holds payloads.
typedef struct tfmt_shard {
  const void* data;  // NULL if you leave this shard out.
  size_t size;
  uint64_t internal;
} tfmt_shard;

typedef struct tfmt_file {
  size_t tensor_count;
  size_t shard_count;  // 0 if the payloads are in the file itself.
  tfmt_list metadata;  // Values with keys. They are all text unless the file has typed metadata.
  struct {
    const unsigned char *bytes, *index;
    const tfmt_shard* shards;
    uint64_t payloads_end, chunk_bytes;
    uint32_t index_size, features, tensors, shard_list;
  } internal;
} tfmt_file;

// A tensor, or a part of one. A variant is one of several layouts in which a file stores the same
// numbers. Where variants differ, a whole tensor stands for the first that needs no plug-in.
typedef struct tfmt_tensor {
  tfmt_text name;
  tfmt_dtype dtype;
  int rank;
  int64_t shape[TFMT_MAX_RANK];
  int64_t origin[TFMT_MAX_RANK];  // Where a piece starts in its tensor. Otherwise all zeros.
  uint64_t element_count;

  size_t variant_count;  // 1 for a part.
  size_t plane_count;    // 0 if the numbers are in pieces.
  size_t piece_count;    // 0 unless several writers each stored a box of the tensor.

  // The layout's name is for messages. Use tfmt_find_layout or tfmt_find_encoding to rely on it.
  tfmt_text format_kind;
  tfmt_list format_params;
  bool needs_plug_in;  // The format has an offset function, so the values cannot be read here.

  tfmt_text axis_names;      // One letter for each axis, or empty.
  tfmt_dtype compute_dtype;  // The dtype in which the writer suggests computing, if any.

  // A real value is scale * (stored - zero point). Along `group_axis`, unless that is -1, index i
  // takes entry (group_origin + group_step * i) / group_size of the scales and the zero points.
  struct {
    bool present, has_zero_points;
    int group_axis;
    int64_t group_size, group_origin, group_step;
  } quantization;

  // A batch of sequences. `order` is 0 for batch first, 1 for time first and 2 for packed.
  struct {
    bool present;
    int order;
    tfmt_list lengths;
    int64_t beams;
    double padding_value;
  } sequences;

  // A tensor set. The tensor itself is the u8 buffer that holds the members.
  struct {
    bool present;
    tfmt_list grid;
    size_t member_count;
  } set;

  // An array whose dtype tfmt lacks. The tensor itself is u8, and holds the array's bytes. `dtype`
  // is spelled as in NumPy or ggml if one of those flags is set, and otherwise as in safetensors.
  struct {
    bool present, numpy, gguf, column_major;
    tfmt_text dtype;
    tfmt_list shape;
  } unknown;

  struct {
    const tfmt_file* file;
    uint64_t start, size;
    uint32_t tensor, variants, layout, payload;
  } internal;
} tfmt_tensor;

typedef enum tfmt_part {
  TFMT_VARIANT = 0,      // Numbered up to variant_count. It keeps the tensor's attributes.
  TFMT_PIECE = 1,        // Numbered up to piece_count.
  TFMT_SCALES = 2,       // Number 0, if the tensor has a quantization.
  TFMT_ZERO_POINTS = 3,  // Number 0, if the quantization has zero points.
  TFMT_MEMBER = 4,       // Numbered up to set.member_count, in row-major order of the grid.
} tfmt_part;

// One array of bytes, as a kernel takes it. A layout without an encoding has one, with no name.
typedef struct tfmt_plane {
  tfmt_text name;
  tfmt_dtype dtype;
  uint64_t position;  // In the file, or in the shards put end to end.
  uint64_t size;      // In bytes.
  // The bytes, which are little-endian. NULL if a shard that holds some of them was not supplied,
  // or if they lie in several shards that are not adjacent in memory.
  const void* data;
} tfmt_plane;

// One digit of the position along an axis. The stride counts elements.
typedef struct tfmt_digit {
  int axis;
  int64_t size, stride;
} tfmt_digit;

// XORs `bits` bits of an element's number, from bit `source` up, into as many from bit `target` up.
typedef struct tfmt_xor_term {
  int32_t bits, source, target;
} tfmt_xor_term;

// Opens the bytes of a whole .tfmt file, which need no alignment. It reads the header and the top
// of the index. It verifies no checksum: see tfmt_verify_index.
tfmt_status tfmt_open(const void* bytes, size_t size, tfmt_file* file, tfmt_error* error);

// Gives the name of a shard, which is a file in the folder of the .tfmt file. The name has no
// folder in it and ends in a zero byte, so it is safe to append to that folder's path.
tfmt_status tfmt_get_shard_name(const tfmt_file* file, size_t number, const char** name,
                                tfmt_error* error);

// Supplies the shards, and checks their sizes. `count` must be file->shard_count. The file keeps
// using the array; if you change the array, call this again.
tfmt_status tfmt_set_shards(tfmt_file* file, tfmt_shard* shards, size_t count, tfmt_error* error);

// Takes the next value out of a list. At the end it returns TFMT_NOT_FOUND.
tfmt_status tfmt_next(tfmt_list* list, tfmt_value* value, tfmt_error* error);

// Describes a tensor, and checks its layouts against their payloads. It reads no payload.
tfmt_status tfmt_get_tensor(const tfmt_file* file, size_t number, tfmt_tensor* tensor,
                            tfmt_error* error);

// Does the same by name. It looks at each name in turn.
tfmt_status tfmt_find_tensor(const tfmt_file* file, const char* name, tfmt_tensor* tensor,
                             tfmt_error* error);

// Describes a part of a tensor as a tensor of its own. An empty slot of a set is TFMT_NOT_FOUND.
tfmt_status tfmt_get_part(const tfmt_tensor* tensor, tfmt_part kind, size_t number,
                          tfmt_tensor* part, tfmt_error* error);

// Finds a variant that has this dtype, and has every element where these digits put it. If there is
// none, it returns TFMT_NOT_FOUND. Only addresses are compared, so the digits may be split or
// merged in any way. The variant's plane starts with the lowest address that the digits reach, and
// is long enough for all of them, padding included.
//
// List the digits of each axis outermost first. Their sizes must multiply to at least its extent.
// A tensor that has scales does not match, since its stored numbers are not its values.
tfmt_status tfmt_find_layout(const tfmt_tensor* tensor, tfmt_dtype dtype, const tfmt_digit* digits,
                             size_t digit_count, tfmt_tensor* variant, tfmt_error* error);

// Does the same for a kernel that applies scales: only a tensor that has them matches. The variant
// gives them, and any zero points, through tfmt_get_part.
tfmt_status tfmt_find_quantized_layout(const tfmt_tensor* tensor, tfmt_dtype dtype,
                                       const tfmt_digit* digits, size_t digit_count,
                                       tfmt_tensor* variant, tfmt_error* error);

// Does the same for a kernel that applies these XOR terms, in order, to the sum of the digits. The
// variant must have the same list of terms, so one that has any never matches in the two calls
// above. `with_scales` says which of those two this call follows.
tfmt_status tfmt_find_swizzled_layout(const tfmt_tensor* tensor, bool with_scales, tfmt_dtype dtype,
                                      const tfmt_digit* digits, size_t digit_count,
                                      const tfmt_xor_term* terms, size_t term_count,
                                      tfmt_tensor* variant, tfmt_error* error);

// Finds a variant whose planes have every bit where this description puts it, and whose formula is
// the same. If there is none, it returns TFMT_NOT_FOUND. `tfmt layout NAME --draw` prints such
// descriptions, and docs/encodings.md explains them. No name is compared. Planes are in the order
// of the description.
tfmt_status tfmt_find_encoding(const tfmt_tensor* tensor, const char* description,
                               tfmt_tensor* variant, tfmt_error* error);

// Gives a plane, numbered up to tensor->plane_count.
tfmt_status tfmt_get_plane(const tfmt_tensor* tensor, size_t number, tfmt_plane* plane,
                           tfmt_error* error);

// Writes `count` real values, from element `first` on in row-major order of the shape. It applies
// any encoding or quantization, and rounds wider numbers to the nearest f32.
tfmt_status tfmt_decode(const tfmt_tensor* tensor, uint64_t first, size_t count, float* values,
                        tfmt_error* error);

// Does the same without rounding, so 64-bit integers and f64 keep every bit.
tfmt_status tfmt_decode_exact(const tfmt_tensor* tensor, uint64_t first, size_t count,
                              tfmt_number* values, tfmt_error* error);

// Call these before you use a file and a tensor, since no other call verifies a checksum. They
// exist only with xxHash.
#ifdef TFMT_READER_XXHASH

// Verifies the checksums of the header and the index, and of no payload.
tfmt_status tfmt_verify_index(const tfmt_file* file, tfmt_error* error);

// Verifies the payloads of a tensor with all its parts. For a variant, it verifies only that one
// and its scales, zero points and pieces. For a member, it verifies the whole set.
tfmt_status tfmt_verify_tensor(const tfmt_tensor* tensor, tfmt_error* error);

#endif

#ifdef __cplusplus
}
#endif

#endif  // TFMT_READER_H_
