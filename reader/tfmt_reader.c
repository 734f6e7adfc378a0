// The reader that tfmt_reader.h declares. It follows docs/file-format.md, and has these sections:
//
//   errors, the index, numbers, lists and metadata, files and shards, index maps, encodings,
//   arrays, tensors, decoding, comparing layouts, comparing encodings, checksums.
//
// Each public function makes a Call, which keeps the first failure. After a failure, reading the
// index gives zeros and empty lists, so code tests for failure only before it relies on a check.
// Every number from a file is held to 2^54 before any arithmetic, so no sum of a few can overflow.

#include "tfmt_reader.h"

#include <float.h>

#if __STDC_HOSTED__ || defined(__cplusplus)
#include <string.h>
#else
void* memcpy(void* to, const void* from, size_t size);
void* memset(void* to, int byte, size_t size);
int memcmp(const void* a, const void* b, size_t size);
#endif

#ifdef TFMT_READER_XXHASH
#ifndef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#endif
#include "xxhash.h"
#endif

#if FLT_RADIX != 2 || FLT_MANT_DIG != 24 || DBL_MANT_DIG != 53
#error "tfmt_reader.c needs float and double to be the 32-bit and 64-bit types of IEEE 754."
#endif

#ifdef __FAST_MATH__
#error \
    "-ffast-math changes the values that tfmt_reader.c decodes; add -fno-fast-math for this file."
#endif

// Keeps the many checks of the index from each getting a copy of a small function.
#if defined(__GNUC__)
#define NOINLINE __attribute__((noinline))
#elif defined(_MSC_VER)
#define NOINLINE __declspec(noinline)
#else
#define NOINLINE
#endif

// Compiles a function for size, with what only it calls. No such function is called for each value.
#if defined(__clang__)
#define COMPACT __attribute__((minsize))
#elif defined(__GNUC__)
#define COMPACT __attribute__((cold))
#else
#define COMPACT
#endif

#define LIMIT (INT64_C(1) << 54)

enum {
  kHeaderBytes = 64,
  kAlignment = 64,
  kShardMultiple = 65536,
  kExtendedEncoding = 254,  // The dtype number of a layout that needs feature bit 4.
  kShardsFeature = 1,
  kKnownFeatures = 31,
  kXorTermsMark = 2,  // The offset_function of a layout with XOR terms.

  kMaxIndexBytes = 1 << 30,
  kMaxTensors = 2000000,
  kMaxNameBytes = 16384,
  kMaxShards = 10000,
  kMaxVariants = 64,
  kMaxPieces = 10000,
  kMaxMembers = 100000,
  kMaxNesting = 8,
  kMaxDigits = 128,
  kMaxXorTerms = 32,
  kMaxPlanes = 8,
  kMaxTiles = 8,
  kMaxTables = 8,
  kMaxParts = 8,
  kMaxFields = 32,
  kMaxNodes = 32,
  kMaxBitDigits = 16,
  kMaxTileBytes = 16384,
  kMaxTileValues = 1 << 20,
  kMaxTableValues = 65536,
};

// The fields of the index's tables, by number.
enum { kIndexChunkBytes, kIndexTensors, kIndexMetadata, kIndexShards, kIndexTypedMetadata };
enum { kTypedCount = 1, kTypedPairs };
enum { kPairKey, kPairValue };
enum { kShardName, kShardSize };
enum { kTensorName, kTensorVariants, kTensorAxisNames, kTensorComputeDType, kTensorQuantization };
enum { kTensorOpaque = 5, kTensorSequences, kTensorSet, kTensorPieces, kTensorUnknown };
enum { kArrayLayout, kArrayPayload };
enum { kPayloadOffset, kPayloadSize, kPayloadChecksums };
enum { kLayoutDType, kLayoutFormat, kLayoutAxes, kLayoutDigits, kLayoutOffset, kLayoutOwnsPadding };
enum { kLayoutSpan = 6, kLayoutFunction, kLayoutViewOf, kLayoutEncoding, kLayoutWholeShape };
enum { kLayoutPlaneOffsets = 11, kLayoutXorTerms };
enum { kFormatKind, kFormatParams };
enum { kScales, kZeroPoints, kGroupAxis, kGroupSize, kGroupOrigin, kGroupStep };
enum { kOpaqueKey, kOpaquePayload };
enum { kSequencesOrder, kSequencesLengths, kSequencesBeams, kSequencesPadding };
enum { kSetGrid, kSetAlignment, kSetMembers };
enum { kMemberLayout };
enum { kPieceOrigin, kPieceArray };
enum { kUnknownNumpy, kUnknownDType, kUnknownShape, kUnknownColumnMajor, kUnknownGguf };
enum { kEncodingPlanes, kEncodingTiles, kEncodingFields, kEncodingTables, kEncodingFirstTerm };
enum { kEncodingGroups = 8, kEncodingPad, kEncodingFlat };
enum { kEncodingRowAxes = 14, kEncodingAligned = 16, kEncodingPadCode, kEncodingPadZeroPoint };
enum { kEncodingPadLastRow = 19 };
enum { kPlaneName, kPlaneDType, kPlaneColumnMajor, kPlaneByColumns, kPlaneRestRows };
enum { kPlaneRestByColumns = 5 };
enum { kFieldTile = 1, kFieldDType, kFieldParts, kFieldSumOf, kFieldRestParts, kFieldInverted };
enum { kFieldDerivation = 7 };
enum { kPartBits, kPartFirst, kPartRows, kPartColumns };
enum { kTableWidth = 1, kTableValues };

typedef unsigned char Byte;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }
static bool in_limit(int64_t a) { return a >= -LIMIT && a <= LIMIT; }
static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Multiplies numbers that are not negative. A product past the limit gives LIMIT + 1.
NOINLINE static int64_t product(int64_t a, int64_t b) {
  return b != 0 && a > LIMIT / b ? LIMIT + 1 : a * b;
}

static inline uint32_t u32_at(const Byte* p) {
  return (uint32_t)p[0] | (uint32_t)p[1] << 8 | (uint32_t)p[2] << 16 | (uint32_t)p[3] << 24;
}

NOINLINE static uint64_t unsigned_at(const Byte* p, int bytes) {
  uint64_t number = 0;
  while (bytes-- > 0) number = number << 8 | p[bytes];
  return number;
}

// Reads the low `bits` bits of `raw`, whose other bits are 0, as two's complement.
static int64_t with_sign(uint64_t raw, int bits) {
  const uint64_t sign = UINT64_C(1) << (bits - 1);
  return raw & sign ? -(int64_t)(~raw & (sign - 1)) - 1 : (int64_t)raw;
}

static int32_t i32_at(const Byte* p) { return (int32_t)with_sign(u32_at(p), 32); }
NOINLINE static int64_t i64_at(const Byte* p) { return with_sign(unsigned_at(p, 8), 64); }

static tfmt_text text_of(const char* data, size_t size) {
  tfmt_text text;
  text.data = data;
  text.size = size;
  return text;
}

// Compares a text with a string that ends in a zero byte.
NOINLINE static bool text_is(tfmt_text text, const char* string) {
  for (size_t i = 0; i < text.size; ++i) {
    if (string[i] == 0 || string[i] != text.data[i]) return false;
  }
  return string[text.size] == 0;
}

// Errors ------------------------------------------------------------------------------------------

typedef struct {
  const tfmt_file* file;  // NULL while only a list is read.
  const Byte* index;
  uint32_t index_size;
  tfmt_status status;
  tfmt_error* error;
  const char* subject;  // What a message starts with, such as "tensor", or NULL.
  tfmt_text name;       // The subject's name.
} Call;

NOINLINE static Call call_on(const tfmt_file* file, tfmt_error* error) {
  Call c = {file, NULL, 0, TFMT_OK, error, NULL, {"", 0}};
  if (file != NULL) {
    c.index = file->internal.index;
    c.index_size = file->internal.index_size;
  }
  return c;
}

static void set_subject(Call* c, const char* subject, tfmt_text name) {
  c->subject = subject;
  c->name = name;
}

NOINLINE static Call call_on_tensor(const tfmt_tensor* tensor, tfmt_error* error) {
  Call c = call_on(tensor->internal.file, error);
  set_subject(&c, "tensor", tensor->name);
  return c;
}

static bool ok(const Call* c) { return c->status == TFMT_OK; }

typedef struct {
  char *at, *last;
} Message;

static void put_char(Message* m, char letter) {
  if (m->at < m->last) *m->at++ = (char)((Byte)letter < ' ' || letter == 0x7F ? '?' : letter);
}

NOINLINE static void put_string(Message* m, const char* string) {
  while (*string != 0) put_char(m, *string++);
}

NOINLINE static void put_number(Message* m, int64_t number) {
  char digits[20];
  int count = 0;
  uint64_t left = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
  if (number < 0) put_char(m, '-');
  do {
    digits[count++] = (char)('0' + left % 10);
    left /= 10;
  } while (left != 0);
  while (count > 0) put_char(m, digits[--count]);
}

// Cuts a long name between two characters.
static void put_name(Message* m, tfmt_text name) {
  size_t size = name.size < 96 ? name.size : 96;
  while (size > 0 && size < name.size && ((Byte)name.data[size] & 0xC0) == 0x80) --size;
  put_string(m, " '");
  for (size_t i = 0; i < size; ++i) put_char(m, name.data[i]);
  put_string(m, size < name.size ? "...': " : "': ");
}

// Records a failure, unless there is one, and returns false. In `pattern`, '$' stands for `words`,
// the first '#' for `a`, and the second for `b`.
COMPACT NOINLINE static bool fail_on(Call* c, tfmt_status status, const char* pattern,
                                     const char* words, int64_t a, int64_t b) {
  if (!ok(c)) return false;
  c->status = status;
  if (c->error == NULL) return false;
  Message m = {c->error->message, c->error->message + sizeof c->error->message - 1};
  if (c->subject != NULL) {
    put_string(&m, c->subject);
    put_name(&m, c->name);
  }
  for (; *pattern != 0; ++pattern) {
    if (*pattern == '$') {
      put_string(&m, words);
    } else if (*pattern == '#') {
      put_number(&m, a);
      a = b;
    } else {
      put_char(&m, *pattern);
    }
  }
  *m.at = 0;
  return false;
}

NOINLINE static bool fail(Call* c, tfmt_status status, const char* pattern, int64_t a, int64_t b) {
  return fail_on(c, status, pattern, "", a, b);
}

// Calls the file damaged unless `holds`. Returns true if nothing has failed so far.
NOINLINE static bool check(Call* c, bool holds, const char* pattern, int64_t a, int64_t b) {
  return holds ? ok(c) : fail(c, TFMT_DAMAGED, pattern, a, b);
}

// A size or a count as a message shows it.
static int64_t shown(uint64_t number) { return number > INT64_MAX ? INT64_MAX : (int64_t)number; }

NOINLINE static bool check_number(Call* c, size_t number, size_t count, const char* what) {
  if (number < count) return ok(c);
  return fail_on(c, TFMT_NOT_FOUND, "there is no $ number #; the count is #", what, shown(number),
                 shown(count));
}

// The index ---------------------------------------------------------------------------------------

// A table is named by its position in the index, and 0 stands for one that is absent.
typedef uint32_t Table;

typedef struct {
  uint32_t at, count;
} Vector;

NOINLINE static bool in_index(Call* c, int64_t at, int64_t size) {
  return check(c, at >= 0 && at + size <= c->index_size,
               "the index points to byte #, but has only # bytes", at + size, c->index_size);
}

// Gives the position of a field that takes `size` bytes, or 0 if it is absent.
NOINLINE static uint32_t find_field(Call* c, Table table, int field, int size) {
  if (table == 0 || !in_index(c, table, 4)) return 0;
  const int64_t vtable = (int64_t)table - i32_at(c->index + table);
  if (!in_index(c, vtable, 2)) return 0;
  const int64_t vtable_size = (int64_t)unsigned_at(c->index + vtable, 2);
  const int entry = 4 + 2 * field;
  if (!in_index(c, vtable, vtable_size) || entry + 2 > vtable_size) return 0;
  const uint32_t place = (uint32_t)unsigned_at(c->index + vtable + entry, 2);
  return place != 0 && in_index(c, table + place, size) ? table + place : 0;
}

NOINLINE static bool has(Call* c, Table table, int field) {
  return find_field(c, table, field, 4) != 0;
}

NOINLINE static uint64_t get_unsigned(Call* c, Table table, int field, int size) {
  const uint32_t at = find_field(c, table, field, size);
  return at == 0 ? 0 : unsigned_at(c->index + at, size);
}

NOINLINE static int64_t get_signed(Call* c, Table table, int field, int size, int64_t otherwise) {
  const uint32_t at = find_field(c, table, field, size);
  return at == 0 ? otherwise : with_sign(unsigned_at(c->index + at, size), 8 * size);
}

NOINLINE static bool get_bool(Call* c, Table table, int field, bool otherwise) {
  return get_signed(c, table, field, 1, otherwise) != 0;
}

// Follows the offset at `at`. At least four bytes lie at the result, unless it is 0.
NOINLINE static uint32_t follow(Call* c, uint32_t at) {
  if (!in_index(c, at, 4)) return 0;
  const int64_t to = (int64_t)at + u32_at(c->index + at);
  const bool valid = check(c, to != at, "the offset at byte # of the index is 0", at, 0);
  return valid && in_index(c, to, 4) ? (uint32_t)to : 0;
}

// Follows a field that must be present. `what` names it in a message.
NOINLINE static Table get_table(Call* c, Table table, int field, const char* what) {
  const uint32_t at = find_field(c, table, field, 4);
  if (at == 0) fail_on(c, TFMT_DAMAGED, "the index lacks the $", what, 0, 0);
  return follow(c, at);
}

NOINLINE static Table get_optional(Call* c, Table table, int field) {
  return has(c, table, field) ? get_table(c, table, field, "") : 0;
}

NOINLINE static Vector get_vector(Call* c, Table table, int field, int item_size, uint32_t limit,
                                  const char* what) {
  Vector vector = {0, 0};
  const uint32_t at = get_table(c, table, field, what);
  if (at == 0) return vector;
  const uint32_t count = u32_at(c->index + at);
  if (count > limit) {
    fail_on(c, TFMT_DAMAGED, "the length of the $ is #, past the limit of #", what, count, limit);
  }
  if (in_index(c, at + 4, (int64_t)count * item_size)) {
    vector.at = at + 4;
    vector.count = count;
  }
  return vector;
}

// The same for a list that may be absent.
COMPACT NOINLINE static Vector get_if_any(Call* c, Table table, int field, int item_size,
                                          uint32_t limit, const char* what) {
  const Vector none = {0, 0};
  return has(c, table, field) ? get_vector(c, table, field, item_size, limit, what) : none;
}

static Vector get_tables(Call* c, Table table, int field, uint32_t limit, const char* what) {
  return get_if_any(c, table, field, 4, limit, what);
}

NOINLINE static Table table_at(Call* c, uint32_t list, size_t i) {
  return follow(c, list + 4 * (uint32_t)i);
}

static const Byte* item_at(const Call* c, Vector vector, uint32_t i, size_t item_size) {
  return c->index + vector.at + i * item_size;
}

static bool is_utf8(tfmt_text text) {
  static const uint32_t kLowest[] = {0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < text.size;) {
    const Byte lead = (Byte)text.data[i++];
    if (lead < 0x80) continue;
    const size_t more = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
    if (lead < 0xC0 || lead >= 0xF8 || more > text.size - i) return false;
    uint32_t code = lead & 0x3FU >> more;
    for (const size_t end = i + more; i < end; ++i) {
      if (((Byte)text.data[i] & 0xC0) != 0x80) return false;
      code = code << 6 | ((Byte)text.data[i] & 0x3FU);
    }
    if (code < kLowest[more] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return false;
  }
  return true;
}

// Gives a string without looking at what it says.
NOINLINE static tfmt_text get_bytes(Call* c, Table table, int field, uint32_t limit,
                                    const char* what) {
  const Vector bytes = get_vector(c, table, field, 1, limit, what);
  const uint32_t end = bytes.at + bytes.count;
  if (in_index(c, end, 1) && c->index[end] != 0) {
    fail_on(c, TFMT_DAMAGED, "the $ does not end in a zero byte", what, 0, 0);
  }
  return ok(c) ? text_of((const char*)c->index + bytes.at, bytes.count) : text_of("", 0);
}

NOINLINE static tfmt_text get_text(Call* c, Table table, int field, uint32_t limit,
                                   const char* what) {
  const tfmt_text text = get_bytes(c, table, field, limit, what);
  if (!is_utf8(text)) fail_on(c, TFMT_DAMAGED, "the $ is not UTF-8", what, 0, 0);
  return ok(c) ? text : text_of("", 0);
}

// Numbers -----------------------------------------------------------------------------------------

typedef struct {
  char name[11];
  char kind;  // 'b' for bool, 'u' for unsigned, 's' for signed and 'f' for float.
  Byte bits;
  Byte fraction_bits, bias;  // Of the floats that small_float reads.
} DType;

static const DType kDTypes[] = {
    {"bool", 'b', 8, 0, 0},        {"u8", 'u', 8, 0, 0},     {"s8", 's', 8, 0, 0},
    {"u16", 'u', 16, 0, 0},        {"s16", 's', 16, 0, 0},   {"u32", 'u', 32, 0, 0},
    {"s32", 's', 32, 0, 0},        {"u64", 'u', 64, 0, 0},   {"s64", 's', 64, 0, 0},
    {"f16", 'f', 16, 10, 15},      {"bf16", 'f', 16, 0, 0},  {"f32", 'f', 32, 0, 0},
    {"f64", 'f', 64, 0, 0},        {"f8e4m3", 'f', 8, 3, 7}, {"f8e5m2", 'f', 8, 2, 15},
    {"u4", 'u', 4, 0, 0},          {"s4", 's', 4, 0, 0},     {"f8e4m3fnuz", 'f', 8, 3, 8},
    {"f8e5m2fnuz", 'f', 8, 2, 16}, {"f8e8m0", 'f', 8, 0, 0}, {"f4e2m1", 'f', 4, 1, 1},
};
enum { kDTypeCount = sizeof kDTypes / sizeof kDTypes[0] };

static bool is_float(tfmt_dtype dtype) { return kDTypes[dtype].kind == 'f'; }

// Gives a dtype that has an entry in kDTypes, even after a failure.
NOINLINE static tfmt_dtype to_dtype(Call* c, uint64_t number) {
  if (number < (uint64_t)kDTypeCount) return (tfmt_dtype)number;
  fail(c, TFMT_UNSUPPORTED, "dtype number # is unknown to this version of the reader",
       shown(number), 0);
  return TFMT_U8;
}

static float float_of(uint32_t bits) {
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static double double_of(uint64_t bits) {
  double number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static double power_of_two(int exponent) { return double_of((uint64_t)(exponent + 1023) << 52); }
static double not_a_number(void) { return double_of(UINT64_C(0x7FF8) << 48); }

// Reads f16, or a signed float of 8 bits or fewer.
static double small_float(tfmt_dtype dtype, uint32_t raw) {
  const DType* type = &kDTypes[dtype];
  const uint32_t sign = 1U << (type->bits - 1);
  const uint32_t one = 1U << type->fraction_bits;
  const uint32_t rest = raw & (sign - 1);
  const uint32_t fraction = raw & (one - 1);
  const int exponent = (int)(rest >> type->fraction_bits);
  const int shift = type->bias + type->fraction_bits;
  double size = exponent == 0 ? fraction * power_of_two(1 - shift)
                              : (one + fraction) * power_of_two(exponent - shift);
  if (dtype == TFMT_F16 || dtype == TFMT_F8E5M2) {
    if (exponent == 31) size = fraction == 0 ? power_of_two(1024) : not_a_number();
  } else if (dtype == TFMT_F8E4M3 ? rest == 0x7F : dtype != TFMT_F4E2M1 && raw == 0x80) {
    size = not_a_number();
  }
  return raw & sign ? -size : size;
}

// `bits` is the width of an integer, which in an encoding may be less than that of its dtype.
static tfmt_number number_of(tfmt_dtype dtype, uint64_t raw, int bits) {
  tfmt_number number;
  if (is_float(dtype)) {
    number.kind = TFMT_FLOAT;
    number.as.f = dtype == TFMT_F64      ? double_of(raw)
                  : dtype == TFMT_F32    ? (double)float_of((uint32_t)raw)
                  : dtype == TFMT_BF16   ? (double)float_of((uint32_t)raw << 16)
                  : dtype != TFMT_F8E8M0 ? small_float(dtype, (uint32_t)raw)
                  : raw == 0xFF          ? not_a_number()
                                         : power_of_two((int)raw - 127);
  } else if (kDTypes[dtype].kind == 's') {
    number.kind = TFMT_SIGNED;
    number.as.s = with_sign(raw, bits);
  } else {
    number.kind = TFMT_UNSIGNED;
    number.as.u = dtype == TFMT_BOOL ? (uint64_t)(raw != 0) : raw;
  }
  return number;
}

// Rounds to f32. The store keeps a compiler from fusing a multiplication with the next addition,
// and an x87 from keeping more bits, so every machine gives the same values.
static float rounded(float number) {
  volatile float stored = number;
  return stored;
}

static float to_f32(tfmt_number number) {
  return rounded(number.kind == TFMT_FLOAT    ? (float)number.as.f
                 : number.kind == TFMT_SIGNED ? (float)number.as.s
                                              : (float)number.as.u);
}

// Lists and metadata ------------------------------------------------------------------------------

// What a list's bytes hold: items of one type, typed pairs, or offsets of KeyValue tables.
enum { kItems, kPairs, kTables };

static tfmt_list list_of(const Call* c, int form, tfmt_dtype type, uint32_t at, uint32_t end,
                         uint64_t count) {
  const tfmt_list list = {count, type, {c->index, at, end, form}};
  return list;
}

NOINLINE static tfmt_list get_pairs(Call* c, Table table, int field, const char* what) {
  const Vector pairs = get_tables(c, table, field, kMaxIndexBytes, what);
  return list_of(c, kTables, TFMT_TEXT, pairs.at, c->index_size, pairs.count);
}

static tfmt_list list_of_integers(const Call* c, Vector vector) {
  return list_of(c, kItems, TFMT_S64, vector.at, vector.at + 8 * vector.count, vector.count);
}

// Moves past `count` items of `size` bytes. Gives the first, or NULL if they are not all there.
NOINLINE static const Byte* take(Call* c, tfmt_list* list, uint64_t count, uint32_t size) {
  const uint32_t at = list->internal.at;
  const uint32_t left = list->internal.end - at;
  if (!check(c, count <= left / size, "the typed metadata ends # bytes into a value", left, 0)) {
    return NULL;
  }
  list->internal.at += (uint32_t)count * size;
  return c->index + at;
}

NOINLINE static uint64_t take_unsigned(Call* c, tfmt_list* list, int size) {
  const Byte* bytes = take(c, list, 1, (uint32_t)size);
  return bytes == NULL ? 0 : unsigned_at(bytes, size);
}

NOINLINE static tfmt_text take_text(Call* c, tfmt_list* list) {
  const uint64_t size = take_unsigned(c, list, 8);
  const Byte* bytes = take(c, list, size, 1);
  return bytes == NULL ? text_of("", 0) : text_of((const char*)bytes, (size_t)size);
}

NOINLINE static tfmt_dtype take_type(Call* c, tfmt_list* list) {
  static const Byte kTypes[] = {TFMT_U8,  TFMT_S8,  TFMT_U16,  TFMT_S16,  TFMT_U32,
                                TFMT_S32, TFMT_F32, TFMT_BOOL, TFMT_TEXT, TFMT_LIST,
                                TFMT_U64, TFMT_S64, TFMT_F64};
  const uint64_t type = take_unsigned(c, list, 4);
  check(c, type < sizeof kTypes, "the typed metadata has the unknown type #", shown(type), 0);
  return ok(c) ? (tfmt_dtype)kTypes[type] : TFMT_U8;
}

// Takes an array that lies inside `depth` others. Finding its end checks all that it holds.
COMPACT NOINLINE static tfmt_list take_array(Call* c, tfmt_list* list, int depth) {
  const tfmt_dtype type = take_type(c, list);
  const uint64_t count = take_unsigned(c, list, 8);
  const uint32_t start = list->internal.at;
  check(c, depth < kMaxNesting, "arrays are nested more than # deep", kMaxNesting, 0);
  if (type == TFMT_TEXT) {
    for (uint64_t i = 0; i < count && ok(c); ++i) take_text(c, list);
  } else if (type == TFMT_LIST) {
    for (uint64_t i = 0; i < count && ok(c); ++i) take_array(c, list, depth + 1);
  } else {
    take(c, list, count, kDTypes[type].bits / 8U);
  }
  return list_of(c, kItems, type, start, list->internal.at, count);
}

static void take_typed(Call* c, tfmt_list* list, tfmt_value* value) {
  if (list->internal.form == kPairs) {
    value->key = take_text(c, list);
    check(c, value->key.size <= kMaxNameBytes && is_utf8(value->key),
          "a key of the typed metadata is not UTF-8 of at most # bytes", kMaxNameBytes, 0);
    set_subject(c, "metadata", value->key);
    value->type = take_type(c, list);
  }
  if (value->type == TFMT_TEXT) {
    value->text = take_text(c, list);
  } else if (value->type == TFMT_LIST) {
    value->list = take_array(c, list, 0);
  } else {
    const int bits = kDTypes[value->type].bits;
    const uint64_t raw = take_unsigned(c, list, bits / 8);
    check(c, value->type != TFMT_BOOL || raw < 2, "a bool is #, not 0 or 1", shown(raw), 0);
    value->number = number_of(value->type, raw, bits);
  }
}

COMPACT tfmt_status tfmt_next(tfmt_list* list, tfmt_value* value, tfmt_error* error) {
  Call c = call_on(NULL, error);
  tfmt_list rest = *list;
  tfmt_value next;
  memset(&next, 0, sizeof next);
  next.key = next.text = text_of("", 0);
  next.type = rest.type;
  c.index = rest.internal.index;
  c.index_size = rest.internal.end;
  if (rest.count == 0) {
    fail(&c, TFMT_NOT_FOUND, "the list has no more values", 0, 0);
  } else if (rest.internal.form == kTables) {
    const Table pair = follow(&c, rest.internal.at);
    rest.internal.at += 4;
    next.key = get_text(&c, pair, kPairKey, kMaxNameBytes, "key of a pair");
    set_subject(&c, "key", next.key);
    next.text = get_text(&c, pair, kPairValue, kMaxIndexBytes, "value");
  } else {
    take_typed(&c, &rest, &next);
  }
  if (ok(&c)) {
    --rest.count;
    *list = rest;
    *value = next;
  }
  return c.status;
}

// Files, shards and the bytes of payloads ---------------------------------------------------------

COMPACT static bool read_header(Call* c, const Byte* bytes, size_t size, tfmt_file* file) {
  static const Byte kMagic[] = {0x89, 'T', 'F', 'M', 'T', 0x0D, 0x0A, 0x1A};
  if (!check(c, size >= sizeof kMagic && memcmp(bytes, kMagic, sizeof kMagic) == 0,
             "this is not a .tfmt file, since it does not start like one; 'tfmt convert' makes one",
             0, 0) ||
      !check(c, size >= kHeaderBytes, "the file is cut off inside its header", 0, 0)) {
    return false;
  }
  const uint32_t version = u32_at(bytes + 8);
  const uint32_t features = u32_at(bytes + 12);
  const uint64_t offset = unsigned_at(bytes + 16, 8);
  const uint64_t length = unsigned_at(bytes + 24, 8);
  if (version > 1) {
    fail(c, TFMT_UNSUPPORTED, "the file has format version #, and this reader knows only version 1",
         version, 0);
  }
  for (int bit = 0; bit < 32; ++bit) {
    if ((features & ~(uint32_t)kKnownFeatures) >> bit & 1) {
      fail(c, TFMT_UNSUPPORTED, "the file requires feature #, which needs a later reader", bit, 0);
    }
  }
  check(c, version != 0, "the header gives format version 0", 0, 0);
  check(c, length <= kMaxIndexBytes, "the index has # bytes, past the limit of #", shown(length),
        kMaxIndexBytes);
  check(c, offset >= kHeaderBytes && offset <= (uint64_t)LIMIT && offset % kAlignment == 0,
        "the header puts the index at byte #, where none can be", shown(offset), 0);
  if (!check(c, offset + length == size, "the file has # bytes, but its header says #", shown(size),
             shown(offset + length))) {
    return false;
  }
  file->internal.bytes = bytes;
  file->internal.index = c->index = bytes + offset;
  file->internal.index_size = c->index_size = (uint32_t)length;
  file->internal.features = features;
  file->internal.payloads_end = offset;
  return true;
}

static bool has_shards(const tfmt_file* file) { return file->internal.features & kShardsFeature; }

static uint64_t shard_size(Call* c, size_t number) {
  return get_unsigned(c, table_at(c, c->file->internal.shard_list, number), kShardSize, 8);
}

// Gives a shard's name, and makes it the subject of any message.
static tfmt_text shard_name(Call* c, size_t number) {
  static const char kEnding[] = ".tfmtshard";
  const size_t ending = sizeof kEnding - 1;
  const Table shard = table_at(c, c->file->internal.shard_list, number);
  const tfmt_text name = get_text(c, shard, kShardName, kMaxNameBytes, "name of a shard");
  bool valid =
      name.size >= ending && text_is(text_of(name.data + name.size - ending, ending), kEnding);
  for (size_t i = 0; i < name.size; ++i) {
    if (name.data[i] == '/' || name.data[i] == 0) valid = false;
#if defined(_WIN32) || defined(__CYGWIN__)
    if (name.data[i] == '\\' || name.data[i] == ':') valid = false;
#endif
  }
  set_subject(c, "shard", name);
  check(c, valid, "its name must end in .tfmtshard, and have no folder in it", 0, 0);
  return name;
}

COMPACT static void read_shard_list(Call* c, Table root, tfmt_file* file) {
  const Vector shards = get_tables(c, root, kIndexShards, kMaxShards, "list of shards");
  uint64_t end = 0;
  file->shard_count = shards.count;
  file->internal.shard_list = shards.at;
  for (uint32_t i = 0; i < shards.count && ok(c); ++i) {
    const uint64_t size = shard_size(c, i);
    check(c, end % kShardMultiple == 0 && size <= (uint64_t)LIMIT - end,
          "shard # cannot start at byte #, or is too large", i, shown(end));
    end += size;
  }
  file->internal.payloads_end = end;
}

COMPACT tfmt_status tfmt_open(const void* bytes, size_t size, tfmt_file* file, tfmt_error* error) {
  memset(file, 0, sizeof *file);
  Call c = call_on(file, error);
  if (bytes == NULL && size != 0) fail(&c, TFMT_BAD_ARGUMENT, "the file's bytes are NULL", 0, 0);
  if (!ok(&c) || !read_header(&c, (const Byte*)bytes, size, file)) return c.status;

  const Table root = follow(&c, 0);
  const uint64_t chunk = file->internal.chunk_bytes = get_unsigned(&c, root, kIndexChunkBytes, 8);
  check(&c, chunk >= 1 && chunk <= (uint64_t)LIMIT, "the index gives chunks of # bytes",
        shown(chunk), 0);
  const Vector tensors = get_vector(&c, root, kIndexTensors, 4, kMaxTensors, "list of tensors");
  file->tensor_count = tensors.count;
  file->internal.tensors = tensors.at;
  if (has_shards(file)) read_shard_list(&c, root, file);

  const Table typed = get_optional(&c, root, kIndexTypedMetadata);
  if (typed == 0) {
    file->metadata = get_pairs(&c, root, kIndexMetadata, "metadata");
  } else {
    const Vector pairs = get_vector(&c, typed, kTypedPairs, 1, kMaxIndexBytes, "typed metadata");
    const uint64_t count = get_unsigned(&c, typed, kTypedCount, 8);
    // The shortest pair has a length, a type and one byte.
    check(&c, count <= pairs.count / 13, "# pairs of typed metadata do not fit in # bytes",
          shown(count), pairs.count);
    file->metadata = list_of(&c, kPairs, TFMT_NO_DTYPE, pairs.at, pairs.at + pairs.count, count);
  }
  if (!ok(&c)) memset(file, 0, sizeof *file);
  return c.status;
}

tfmt_status tfmt_get_shard_name(const tfmt_file* file, size_t number, const char** name,
                                tfmt_error* error) {
  Call c = call_on(file, error);
  if (check_number(&c, number, file->shard_count, "shard")) *name = shard_name(&c, number).data;
  return c.status;
}

COMPACT tfmt_status tfmt_set_shards(tfmt_file* file, tfmt_shard* shards, size_t count,
                                    tfmt_error* error) {
  Call c = call_on(file, error);
  uint64_t start = 0;
  if (count != file->shard_count) {
    fail(&c, TFMT_BAD_ARGUMENT, "# shards were supplied, but the file has #", shown(count),
         shown(file->shard_count));
  }
  for (size_t i = 0; i < count && ok(&c); ++i) {
    const uint64_t size = shard_size(&c, i);
    if (shards[i].data != NULL && shards[i].size != size) {
      shard_name(&c, i);
      fail(&c, TFMT_DAMAGED, "it has # bytes, but the index says #", shown(shards[i].size),
           shown(size));
    }
    shards[i].internal = start;
    start += size;
  }
  file->internal.shards = ok(&c) ? shards : NULL;
  return c.status;
}

// The part of the payloads that one buffer of the caller holds.
typedef struct {
  const Byte* data;
  uint64_t start, size;
} Window;

// Finds the window around a position in the payloads. It fails if that shard was not supplied.
static bool find_window(Call* c, uint64_t position, Window* window) {
  const tfmt_file* file = c->file;
  const tfmt_shard* shards = file->internal.shards;
  if (!has_shards(file)) {
    const Window whole = {file->internal.bytes, 0, file->internal.payloads_end};
    *window = whole;
    return true;
  }
  if (shards == NULL) {
    return fail(c, TFMT_NEEDS_SHARD, "its bytes are in shards; supply them with tfmt_set_shards", 0,
                0);
  }
  size_t low = 0;
  for (size_t high = file->shard_count; high - low > 1;) {
    const size_t middle = low + (high - low) / 2;
    *(shards[middle].internal <= position ? &low : &high) = middle;
  }
  const Window shard = {(const Byte*)shards[low].data, shards[low].internal, shards[low].size};
  if (shard.data == NULL || position - shard.start >= shard.size) {
    return fail(c, TFMT_NEEDS_SHARD, "it has bytes in shard #, which was not supplied", shown(low),
                0);
  }
  *window = shard;
  return true;
}

// Reads a number from the payloads. `window` remembers where the last one was.
static uint64_t load(Call* c, Window* window, uint64_t position, int bytes) {
  const uint64_t at = position - window->start;
  if (at < window->size && window->size - at >= 4 && bytes <= 4) {
    return u32_at(window->data + at) & UINT32_MAX >> (32 - 8 * bytes);
  }
  uint64_t number = 0;
  for (int i = 0; i < bytes; ++i, ++position) {
    if (position - window->start >= window->size && !find_window(c, position, window)) return 0;
    number |= (uint64_t)window->data[position - window->start] << 8 * i;
  }
  return number;
}

// Gives the address of some bytes of the payloads, or NULL if they are not together in memory.
static const Byte* address_of(const tfmt_file* file, uint64_t position, uint64_t size) {
  Call quiet = call_on(file, NULL);
  Window window = {NULL, 0, 0};
  if (size == 0) return has_shards(file) ? file->internal.bytes : file->internal.bytes + position;
  if (!find_window(&quiet, position, &window)) return NULL;
  const Byte* first = window.data + (position - window.start);
  while (window.start + window.size < position + size) {
    const Byte* end = window.data + window.size;
    if (!find_window(&quiet, window.start + window.size, &window) || window.data != end)
      return NULL;
  }
  return first;
}

typedef struct {
  uint64_t start, size;
  Vector checksums;
} Payload;

static Payload read_payload(Call* c, Table table) {
  const uint64_t end = c->file->internal.payloads_end;
  const uint64_t chunk = c->file->internal.chunk_bytes;
  Payload payload;
  payload.start = get_unsigned(c, table, kPayloadOffset, 8);
  payload.size = get_unsigned(c, table, kPayloadSize, 8);
  payload.checksums = get_vector(c, table, kPayloadChecksums, 8, kMaxIndexBytes, "checksums");
  check(c, payload.start % kAlignment == 0, "a payload starts at byte #, not at a multiple of #",
        shown(payload.start), kAlignment);
  check(c, payload.start <= end && payload.size <= end - payload.start,
        "a payload of # bytes at byte # lies outside the file's data", shown(payload.size),
        shown(payload.start));
  check(c, payload.checksums.count == (payload.size + chunk - 1) / chunk,
        "there are # checksums for a payload of # bytes", payload.checksums.count,
        shown(payload.size));
  return payload;
}

// Index maps --------------------------------------------------------------------------------------

typedef struct {
  int64_t size, stride;
} Digit;

typedef struct {
  int64_t extent, origin, step;
  int64_t padded;    // The product of the sizes of its digits.
  int first, count;  // Its digits in the map, innermost first.
} Axis;

// Says which element number k each index has. At rank 0, axes[0] has extent 1 and no digits.
typedef struct {
  int rank;
  int64_t elements, offset;
  int64_t slots;  // The elements and their padding.
  Axis axes[TFMT_MAX_RANK];
  Digit digits[kMaxDigits];
} Map;

static int64_t offset_of(const Digit* digits, int count, int64_t position) {
  int64_t k = 0;
  for (int i = 0; i < count; ++i) {
    if (position < digits[i].size) return k + position * digits[i].stride;
    k += position % digits[i].size * digits[i].stride;
    position /= digits[i].size;
  }
  return k;
}

// What index i along an axis adds to k.
static int64_t offset_along(const Map* map, int axis, int64_t i) {
  const Axis* a = &map->axes[axis];
  return offset_of(map->digits + a->first, a->count, a->origin + a->step * i);
}

static int64_t first_offset(const Map* map) {
  int64_t k = map->offset;
  for (int axis = 0; axis < map->rank; ++axis) k += offset_along(map, axis, 0);
  return k;
}

static bool is_window(const Axis* axis) { return axis->origin != 0 || axis->step != 1; }

// Counts the elements of a shape that is stored as `rank` numbers, `pitch` bytes apart.
COMPACT static int64_t count_elements(Call* c, Vector shape, size_t pitch) {
  int64_t count = 1;
  bool empty = false;
  for (uint32_t i = 0; i < shape.count; ++i) {
    const int64_t extent = i64_at(item_at(c, shape, i, pitch));
    if (!check(c, extent >= 0, "axis # has the extent #", i, extent)) return 0;
    empty = empty || extent == 0;
    count = product(count, larger(extent, 1));
  }
  return check(c, count <= LIMIT, "a shape has over 2^54 elements", 0, 0) && !empty ? count : 0;
}

// Gives a map that has its axes the digits, and checks that they cover the axes and that no k
// can pass the limit. A failure has the given status.
COMPACT static bool set_digits(Call* c, tfmt_status status, const tfmt_digit* digits, int count,
                               Map* map) {
  int64_t slots = 1;
  int64_t reach = in_limit(map->offset) ? magnitude(map->offset) : LIMIT + 1;
  for (int i = 0; i < count && reach <= LIMIT; ++i) {
    const tfmt_digit* digit = &digits[i];
    if (digit->axis < 0 || digit->axis >= map->rank) {
      return fail(c, status, "a digit names axis #, but the rank is #", digit->axis, map->rank);
    }
    if (digit->size < 0) return fail(c, status, "a digit has the size #", digit->size, 0);
    slots = product(slots, larger(digit->size, 1));
    reach += in_limit(digit->stride) ? product(larger(digit->size - 1, 0), magnitude(digit->stride))
                                     : LIMIT + 1;
  }
  if (slots > LIMIT || reach > LIMIT) {
    return fail(c, status, "the digits reach past 2^54 elements", 0, 0);
  }
  map->slots = 1;
  for (int axis = 0, next = 0; axis < map->rank; ++axis) {
    Axis* a = &map->axes[axis];
    a->first = next;
    a->padded = 1;
    for (int i = count - 1; i >= 0; --i) {
      if (digits[i].axis != axis) continue;
      map->digits[next].size = digits[i].size;
      map->digits[next++].stride = digits[i].stride;
      a->padded *= digits[i].size;
    }
    a->count = next - a->first;
    map->slots *= a->padded;
    // A file gives each axis a digit. A caller may leave out those of size 1.
    bool covered = (a->count != 0 || status != TFMT_DAMAGED) && a->step != 0 && in_limit(a->step) &&
                   in_limit(a->origin);
    if (covered && a->extent > 0) {
      const int64_t length = product(magnitude(a->step), a->extent - 1);
      const int64_t last = a->origin + (a->step < 0 ? -length : length);
      covered = smaller(a->origin, last) >= 0 && larger(a->origin, last) < a->padded;
    }
    if (!covered) {
      return fail(c, status, "the digits of axis # do not cover its # indices", axis, a->extent);
    }
  }
  return ok(c);
}

COMPACT static bool read_map(Call* c, Table layout, Map* map) {
  const Axis unit = {1, 0, 1, 1, 0, 0};
  const Vector axes = get_vector(c, layout, kLayoutAxes, 24, TFMT_MAX_RANK, "list of axes");
  const Vector stored = get_vector(c, layout, kLayoutDigits, 24, kMaxDigits, "list of digits");
  tfmt_digit digits[kMaxDigits];
  map->rank = (int)axes.count;
  map->elements = count_elements(c, axes, 24);
  map->offset = get_signed(c, layout, kLayoutOffset, 8, 0);
  map->axes[0] = unit;
  for (uint32_t i = 0; i < axes.count; ++i) {
    const Byte* axis = item_at(c, axes, i, 24);
    map->axes[i].extent = i64_at(axis);
    map->axes[i].origin = i64_at(axis + 8);
    map->axes[i].step = i64_at(axis + 16);
  }
  for (uint32_t i = 0; i < stored.count; ++i) {
    const Byte* digit = item_at(c, stored, i, 24);
    digits[i].size = i64_at(digit);
    digits[i].stride = i64_at(digit + 8);
    digits[i].axis = i32_at(digit + 16);
  }
  return ok(c) && set_digits(c, TFMT_DAMAGED, digits, (int)stored.count, map);
}

// The most that a digit with a value from `low` to `high` adds, on top of `rest`.
static int64_t most_between(int64_t low, int64_t high, int64_t stride, int64_t rest) {
  return low > high ? -4 * LIMIT : larger(low * stride, high * stride) + rest;
}

// The largest value of sign * offset among the positions from `low` to `high`. From the innermost
// digit on, it keeps the best that the digits so far can add: when they are free, when they must
// not be below those of `low`, when they must not be above those of `high`, and under both bounds.
static int64_t extreme(const Digit* digits, int count, int64_t low, int64_t high, int sign) {
  int64_t any = 0, above = 0, below = 0, between = 0;
  for (int i = 0; i < count; ++i) {
    const int64_t size = digits[i].size, stride = sign * digits[i].stride;
    const int64_t l = low % size, h = high % size;
    between = l == h ? l * stride + between
                     : larger(larger(l * stride + above, h * stride + below),
                              most_between(l + 1, h - 1, stride, any));
    above = larger(l * stride + above, most_between(l + 1, size - 1, stride, any));
    below = larger(h * stride + below, most_between(0, h - 1, stride, any));
    any = most_between(0, size - 1, stride, any);
    low /= size;
    high /= size;
  }
  return between;
}

// The highest k of a map that has elements, or with a sign of -1 the lowest.
COMPACT static int64_t reach_of(const Map* map, bool with_padding, int sign) {
  int64_t k = map->offset;
  for (int axis = 0; axis < map->rank; ++axis) {
    const Axis* a = &map->axes[axis];
    const int64_t last = with_padding ? a->padded - 1 : a->origin + a->step * (a->extent - 1);
    k += sign * extreme(map->digits + a->first, a->count, smaller(a->origin, last),
                        larger(a->origin, last), sign);
  }
  return k;
}

static bool same_shape(const Map* map, const tfmt_tensor* tensor) {
  bool same = map->rank == tensor->rank;
  for (int axis = 0; same && axis < map->rank; ++axis) {
    same = map->axes[axis].extent == tensor->shape[axis];
  }
  return same;
}

// Encodings ---------------------------------------------------------------------------------------

enum { kCode, kZero, kScale, kOffset, kTermCount };
enum { kConstant, kReadField, kLookUp, kNegate, kAdd, kSubtract, kMultiply, kSum };
enum { kRows, kColumns };

typedef struct {
  tfmt_text name;
  tfmt_dtype dtype;
  bool column_major, by_columns, rest_by_columns;
  int32_t rest_rows;  // The rows of the smaller tiles that hold its last rows, or 0.
  int64_t offset, rows, row_bytes, bytes;
} Plane;

typedef struct {
  int32_t plane, size[2], bytes;  // A size of 0 spans the axis.
  int64_t start;                  // Of the first such tile, in a row of the plane.
} Tile;

// Some of the bits of a field. Its digits for rows and columns are BitDigit structs of the index.
typedef struct {
  const Byte* digits[2];
  int32_t first;
  Byte counts[2], bits;
} Part;

typedef struct {
  tfmt_dtype dtype;
  int tile, bits, sum_of;
  int part_count, rest_count;  // Its parts in a tile of the rest follow the others.
  uint32_t inverted;
  Vector derivation;
  int32_t shared[2];  // How many rows and columns share a number, or 0 for all.
  Part parts[kMaxParts];
} Field;

typedef struct {
  const Byte* values;
  int32_t width, count;
} ValueTable;

typedef struct {
  int32_t op, field, table;
  float number;
} Node;

typedef struct {
  int count;
  Node nodes[kMaxNodes];
} Term;

// An encoding, and where it puts a tensor of one shape.
typedef struct {
  int plane_count, tile_count, field_count, table_count;
  Plane planes[kMaxPlanes];
  Tile tiles[kMaxTiles];
  Field fields[kMaxFields];
  ValueTable tables[kMaxTables];
  Term terms[kTermCount];
  int groups;
  int32_t group_columns;
  bool flat, aligned, partial_tiles, pad_zero_point, pad_last_row;
  int32_t pad_code;
  Vector whole_shape, axes[2];
  int64_t matrices, size[2];
  int64_t run, run_pitch;  // Each `run` columns of a matrix take `run_pitch` columns of its tiles.
} Encoding;

COMPACT NOINLINE static int operands_of(const Node* node) {
  return node->op < kNegate ? 0 : node->op == kNegate || node->op == kSum ? 1 : 2;
}

static bool is_derived(const Field* field) {
  return field->sum_of != -1 || field->derivation.count != 0;
}

// The smaller tile that stands for `tile` in the rest of its plane, or else the tile itself.
COMPACT NOINLINE static Tile least_tile(const Encoding* e, const Tile* tile) {
  Tile least = *tile;
  const int32_t rows = e->planes[tile->plane].rest_rows;
  if (rows == 0) return least;
  least.size[kRows] = rows;
  least.bytes /= tile->size[kRows] / rows;
  return least;
}

static Digit bit_digit(const Part* part, int axis, int from_innermost) {
  const Byte* stored = part->digits[axis] + 8 * (part->counts[axis] - 1 - from_innermost);
  const Digit digit = {i32_at(stored), i32_at(stored + 4)};
  return digit;
}

COMPACT static void read_tiles(Call* c, Table table, Encoding* e) {
  const Vector planes = get_vector(c, table, kEncodingPlanes, 4, kMaxPlanes, "list of planes");
  const Vector tiles = get_vector(c, table, kEncodingTiles, 16, kMaxTiles, "list of tiles");
  double bits_per_value = 0;
  e->plane_count = (int)planes.count;
  e->tile_count = (int)tiles.count;
  for (uint32_t i = 0; i < planes.count; ++i) {
    const Table plane = table_at(c, planes.at, i);
    e->planes[i].name = get_text(c, plane, kPlaneName, 64, "name of a plane");
    e->planes[i].dtype = to_dtype(c, get_unsigned(c, plane, kPlaneDType, 1));
    e->planes[i].column_major = get_bool(c, plane, kPlaneColumnMajor, false);
    e->planes[i].by_columns = get_bool(c, plane, kPlaneByColumns, false);
    e->planes[i].rest_rows = (int32_t)get_signed(c, plane, kPlaneRestRows, 4, 0);
    e->planes[i].rest_by_columns = get_bool(c, plane, kPlaneRestByColumns, false);
    check(c,
          e->planes[i].column_major + e->planes[i].by_columns + (e->planes[i].rest_rows != 0) < 2,
          "plane # can be only one of column-major, by columns, and with a rest", i, 0);
  }
  for (uint32_t i = 0; i < tiles.count; ++i) {
    const Byte* stored = item_at(c, tiles, i, 16);
    const Tile tile = {
        i32_at(stored), {i32_at(stored + 4), i32_at(stored + 8)}, i32_at(stored + 12), 0};
    const int32_t rows = tile.size[kRows], columns = tile.size[kColumns];
    check(c, tile.plane >= 0 && tile.plane < e->plane_count, "tile # names no plane", i, 0);
    check(c, tile.bytes >= 1 && tile.bytes <= kMaxTileBytes, "a tile has # bytes, not 1 to #",
          tile.bytes, kMaxTileBytes);
    check(c,
          rows >= 0 && columns >= 0 && larger(rows, 1) * larger(columns, 1) <= kMaxTileValues &&
              (!e->flat || rows == 1),
          "a tile of this encoding cannot have # rows and # columns", rows, columns);
    if (!ok(c)) return;
    const Plane* plane = &e->planes[tile.plane];
    const int bits = kDTypes[plane->dtype].bits;
    check(c, bits >= 8 && 8 * tile.bytes % bits == 0,
          "a tile of # bytes lies in a plane whose elements have # bits", tile.bytes, bits);
    const int32_t rest = plane->rest_rows;
    check(c,
          rest == 0 || (rest > 0 && rest < rows && rows % rest == 0 &&
                        8 * tile.bytes % ((int64_t)bits * (rows / rest)) == 0),
          "a tile of # rows cannot be cut into tiles of #", rows, rest);
    const int shared = plane->by_columns ? kColumns : kRows;
    for (uint32_t other = 0; other < i; ++other) {
      check(
          c,
          e->tiles[other].plane != tile.plane ||
              (!plane->column_major && e->tiles[other].size[shared] == tile.size[shared]),
          "tiles # and # can share only a row-major plane, and need equally many rows, or a plane "
          "by columns, and need equally many columns",
          other, i);
    }
    if (rows != 0 && columns != 0) bits_per_value += 8.0 * tile.bytes / (rows * columns);
    e->tiles[i] = tile;
  }
  check(c, bits_per_value >= 0.5, "the tiles have less than half a bit for each value", 0, 0);
}

// Reads a part, checks that it stays in its tile, and says how many rows and columns share it.
static void read_part(Call* c, Table table, const Tile* tile, Part* part, int32_t shared[2]) {
  const int64_t bits = get_signed(c, table, kPartBits, 4, 0);
  int64_t low = get_signed(c, table, kPartFirst, 4, 0);
  int64_t high = low + bits;
  check(c, bits >= 1 && bits <= 32, "a part of a field has # bits", bits, 0);
  part->bits = (Byte)bits;
  part->first = (int32_t)low;
  for (int axis = kRows; axis <= kColumns; ++axis) {
    const Vector digits =
        get_vector(c, table, kPartRows + axis, 8, kMaxBitDigits, "list of a field's digits");
    int64_t covered = 1, sharing = 1;
    part->digits[axis] = c->index + digits.at;
    part->counts[axis] = (Byte)digits.count;
    for (int i = 0; i < part->counts[axis]; ++i) {
      const Digit digit = bit_digit(part, axis, i);
      if (!check(c, digit.size >= 1 && covered * digit.size <= kMaxTileValues,
                 "a field has a digit of size #, which fits no tile", digit.size, 0)) {
        return;
      }
      if (sharing == covered && (digit.stride == 0 || digit.size == 1)) sharing *= digit.size;
      covered *= digit.size;
      *(digit.stride < 0 ? &low : &high) += (digit.size - 1) * digit.stride;
    }
    check(c, digits.count == 0 || covered == tile->size[axis],
          "the digits of a field cover # positions, but its tile has #", covered, tile->size[axis]);
    shared[axis] = digits.count == 0 ? tile->size[axis] : (int32_t)sharing;
  }
  check(c, low >= 0 && high <= 8 * tile->bytes, "a field reaches bit # of a tile of # bytes",
        low < 0 ? low : high - 1, tile->bytes);
}

COMPACT static void read_field(Call* c, Table table, const Encoding* e, Field* field) {
  const Vector parts = get_vector(c, table, kFieldParts, 4, kMaxParts, "list of a field's parts");
  const Vector rest = get_tables(c, table, kFieldRestParts, ok(c) ? kMaxParts - parts.count : 0,
                                 "list of a field's parts in the rest");
  int rest_bits = 0;
  field->rest_count = (int)rest.count;
  field->inverted = (uint32_t)get_unsigned(c, table, kFieldInverted, 4);
  field->derivation = get_if_any(c, table, kFieldDerivation, 16, kMaxNodes, "derivation");
  field->tile = (int)get_signed(c, table, kFieldTile, 4, 0);
  field->dtype = to_dtype(c, get_unsigned(c, table, kFieldDType, 1));
  field->sum_of = (int)get_signed(c, table, kFieldSumOf, 4, -1);
  field->part_count = (int)parts.count;
  check(c, field->tile >= 0 && field->tile < e->tile_count, "a field names tile #, of #",
        field->tile, e->tile_count);
  check(c, field->sum_of >= -1 && field->sum_of < e->field_count, "a field sums field #, of #",
        field->sum_of, e->field_count);
  for (uint32_t i = 0; i < parts.count + rest.count && ok(c); ++i) {
    const bool in_rest = i >= parts.count;
    const Tile tile = in_rest ? least_tile(e, &e->tiles[field->tile]) : e->tiles[field->tile];
    int32_t shared[2] = {0, 0};
    read_part(c, in_rest ? table_at(c, rest.at, i - parts.count) : table_at(c, parts.at, i), &tile,
              &field->parts[i], shared);
    check(c, i == 0 || memcmp(shared, field->shared, sizeof shared) == 0,
          "the parts of a field are shared by different numbers of values", 0, 0);
    memcpy(field->shared, shared, sizeof shared);
    *(in_rest ? &rest_bits : &field->bits) += field->parts[i].bits;
  }
  if (!ok(c)) return;
  check(c, rest_bits == (e->planes[e->tiles[field->tile].plane].rest_rows != 0 ? field->bits : 0),
        "a field of # bits has # in the rest of its plane", field->bits, rest_bits);
  check(c, field->bits > 32 || (uint64_t)field->inverted >> field->bits == 0,
        "a field of # bits has more bits that are inverted", field->bits, 0);
  const int bits = field->bits;
  const int width = is_float(field->dtype) ? bits : bits <= 8 ? 8 : bits <= 16 ? 16 : 32;
  check(c,
        bits >= 1 && bits <= 32 && field->dtype != TFMT_BOOL && kDTypes[field->dtype].bits == width,
        "a field of # bits cannot have dtype number #", bits, field->dtype);
}

static void check_operand(Call* c, const Node* node, int term, Encoding* e) {
  if (!check(c, node->field >= 0 && node->field < e->field_count, "the formula names field #, of #",
             node->field, e->field_count)) {
    return;
  }
  const Field* field = &e->fields[node->field];
  check(c,
        (is_float(field->dtype) || field->bits <= 16) && !is_derived(field) &&
            node->field != e->groups,
        "the formula reads field #, which holds sums, groups or integers of over 16 bits",
        node->field, 0);
  if (e->groups != -1 && term != kCode) {
    const int32_t columns = field->shared[kColumns];
    check(c, columns != 0 && (e->group_columns == 0 || e->group_columns == columns),
          "with groups, the fields of zero, scale and offset need one group size", 0, 0);
    e->group_columns = columns;
  }
  if (node->op != kLookUp ||
      !check(c, node->table >= 0 && node->table < e->table_count, "the formula names table #, of #",
             node->table, e->table_count)) {
    return;
  }
  const ValueTable* table = &e->tables[node->table];
  check(c,
        kDTypes[field->dtype].kind == 'u' && table->count == (int64_t)table->width << field->bits,
        "table # does not have one entry for each number of field #, which must be unsigned",
        node->table, node->field);
  check(c,
        table->width == 1 ||
            (term == kCode && field->shared[kRows] == 1 && field->shared[kColumns] == table->width),
        "a table of width # needs a field of the code that as many columns share", table->width, 0);
}

// Reads nodes, and checks that they are one expression, with no operation past `last`.
COMPACT NOINLINE static void read_nodes(Call* c, Vector nodes, int last, Term* term) {
  int depth = 0;
  term->count = (int)nodes.count;
  for (uint32_t i = 0; i < nodes.count; ++i) {
    const Byte* stored = item_at(c, nodes, i, 16);
    const Node node = {i32_at(stored), i32_at(stored + 4), i32_at(stored + 8),
                       float_of(u32_at(stored + 12))};
    check(c, node.op >= 0 && node.op <= last, "the formula has the unknown operation #", node.op,
          0);
    depth += 1 - operands_of(&node);
    check(c, depth >= 1, "an operation of the formula lacks its operands", 0, 0);
    term->nodes[i] = node;
  }
  check(c, depth <= 1, "the formula has operands left over", 0, 0);
}

COMPACT static void read_term(Call* c, Table table, int term, Encoding* e) {
  Term* own = &e->terms[term];
  read_nodes(c, get_vector(c, table, kEncodingFirstTerm + term, 16, kMaxNodes, "term"), kMultiply,
             own);
  for (const Node* node = own->nodes; node < own->nodes + own->count && ok(c); ++node) {
    if (node->op == kReadField || node->op == kLookUp) check_operand(c, node, term, e);
  }
  check(c, own->count != 0 || term != kCode, "the formula has no code", 0, 0);
}

COMPACT static bool read_encoding(Call* c, Table table, Encoding* e) {
  const Vector fields = get_vector(c, table, kEncodingFields, 4, kMaxFields, "list of fields");
  const Vector tables = get_vector(c, table, kEncodingTables, 4, kMaxTables, "list of tables");
  memset(e, 0, sizeof *e);
  e->field_count = (int)fields.count;
  e->table_count = (int)tables.count;
  e->groups = (int)get_signed(c, table, kEncodingGroups, 4, -1);
  e->flat = get_bool(c, table, kEncodingFlat, false);
  e->aligned = get_bool(c, table, kEncodingAligned, false);
  e->pad_code = (int32_t)get_signed(c, table, kEncodingPadCode, 4, 0);
  e->pad_zero_point = get_bool(c, table, kEncodingPadZeroPoint, false);
  e->pad_last_row = get_bool(c, table, kEncodingPadLastRow, false);
  for (int side = kRows; side <= kColumns; ++side) {
    e->axes[side] = get_if_any(c, table, kEncodingRowAxes + side, 4, TFMT_MAX_RANK, "list of axes");
  }
  check(c, e->axes[kColumns].count != 0 ? !e->flat : e->axes[kRows].count == 0 && !e->aligned,
        "an encoding with axes needs some for its columns, and cannot be flat", 0, 0);
  read_tiles(c, table, e);
  const bool padded_runs = e->aligned && get_bool(c, table, kEncodingPad, false);
  for (uint32_t i = 0; i < fields.count; ++i) {
    read_field(c, table_at(c, fields.at, i), e, &e->fields[i]);
    check(c, !padded_runs || e->fields[i].shared[kColumns] <= 1,
          "columns share a number across padded runs", 0, 0);
  }
  for (uint32_t i = 0; i < tables.count; ++i) {
    const Table stored = table_at(c, tables.at, i);
    const Vector values =
        get_vector(c, stored, kTableValues, 4, kMaxTableValues, "table of values");
    const ValueTable entry = {c->index + values.at,
                              (int32_t)get_signed(c, stored, kTableWidth, 4, 0),
                              (int32_t)values.count};
    check(c, entry.width >= 1 && entry.width <= entry.count,
          "a table of # values has entries of # values", entry.count, entry.width);
    e->tables[i] = entry;
  }
  for (int term = 0; term < kTermCount; ++term) read_term(c, table, term, e);
  if (e->groups == -1 || !check(c, e->groups >= 0 && e->groups < e->field_count,
                                "the groups are in field #, of #", e->groups, e->field_count)) {
    return ok(c);
  }
  const Field* groups = &e->fields[e->groups];
  return check(c,
               !is_float(groups->dtype) && groups->shared[kRows] == 0 &&
                   groups->shared[kColumns] == 1 && e->group_columns != 0 &&
                   !get_bool(c, table, kEncodingPad, false),
               "groups need an integer for each column, a field to select, and no padding", 0, 0);
}

// Lists the axes of the whole shape: those of the batch, then of the rows, then of the columns.
// `counts` gets how many the rows and the columns have.
COMPACT NOINLINE static bool order_axes(Call* c, const Encoding* e, int* order, int counts[2]) {
  const int rank = (int)e->whole_shape.count;
  const bool has_axes = e->axes[kColumns].count != 0;
  uint64_t named = 0;
  int next = rank;
  counts[kRows] = has_axes ? (int)e->axes[kRows].count : !e->flat && rank > 1;
  counts[kColumns] = has_axes ? (int)e->axes[kColumns].count : e->flat ? rank : 1;
  for (int side = kColumns; side >= kRows; --side) {
    for (uint32_t i = e->axes[side].count; i-- > 0;) {
      const int32_t axis = i32_at(item_at(c, e->axes[side], i, 4));
      if (!check(c, axis >= 0 && axis < rank && (named >> axis & 1) == 0,
                 "an encoding names axis # twice, or for a tensor of rank #", axis, rank)) {
        return false;
      }
      named |= UINT64_C(1) << axis;
      order[--next] = axis;
    }
  }
  for (int axis = rank - 1; axis >= 0; --axis) {
    if ((named >> axis & 1) == 0) order[--next] = axis;
  }
  return check(c, rank >= 1, "an encoded tensor has rank 0", 0, 0) &&
         check(c, !has_axes || named >> (rank - 1) != 0,
               "an encoding with axes does not name the last of #", rank, 0);
}

COMPACT NOINLINE static int64_t whole_extent(const Call* c, const Encoding* e, int axis) {
  return i64_at(item_at(c, e->whole_shape, (uint32_t)axis, 8));
}

// Works out the size of the matrices, and the runs of their rows.
COMPACT static bool size_matrices(Call* c, Encoding* e) {
  int order[TFMT_MAX_RANK], counts[2];
  if (!ok(c) || !order_axes(c, e, order, counts)) return false;
  const int rank = (int)e->whole_shape.count;
  e->matrices = e->size[kRows] = e->size[kColumns] = e->run = e->run_pitch = 1;
  for (int i = 0; i < rank; ++i) {
    const int side = rank - i <= counts[kColumns] ? kColumns : kRows;
    const bool in_batch = rank - i > counts[kRows] + counts[kColumns];
    *(in_batch ? &e->matrices : &e->size[side]) *= whole_extent(c, e, order[i]);
  }
  if (!e->aligned || e->size[kColumns] == 0) return true;
  int64_t unit = 1;  // The least common multiple of the tiles' columns.
  for (const Tile* tile = e->tiles; tile < e->tiles + e->tile_count; ++tile) {
    const int64_t step = unit;
    while (unit % larger(tile->size[kColumns], 1) != 0 && unit <= kMaxTileValues) unit += step;
  }
  e->run = whole_extent(c, e, order[rank - 1]);
  e->run_pitch = divide_up(e->run, unit) * unit;
  return check(c,
               unit <= kMaxTileValues && product(e->size[kColumns] / e->run, e->run_pitch) <= LIMIT,
               "the runs of an aligned encoding take too many columns", 0, 0);
}

// How many tiles of this size an axis has.
COMPACT NOINLINE static int64_t count_tiles(const Encoding* e, int axis, int64_t size) {
  const int64_t extent = axis == kRows ? e->size[kRows] : e->size[kColumns] / e->run * e->run_pitch;
  return size == 0 ? smaller(extent, 1) : divide_up(extent, size);
}

// Works out where the planes of an encoded layout lie, and gives the end of the last one.
COMPACT static int64_t place_planes(Call* c, Table layout, bool pad, Encoding* e) {
  const Vector shape = get_vector(c, layout, kLayoutWholeShape, 8, TFMT_MAX_RANK, "whole shape");
  const Vector offsets = get_vector(c, layout, kLayoutPlaneOffsets, 8, kMaxPlanes, "plane offsets");
  count_elements(c, shape, 8);
  if (!check(c, (int)offsets.count == e->plane_count, "there are # offsets for # planes",
             offsets.count, e->plane_count)) {
    return 0;
  }
  e->whole_shape = shape;
  if (!size_matrices(c, e)) return 0;
  unsigned tiled = 0;
  for (Tile* tile = e->tiles; tile < e->tiles + e->tile_count; ++tile) {
    const Tile least = least_tile(e, tile);
    int64_t counts[2];
    for (int axis = kRows; axis <= kColumns; ++axis) {
      const int64_t extent = axis == kColumns && e->aligned ? e->run : e->size[axis];
      const int64_t size = least.size[axis];
      counts[axis] = count_tiles(e, axis, size);
      if (size == 0 || extent % size == 0 || e->size[axis] == 0) continue;
      e->partial_tiles = true;
      check(c, pad, "tiles of # do not fill an axis of #", size, extent);
    }
    Plane* plane = &e->planes[tile->plane];
    tiled |= 1U << tile->plane;
    tile->start = plane->row_bytes;
    plane->rows = counts[plane->by_columns ? kColumns : kRows];
    plane->row_bytes += product(counts[plane->by_columns ? kRows : kColumns], least.bytes);
  }
  int64_t end = 0;
  for (int i = 0; i < e->plane_count; ++i) {
    Plane* plane = &e->planes[i];
    plane->offset = i64_at(item_at(c, offsets, (uint32_t)i, 8));
    plane->bytes = product(product(e->matrices, plane->rows), plane->row_bytes);
    check(c, tiled >> i & 1, "plane # has no tile", i, 0);
    if (!check(c, plane->offset >= 0 && plane->offset <= LIMIT && plane->bytes <= LIMIT,
               "plane # starts at byte #, or has over 2^54 bytes", i, plane->offset)) {
      return 0;
    }
    for (const Plane* other = e->planes; other < plane; ++other) {
      check(c,
            plane->offset >= other->offset + other->bytes ||
                other->offset >= plane->offset + plane->bytes,
            "planes # and # overlap", other - e->planes, i);
    }
    end = larger(end, plane->offset + plane->bytes);
  }
  return end;
}

// Arrays ------------------------------------------------------------------------------------------

// A layout with the place of its bytes.
typedef struct {
  Table layout, payload;
  tfmt_dtype dtype;
  bool needs_plug_in;
  Vector xor_terms;
  int64_t end;  // How many bytes the layout needs.
  uint64_t start, size;
  Window window;
  Map map;
} Array;

NOINLINE static tfmt_xor_term xor_term_at(const Call* c, const Array* array, uint32_t i) {
  const Byte* stored = item_at(c, array->xor_terms, i, 12);
  const tfmt_xor_term term = {i32_at(stored), i32_at(stored + 4), i32_at(stored + 8)};
  return term;
}

// Reads and checks the XOR terms. They move each k within its aligned block, whose size it returns.
COMPACT static int64_t read_xor_terms(Call* c, Table layout, Array* array) {
  const uint64_t function = get_unsigned(c, layout, kLayoutFunction, 8);
  const int64_t span = get_signed(c, layout, kLayoutSpan, 8, -1);
  int64_t block = 1;
  array->needs_plug_in = function != 0 && function != kXorTermsMark;
  array->xor_terms = get_if_any(c, layout, kLayoutXorTerms, 12, kMaxXorTerms, "XOR terms");
  check(c, (array->xor_terms.count != 0) == (function == kXorTermsMark),
        "a layout must have XOR terms exactly if its offset_function is 2", 0, 0);
  for (uint32_t i = 0; i < array->xor_terms.count && ok(c); ++i) {
    const tfmt_xor_term term = xor_term_at(c, array, i);
    const int64_t low = smaller(term.source, term.target), high = larger(term.source, term.target);
    if (check(c, term.bits >= 1 && low >= 0 && low + term.bits <= high && high + term.bits <= 32,
              "XOR term # needs two separate ranges among bits 0 to 31", i, 0)) {
      block = larger(block, (int64_t)1 << (term.target + term.bits));
    }
  }
  check(c, span < 0 || span % block == 0, "a span of # ends inside a block of # of its XOR terms",
        span, block);
  return block;
}

COMPACT static void read_encoded_layout(Call* c, Table encoding, Array* array, Encoding* e) {
  const Map* map = &array->map;
  array->dtype = TFMT_ENCODED;
  if (!read_encoding(c, encoding, e)) return;
  array->end = place_planes(c, array->layout, get_bool(c, encoding, kEncodingPad, false), e);
  if (!ok(c) || map->elements == 0) return;
  const int64_t whole = e->matrices * e->size[kRows] * e->size[kColumns];
  check(c,
        map->elements <= whole && reach_of(map, false, -1) >= 0 && reach_of(map, false, 1) < whole,
        "a layout reaches outside its encoded tensor of # values", whole, 0);
}

// Reads a layout, and into `e` any encoding. Where none is allowed, `e` is NULL.
static bool read_layout(Call* c, Table layout, Array* array, Encoding* e) {
  const Window nowhere = {NULL, 0, 0};
  const Map* map = &array->map;
  const uint64_t dtype = get_unsigned(c, layout, kLayoutDType, 1);
  const Table encoding = get_optional(c, layout, kLayoutEncoding);
  array->layout = layout;
  array->payload = 0;
  array->dtype = TFMT_U8;
  array->end = 0;
  array->start = array->size = 0;
  array->window = nowhere;
  check(c, !has(c, layout, kLayoutViewOf), "a layout has a view_of, which no archive may", 0, 0);
  check(c, (dtype >= kExtendedEncoding) == (encoding != 0),
        "a layout must have an encoding exactly if its dtype number is 254 or 255", 0, 0);
  check(c, encoding == 0 || e != NULL, "a piece, a scale or a zero point is encoded", 0, 0);
  const int64_t block = read_xor_terms(c, layout, array);
  check(c, encoding == 0 || block == 1, "an encoded layout has XOR terms", 0, 0);
  if (!read_map(c, layout, &array->map)) return false;
  if (encoding != 0 && e != NULL) {
    read_encoded_layout(c, encoding, array, e);
    return ok(c);
  }
  array->dtype = to_dtype(c, dtype);
  if (map->elements == 0) return ok(c);
  bool padding = get_bool(c, layout, kLayoutOwnsPadding, true);
  for (int axis = 0; axis < map->rank; ++axis) padding = padding && !is_window(&map->axes[axis]);
  const int64_t low = reach_of(map, padding, -1);
  int64_t end = divide_up(reach_of(map, padding, 1) + 1, block) * block;
  if (block > 1) end = larger(end, smaller(get_signed(c, layout, kLayoutSpan, 8, -1), LIMIT));
  array->end = divide_up(end * kDTypes[array->dtype].bits, 8);
  return check(c, low >= 0, "a layout reaches element #, before its payload", low, 0);
}

static bool read_array(Call* c, Table table, Array* array, Encoding* e) {
  read_layout(c, get_table(c, table, kArrayLayout, "layout of an array"), array, e);
  array->payload = get_table(c, table, kArrayPayload, "payload of an array");
  const Payload payload = read_payload(c, array->payload);
  array->start = payload.start;
  array->size = payload.size;
  return ok(c);
}

NOINLINE static bool check_fits(Call* c, const Array* array) {
  int64_t bytes = array->end;
  // Otherwise strides of 0 would let a small file pose as a huge tensor.
  if (array->dtype != TFMT_ENCODED) {
    bytes = larger(bytes, divide_up(array->map.slots * kDTypes[array->dtype].bits, 8));
  }
  return check(c, (uint64_t)bytes <= array->size, "a layout needs # bytes, but its payload has #",
               bytes, shown(array->size));
}

// Reads the array that a tensor stands for.
NOINLINE static bool read_own_array(Call* c, const tfmt_tensor* tensor, Array* array, Encoding* e) {
  read_layout(c, tensor->internal.layout, array, e);
  array->payload = tensor->internal.payload;
  array->start = tensor->internal.start;
  array->size = tensor->internal.size;
  return ok(c);
}

// Tensors -----------------------------------------------------------------------------------------

// Sets what a tensor says about one array.
static void describe_array(Call* c, const Array* array, const Encoding* e, tfmt_tensor* tensor) {
  const Table format = get_table(c, array->layout, kLayoutFormat, "format of a layout");
  tensor->dtype = array->dtype;
  tensor->rank = array->map.rank;
  for (int axis = 0; axis < tensor->rank; ++axis)
    tensor->shape[axis] = array->map.axes[axis].extent;
  tensor->element_count = (uint64_t)array->map.elements;
  tensor->plane_count = array->dtype == TFMT_ENCODED ? (size_t)e->plane_count : 1;
  if (tensor->piece_count != 0) tensor->plane_count = 0;
  tensor->format_kind = get_text(c, format, kFormatKind, kMaxNameBytes, "kind of a format");
  tensor->format_params = get_pairs(c, format, kFormatParams, "list of a format's parameters");
  tensor->needs_plug_in = array->needs_plug_in;
  tensor->internal.layout = array->layout;
  tensor->internal.payload = array->payload;
  tensor->internal.start = array->start;
  tensor->internal.size = array->size;
}

// Makes a tensor with no array and no attributes.
NOINLINE static void start_tensor(const Call* c, tfmt_tensor* tensor) {
  memset(tensor, 0, sizeof *tensor);
  tensor->name = c->name;
  tensor->variant_count = 1;
  tensor->axis_names = tensor->unknown.dtype = text_of("", 0);
  tensor->compute_dtype = TFMT_NO_DTYPE;
  tensor->quantization.group_axis = -1;
  tensor->quantization.group_size = tensor->quantization.group_step = 1;
  tensor->internal.file = c->file;
}

static tfmt_dtype value_dtype(tfmt_dtype dtype) { return dtype == TFMT_ENCODED ? TFMT_F32 : dtype; }

static void read_variants(Call* c, Table table, tfmt_tensor* tensor, Array* array, Encoding* e) {
  const Vector list = get_vector(c, table, kTensorVariants, 4, kMaxVariants, "list of variants");
  tensor->variant_count = list.count;
  tensor->internal.variants = list.at;
  check(c, list.count != 0, "it has no variant", 0, 0);
  for (uint32_t i = 0; i < list.count && read_array(c, table_at(c, list.at, i), array, e); ++i) {
    if (tensor->piece_count == 0) check_fits(c, array);
    check(c,
          i == 0 || (same_shape(&array->map, tensor) &&
                     value_dtype(array->dtype) == value_dtype(tensor->dtype)),
          "variant # differs from the first in dtype or shape", i, 0);
    if (i == 0 || (tensor->needs_plug_in && !array->needs_plug_in)) {
      describe_array(c, array, e, tensor);
    }
  }
}

NOINLINE static Vector pieces_of(Call* c, const tfmt_tensor* tensor) {
  return get_tables(c, tensor->internal.tensor, kTensorPieces, kMaxPieces, "list of pieces");
}

// Reads where a piece lies in its tensor, and nothing else of it.
static bool read_box(Call* c, Table piece, const tfmt_tensor* tensor, int64_t* origin,
                     int64_t* shape) {
  const Table array = get_table(c, piece, kPieceArray, "array of a piece");
  const Table layout = get_table(c, array, kArrayLayout, "layout of an array");
  const Vector axes = get_vector(c, layout, kLayoutAxes, 24, TFMT_MAX_RANK, "list of axes");
  const Vector starts = get_vector(c, piece, kPieceOrigin, 8, TFMT_MAX_RANK, "origin of a piece");
  check(c, (int)axes.count == tensor->rank && starts.count == axes.count,
        "a piece has rank #, and an origin of rank #", axes.count, starts.count);
  for (uint32_t i = 0; i < axes.count && ok(c); ++i) {
    origin[i] = i64_at(item_at(c, starts, i, 8));
    shape[i] = i64_at(item_at(c, axes, i, 24));
    check(c, origin[i] >= 0 && shape[i] >= 0 && shape[i] <= tensor->shape[i] - origin[i],
          "a piece that starts at # on axis # lies outside it", origin[i], i);
  }
  return ok(c);
}

NOINLINE static uint64_t scramble(uint64_t number) {
  for (int round = 0; round < 3; ++round) {
    number = (number + 1) * UINT64_C(0x9E3779B97F4A7C15);
    number ^= number >> 32;
  }
  return number;
}

// A hash of a box, such that the hashes of boxes that tile a larger one add up to its hash: it is
// the box's volume after each coordinate has been scrambled. This spares comparing all pairs.
NOINLINE static uint64_t hash_box(int rank, const int64_t* origin, const int64_t* shape) {
  uint64_t hash = 1;
  for (int axis = 0; axis < rank; ++axis) {
    const uint64_t low = (uint64_t)origin[axis] * TFMT_MAX_RANK + (uint64_t)axis;
    hash *= scramble(low + (uint64_t)shape[axis] * TFMT_MAX_RANK) - scramble(low);
  }
  return hash;
}

COMPACT static void check_pieces(Call* c, tfmt_tensor* tensor, Array* array) {
  const Vector pieces = pieces_of(c, tensor);
  int64_t origin[TFMT_MAX_RANK], shape[TFMT_MAX_RANK];
  int64_t elements = 0;
  uint64_t hash = 0;
  check(c, tensor->variant_count == 1 && !tensor->quantization.present && !tensor->set.present,
        "it has pieces, and also variants, scales or members", 0, 0);
  for (uint32_t i = 0; i < pieces.count; ++i) {
    const Table piece = table_at(c, pieces.at, i);
    if (!read_box(c, piece, tensor, origin, shape) ||
        !read_array(c, get_optional(c, piece, kPieceArray), array, NULL) || !check_fits(c, array)) {
      return;
    }
    check(c, array->dtype == tensor->dtype, "piece # has another dtype", i, 0);
    elements = smaller(elements + array->map.elements, LIMIT + 1);
    hash += hash_box(tensor->rank, origin, shape);
  }
  check(c,
        (uint64_t)elements == tensor->element_count &&
            hash == hash_box(tensor->rank, tensor->origin, tensor->shape),
        "its pieces overlap, or leave a gap", 0, 0);
}

// `which` is kScales or kZeroPoints.
NOINLINE static bool read_parameters(Call* c, const tfmt_tensor* tensor, int which, Array* array) {
  const Table quantization = get_optional(c, tensor->internal.tensor, kTensorQuantization);
  return read_array(c, get_table(c, quantization, which, "scales"), array, NULL) &&
         check_fits(c, array);
}

// The entry of the scales or zero points that index i along an axis takes.
static int64_t entry_along(const tfmt_tensor* tensor, const Map* parameters, int axis, int64_t i) {
  if (axis != tensor->quantization.group_axis) return parameters->axes[axis].extent == 1 ? 0 : i;
  return (tensor->quantization.group_origin + tensor->quantization.group_step * i) /
         tensor->quantization.group_size;
}

// The scales set `shape`, and the zero points must have it too.
COMPACT static void check_parameters(Call* c, const tfmt_tensor* tensor, int which, Array* array,
                                     int64_t* shape) {
  const Map* map = &array->map;
  if (!read_parameters(c, tensor, which, array)) return;
  check(c, is_float(array->dtype) == (which == kScales),
        "scales must be floats, and zero points integers, but one has dtype number #", array->dtype,
        0);
  check(c, map->rank == tensor->rank, "its scales or zero points have rank #, not #", map->rank,
        tensor->rank);
  for (int axis = 0; axis < map->rank && ok(c); ++axis) {
    const int64_t extent = tensor->shape[axis], entries = map->axes[axis].extent;
    const bool fits =
        axis != tensor->quantization.group_axis
            ? entries == 1 || entries == extent
            : extent == 0 || larger(entry_along(tensor, map, axis, 0),
                                    entry_along(tensor, map, axis, extent - 1)) == entries - 1;
    if (which == kScales) shape[axis] = entries;
    check(c, fits && shape[axis] == entries, "# scales or zero points do not fit axis #", entries,
          axis);
  }
}

COMPACT static void read_quantization(Call* c, Table table, tfmt_tensor* tensor, Array* array) {
  const int64_t axis = get_signed(c, table, kGroupAxis, 4, -1);
  const tfmt_dtype dtype = value_dtype(tensor->dtype);
  const bool zero_points = has(c, table, kZeroPoints);
  tensor->quantization.present = true;
  tensor->quantization.has_zero_points = zero_points;
  check(c,
        dtype != TFMT_BOOL && dtype != TFMT_F8E8M0 &&
            kDTypes[dtype].bits <= (!is_float(dtype) ? 32
                                    : zero_points    ? 0
                                                     : 8),
        "dtype number # cannot have this quantization", dtype, 0);
  if (axis >= 0 && check(c, axis < tensor->rank, "its groups lie along axis #, but the rank is #",
                         axis, tensor->rank)) {
    const int64_t size = get_signed(c, table, kGroupSize, 8, 1);
    const int64_t origin = get_signed(c, table, kGroupOrigin, 8, 0);
    const int64_t step = get_signed(c, table, kGroupStep, 8, 1);
    const int64_t last = larger(tensor->shape[axis] - 1, 0);
    check(c, size >= 1, "a group has # elements", size, 0);
    check(c,
          in_limit(origin) && in_limit(step) && product(magnitude(step), last) <= LIMIT &&
              (tensor->shape[axis] == 0 || smaller(origin, origin + step * last) >= 0),
          "its groups cannot have the origin # and the step #", origin, step);
    tensor->quantization.group_axis = (int)axis;
    tensor->quantization.group_size = size;
    tensor->quantization.group_origin = origin;
    tensor->quantization.group_step = step;
  }
  int64_t shape[TFMT_MAX_RANK];
  check_parameters(c, tensor, kScales, array, shape);
  if (zero_points) check_parameters(c, tensor, kZeroPoints, array, shape);
}

COMPACT static void read_sequences(Call* c, Table table, tfmt_tensor* tensor) {
  enum { kBatchFirst, kTimeFirst, kPacked };
  const Vector lengths = get_vector(c, table, kSequencesLengths, 8, kMaxIndexBytes, "lengths");
  const int order = (int)get_unsigned(c, table, kSequencesOrder, 1);
  const int64_t beams = get_signed(c, table, kSequencesBeams, 8, 0);
  int64_t total = 0, longest = 0;
  tensor->sequences.present = true;
  tensor->sequences.order = order;
  tensor->sequences.lengths = list_of_integers(c, lengths);
  tensor->sequences.beams = beams;
  tensor->sequences.padding_value = double_of(get_unsigned(c, table, kSequencesPadding, 8));
  check(c, order <= kPacked, "its sequences are in the unknown order #", order, 0);
  check(c, beams >= 0 && lengths.count % larger(beams, 1) == 0,
        "# lengths do not make whole sets of # beams", lengths.count, beams);
  for (uint32_t i = 0; i < lengths.count; ++i) {
    const int64_t length = i64_at(item_at(c, lengths, i, 8));
    if (!check(c, length >= 0 && length <= LIMIT - total, "a sequence has length #", length, 0))
      break;
    total += length;
    longest = larger(longest, length);
  }
  const int64_t* shape = tensor->shape;
  const int batch = order == kTimeFirst, leading = beams == 0 ? 2 : 3;
  check(c,
        order == kPacked
            ? tensor->rank >= 1 && shape[0] == total
            : tensor->rank >= leading && shape[batch] == lengths.count / larger(beams, 1) &&
                  (beams == 0 || shape[batch + 1] == beams) &&
                  shape[order == kTimeFirst ? 0 : leading - 1] >= longest,
        "the lengths of its # sequences do not fit its shape", lengths.count, 0);
}

static Vector members_of(Call* c, Table set) {
  return get_vector(c, set, kSetMembers, 4, kMaxMembers, "list of members");
}

static void read_set(Call* c, Table table, tfmt_tensor* tensor) {
  const Vector grid = get_vector(c, table, kSetGrid, 8, TFMT_MAX_RANK, "grid of a set");
  const uint32_t count = members_of(c, table).count;
  const int64_t cells = count_elements(c, grid, 8);
  const int64_t alignment = get_signed(c, table, kSetAlignment, 8, 0);
  tensor->set.present = true;
  tensor->set.grid = list_of_integers(c, grid);
  tensor->set.member_count = count;
  check(c, cells == count, "its set has # members for a grid of #", count, cells);
  check(c, alignment >= 1 && alignment <= LIMIT && (alignment & (alignment - 1)) == 0,
        "the alignment of its set is #, not a power of two", alignment, 0);
}

// Reads a member of a set. Its place follows from the sizes of all members before it.
COMPACT static void read_member(Call* c, const tfmt_tensor* tensor, size_t number, Array* array,
                                Encoding* e) {
  const Table set = get_optional(c, tensor->internal.tensor, kTensorSet);
  const Vector members = members_of(c, set);
  const int64_t alignment = get_signed(c, set, kSetAlignment, 8, 1);
  int64_t start = 0, end = 0;
  for (size_t i = 0; i <= number && ok(c); ++i) {
    const Table layout = get_optional(c, table_at(c, members.at, i), kMemberLayout);
    if (layout == 0 && i == number)
      fail(c, TFMT_NOT_FOUND, "its set has nothing at #", shown(i), 0);
    if (layout == 0 || !read_layout(c, layout, array, e)) continue;
    const int64_t span = get_signed(c, layout, kLayoutSpan, 8, -1);
    if (check(c, span >= -1 && span <= LIMIT, "a member spans # elements", span, 0) && span >= 0 &&
        array->dtype != TFMT_ENCODED && array->map.elements != 0) {
      const bool swizzled = array->needs_plug_in || array->xor_terms.count != 0;
      const int64_t bits =
          ((swizzled ? 0 : first_offset(&array->map)) + span) * kDTypes[array->dtype].bits;
      array->end = larger(array->end, divide_up(bits, 8));
    }
    start = divide_up(end, alignment) * alignment;
    end = start + array->end;
    check(c, (uint64_t)end <= tensor->internal.size, "member # ends at byte #, outside its set",
          shown(i), end);
  }
  array->payload = tensor->internal.payload;
  array->start = tensor->internal.start + (uint64_t)start;
  array->size = (uint64_t)(end - start);
}

static void read_unknown(Call* c, Table table, tfmt_tensor* tensor) {
  const Vector shape =
      get_vector(c, table, kUnknownShape, 8, TFMT_MAX_RANK, "unknown array's shape");
  count_elements(c, shape, 8);
  tensor->unknown.present = true;
  tensor->unknown.gguf = get_bool(c, table, kUnknownGguf, false);
  tensor->unknown.numpy = get_bool(c, table, kUnknownNumpy, false) && !tensor->unknown.gguf;
  tensor->unknown.column_major = get_bool(c, table, kUnknownColumnMajor, false);
  tensor->unknown.dtype = get_text(c, table, kUnknownDType, kMaxNameBytes, "unknown array's dtype");
  tensor->unknown.shape = list_of_integers(c, shape);
  check(c,
        tensor->dtype == TFMT_U8 && tensor->element_count == tensor->internal.size &&
            tensor->variant_count == 1 && tensor->piece_count == 0 &&
            !tensor->quantization.present && !tensor->sequences.present && !tensor->set.present,
        "its dtype is unknown, and it is not stored as plain bytes", 0, 0);
}

COMPACT tfmt_status tfmt_get_tensor(const tfmt_file* file, size_t number, tfmt_tensor* tensor,
                                    tfmt_error* error) {
  Call call = call_on(file, error);
  Call* c = &call;
  Array array;
  Encoding encoding;
  if (!check_number(c, number, file->tensor_count, "tensor")) return c->status;
  const Table table = table_at(c, file->internal.tensors, number);
  set_subject(c, "tensor", get_text(c, table, kTensorName, kMaxNameBytes, "name of a tensor"));
  start_tensor(c, tensor);
  tensor->internal.tensor = table;
  tensor->piece_count = pieces_of(c, tensor).count;
  read_variants(c, table, tensor, &array, &encoding);
  if (!ok(c)) return c->status;

  if (has(c, table, kTensorAxisNames)) {
    const tfmt_text names =
        get_text(c, table, kTensorAxisNames, kMaxNameBytes, "text of axis names");
    check(c, names.size == 0 || (int)names.size == tensor->rank, "it has # axis names for # axes",
          shown(names.size), tensor->rank);
    tensor->axis_names = names;
  }
  const int64_t compute_dtype = get_signed(c, table, kTensorComputeDType, 2, -1);
  if (compute_dtype >= 0) tensor->compute_dtype = to_dtype(c, (uint64_t)compute_dtype);
  const Table quantization = get_optional(c, table, kTensorQuantization);
  const Table sequences = get_optional(c, table, kTensorSequences);
  const Table set = get_optional(c, table, kTensorSet);
  const Table unknown = get_optional(c, table, kTensorUnknown);
  if (quantization != 0) read_quantization(c, quantization, tensor, &array);
  if (sequences != 0) read_sequences(c, sequences, tensor);
  if (set != 0) read_set(c, set, tensor);
  if (unknown != 0) read_unknown(c, unknown, tensor);
  if (tensor->piece_count != 0) check_pieces(c, tensor, &array);
  return c->status;
}

tfmt_status tfmt_find_tensor(const tfmt_file* file, const char* name, tfmt_tensor* tensor,
                             tfmt_error* error) {
  Call c = call_on(file, error);
  for (size_t i = 0; i < file->tensor_count; ++i) {
    const Table table = table_at(&c, file->internal.tensors, i);
    const tfmt_text stored = get_bytes(&c, table, kTensorName, kMaxNameBytes, "name of a tensor");
    if (!ok(&c)) return c.status;
    if (text_is(stored, name)) return tfmt_get_tensor(file, i, tensor, error);
  }
  size_t size = 0;
  while (size <= kMaxNameBytes && name[size] != 0) ++size;
  set_subject(&c, "tensor", text_of(name, size));
  fail(&c, TFMT_NOT_FOUND, "none of the file's # tensors has this name", shown(file->tensor_count),
       0);
  return c.status;
}

// Reads a variant, and describes it in `variant`, which is not `tensor`.
static bool read_variant(Call* c, const tfmt_tensor* tensor, size_t number, tfmt_tensor* variant,
                         Array* array, Encoding* e) {
  *variant = *tensor;
  variant->variant_count = 1;
  variant->internal.variants = 0;
  if (tensor->internal.variants == 0) return read_own_array(c, tensor, array, e);
  if (read_array(c, table_at(c, tensor->internal.variants, number), array, e)) {
    describe_array(c, array, e, variant);
  }
  return ok(c);
}

COMPACT tfmt_status tfmt_get_part(const tfmt_tensor* tensor, tfmt_part kind, size_t number,
                                  tfmt_tensor* part, tfmt_error* error) {
  Call call = call_on_tensor(tensor, error);
  Call* c = &call;
  tfmt_tensor result;
  Array array;
  Encoding encoding;
  start_tensor(c, &result);
  if (kind == TFMT_VARIANT) {
    if (check_number(c, number, tensor->variant_count, "variant")) {
      read_variant(c, tensor, number, &result, &array, &encoding);
    }
  } else if (kind == TFMT_PIECE) {
    if (!check_number(c, number, tensor->piece_count, "piece")) return c->status;
    const Table piece = table_at(c, pieces_of(c, tensor).at, number);
    read_box(c, piece, tensor, result.origin, result.shape);
    read_array(c, get_optional(c, piece, kPieceArray), &array, NULL);
  } else if (kind == TFMT_SCALES) {
    if (check_number(c, number, tensor->quantization.present, "array of scales")) {
      read_parameters(c, tensor, kScales, &array);
    }
  } else if (kind == TFMT_ZERO_POINTS) {
    if (check_number(c, number, tensor->quantization.has_zero_points, "array of zero points")) {
      read_parameters(c, tensor, kZeroPoints, &array);
    }
  } else if (kind == TFMT_MEMBER) {
    if (check_number(c, number, tensor->set.member_count, "member")) {
      read_member(c, tensor, number, &array, &encoding);
    }
  } else {
    fail(c, TFMT_BAD_ARGUMENT, "# is not a kind of part", kind, 0);
  }
  if (ok(c) && kind != TFMT_VARIANT) describe_array(c, &array, &encoding, &result);
  if (ok(c)) *part = result;
  return c->status;
}

tfmt_status tfmt_get_plane(const tfmt_tensor* tensor, size_t number, tfmt_plane* plane,
                           tfmt_error* error) {
  Call c = call_on_tensor(tensor, error);
  Array array;
  Encoding encoding;
  if (!check_number(&c, number, tensor->plane_count, "plane")) return c.status;
  plane->name = text_of("", 0);
  plane->dtype = tensor->dtype;
  plane->position = tensor->internal.start;
  plane->size = tensor->internal.size;
  if (tensor->dtype == TFMT_ENCODED && read_own_array(&c, tensor, &array, &encoding)) {
    plane->name = encoding.planes[number].name;
    plane->dtype = encoding.planes[number].dtype;
    plane->position += (uint64_t)encoding.planes[number].offset;
    plane->size = (uint64_t)encoding.planes[number].bytes;
  }
  plane->data = address_of(c.file, plane->position, plane->size);
  return c.status;
}

// Decoding ----------------------------------------------------------------------------------------

typedef struct {
  int64_t matrix, at[2];  // The row and the column.
} Place;

// The last value of a term, and the columns of one row for which it holds.
typedef struct {
  int64_t matrix, row, from, to;
  float value;
} Memo;

typedef struct {
  const tfmt_tensor* tensor;
  Array values, scales, zero_points;
  Encoding encoding;
  Memo memos[kTermCount];
  int64_t index[TFMT_MAX_RANK];
  int64_t origin[TFMT_MAX_RANK];  // Of the piece in `values`.
  uint32_t piece;
} Decoder;

// Loads the element whose digits add up to k.
NOINLINE static tfmt_number load_element(Call* c, Array* array, int64_t k) {
  const int bits = kDTypes[array->dtype].bits;
  for (uint32_t i = 0; i < array->xor_terms.count; ++i) {
    const tfmt_xor_term term = xor_term_at(c, array, i);
    k ^= (k >> term.source & ((1 << term.bits) - 1)) << term.target;
  }
  uint64_t raw = load(c, &array->window, array->start + (uint64_t)(k * bits / 8), (bits + 7) / 8);
  if (bits == 4) raw = raw >> k % 2 * 4 & 15;
  return number_of(array->dtype, raw, bits);
}

// Gives the byte of its matrix at which the tile for `place` starts, before any transposing. It
// sets where the place is `within` that tile, and whether that is one of the rest.
static int64_t find_tile(const Encoding* e, const Tile* tile, Place place, int32_t within[2],
                         bool* in_rest) {
  const Plane* plane = &e->planes[tile->plane];
  const int64_t ratio = plane->rest_rows == 0 ? 1 : tile->size[kRows] / plane->rest_rows;
  // With a rest, the rows of the plane are those of the smaller tiles.
  const int64_t before = ratio == 1 ? plane->rows : e->size[kRows] / tile->size[kRows] * ratio;
  int64_t tiles[2] = {0, 0};
  *in_rest = ratio > 1 && place.at[kRows] >= before * plane->rest_rows;
  if (e->run != e->run_pitch)
    place.at[kColumns] = place.at[kColumns] / e->run * e->run_pitch + place.at[kColumns] % e->run;
  for (int axis = kRows; axis <= kColumns; ++axis) {
    const int64_t size = axis == kRows && *in_rest ? plane->rest_rows : tile->size[axis];
    within[axis] = 0;
    if (size == 0) continue;
    tiles[axis] = size == 1 ? place.at[axis] : place.at[axis] / size;
    within[axis] = (int32_t)(place.at[axis] - tiles[axis] * size);
  }
  if (plane->by_columns)
    return tiles[kColumns] * plane->row_bytes + tile->start + tiles[kRows] * tile->bytes;
  const int64_t row_start = tiles[kRows] * plane->row_bytes + tile->start;
  if (!*in_rest) return row_start * ratio + tiles[kColumns] * tile->bytes;
  const int64_t bytes = tile->bytes / ratio;
  if (!plane->rest_by_columns) return row_start + tiles[kColumns] * bytes;
  return before * plane->row_bytes +
         (tile->start + tiles[kColumns] * bytes) * (plane->rows - before) +
         (tiles[kRows] - before) * bytes;
}

static tfmt_number load_field(Call* c, Decoder* d, int number, Place place) {
  const Field* field = &d->encoding.fields[number];
  const Tile* tile = &d->encoding.tiles[field->tile];
  const Plane* plane = &d->encoding.planes[tile->plane];
  const int element = kDTypes[plane->dtype].bits / 8;
  int32_t within[2];
  bool in_rest;
  const int64_t start = find_tile(&d->encoding, tile, place, within, &in_rest);
  const int64_t matrix = plane->offset + place.matrix * plane->rows * plane->row_bytes;
  const Part* part = field->parts + (in_rest ? field->part_count : 0);
  uint64_t raw = 0;
  for (int shift = 0; shift < field->bits; shift += part++->bits) {
    int32_t bit = part->first;
    for (int axis = kRows; axis <= kColumns; ++axis) {
      int32_t position = within[axis];
      for (int i = 0; i < part->counts[axis] && position != 0; ++i) {
        const Digit digit = bit_digit(part, axis, i);
        bit += position % (int32_t)digit.size * (int32_t)digit.stride;
        position /= (int32_t)digit.size;
      }
    }
    uint64_t bytes = 0;
    for (int i = 0; 8 * i < bit % 8 + part->bits; ++i) {
      int64_t at = start + bit / 8 + i;
      if (plane->column_major) {
        const int64_t in_row = at % plane->row_bytes, in_element = in_row & (element - 1);
        at = (in_row - in_element) * plane->rows + at / plane->row_bytes * element + in_element;
      }
      bytes |= load(c, &d->values.window, d->values.start + (uint64_t)(matrix + at), 1) << 8 * i;
    }
    raw |= (bytes >> bit % 8 & ((UINT64_C(1) << part->bits) - 1)) << shift;
  }
  return number_of(field->dtype, raw ^ field->inverted, field->bits);
}

static float evaluate(Call* c, Decoder* d, int term, Place place) {
  const Encoding* e = &d->encoding;
  const int64_t column = place.at[kColumns];
  Memo* memo = &d->memos[term];
  if (column >= memo->from && column < memo->to && place.at[kRows] == memo->row &&
      place.matrix == memo->matrix) {
    return memo->value;
  }
  Memo fresh = {place.matrix, place.at[kRows], 0, e->size[kColumns], 0};
  float stack[kMaxNodes];
  int top = -1;
  stack[0] = 0;
  for (int i = 0; i < e->terms[term].count; ++i) {
    const Node* node = &e->terms[term].nodes[i];
    if (node->op == kConstant) {
      stack[++top] = node->number;
    } else if (node->op == kNegate) {
      stack[top] = -stack[top];
    } else if (node->op > kNegate) {
      const float right = stack[top--], left = stack[top];
      stack[top] = rounded(node->op == kAdd        ? left + right
                           : node->op == kSubtract ? left - right
                                                   : left * right);
    } else {
      const tfmt_number number = load_field(c, d, node->field, place);
      int64_t shared = e->fields[node->field].shared[kColumns];
      if (node->op == kReadField) {
        stack[++top] = to_f32(number);
      } else {
        const ValueTable* table = &e->tables[node->table];
        const int64_t entry = (int64_t)number.as.u * table->width + column % table->width;
        stack[++top] = float_of(u32_at(table->values + 4 * entry));
        if (table->width > 1) shared = 1;
      }
      if (shared == 0) continue;
      const int64_t from = shared == 1 ? column : column - column % shared;
      fresh.from = larger(fresh.from, from);
      fresh.to = smaller(fresh.to, from + shared);
    }
  }
  fresh.value = stack[0];
  *memo = fresh;
  return fresh.value;
}

static float decode_encoded(Call* c, Decoder* d, int64_t k) {
  const Encoding* e = &d->encoding;
  const int64_t row = k / e->size[kColumns];
  Place place = {row / e->size[kRows], {row % e->size[kRows], k % e->size[kColumns]}};
  float value = evaluate(c, d, kCode, place);
  if (e->groups != -1) {
    const tfmt_number number = load_field(c, d, e->groups, place);
    const int64_t group = number.kind == TFMT_SIGNED ? number.as.s : (int64_t)number.as.u;
    if (!check(c, group >= 0 && group * e->group_columns < e->size[kColumns],
               "column # names group #, which does not exist", place.at[kColumns], group)) {
      return 0;
    }
    place.at[kColumns] = group * e->group_columns;
  }
  if (e->terms[kZero].count != 0) value = rounded(value - evaluate(c, d, kZero, place));
  if (e->terms[kScale].count != 0) value = rounded(value * evaluate(c, d, kScale, place));
  if (e->terms[kOffset].count != 0) value = rounded(value + evaluate(c, d, kOffset, place));
  return value;
}

NOINLINE static bool check_no_plug_in(Call* c, const Array* array) {
  if (!ok(c) || !array->needs_plug_in) return ok(c);
  return fail(c, TFMT_UNSUPPORTED,
              "its format has an offset function, which only its plug-in knows; convert it to "
              "another format",
              0, 0);
}

// Makes `values` the piece that holds the current index. The search goes outward from the last
// piece found, since writers list neighbours near each other.
static bool find_piece(Call* c, Decoder* d) {
  const tfmt_tensor* tensor = d->tensor;
  const Vector pieces = pieces_of(c, tensor);
  int64_t shape[TFMT_MAX_RANK];
  for (uint32_t tried = 0; tried < pieces.count; ++tried) {
    const uint32_t distance = tried % 2 != 0 ? (tried + 1) / 2 : pieces.count - tried / 2;
    const uint32_t number = (d->piece + distance) % pieces.count;
    const Table piece = table_at(c, pieces.at, number);
    if (!read_box(c, piece, tensor, d->origin, shape)) return false;
    bool inside = true;
    for (int axis = 0; inside && axis < tensor->rank; ++axis) {
      inside = d->index[axis] >= d->origin[axis] && d->index[axis] < d->origin[axis] + shape[axis];
    }
    if (inside) {
      const Table array = get_optional(c, piece, kPieceArray);
      const bool loaded = d->values.layout == get_optional(c, array, kArrayLayout) &&
                          d->values.payload == get_optional(c, array, kArrayPayload);
      if (!loaded) read_array(c, array, &d->values, NULL);
      d->piece = number;
      return check_no_plug_in(c, &d->values);
    }
  }
  return check(c, false, "its pieces overlap, or leave a gap", 0, 0);
}

// What axes `from` to `to`, exclusive, add to the k of the current scale or zero point.
NOINLINE static int64_t parameter_offset(const Decoder* d, const Map* map, int from, int to) {
  int64_t k = 0;
  for (int axis = from; axis < to; ++axis) {
    k += offset_along(map, axis, entry_along(d->tensor, map, axis, d->index[axis]));
  }
  return k;
}

// Decodes up to `count` values along the last axis, within one piece. Returns how many it did.
static size_t decode_run(Call* c, Decoder* d, size_t count, float* floats, tfmt_number* numbers) {
  const Map *map = &d->values.map, *scales = &d->scales.map, *zeros = &d->zero_points.map;
  const bool scaled = d->tensor->quantization.present;
  const bool shifted = d->tensor->quantization.has_zero_points;
  const int last = map->rank == 0 ? 0 : map->rank - 1;
  const int64_t scale_row = scaled ? scales->offset + parameter_offset(d, scales, 0, last) : 0;
  const int64_t zero_row = shifted ? zeros->offset + parameter_offset(d, zeros, 0, last) : 0;
  int64_t row = map->offset;
  for (int axis = 0; axis < last; ++axis) {
    row += offset_along(map, axis, d->index[axis] - d->origin[axis]);
  }
  size_t done = 0;
  for (int64_t i = d->index[last] - d->origin[last];
       i < map->axes[last].extent && done < count && ok(c); ++i) {
    const int64_t k = row + offset_along(map, last, i);
    tfmt_number number = {TFMT_FLOAT, {0}};
    if (d->values.dtype == TFMT_ENCODED) {
      number.as.f = (double)decode_encoded(c, d, k);
    } else {
      number = load_element(c, &d->values, k);
    }
    if (scaled) {
      float value = to_f32(number);
      if (shifted) {
        const int64_t zero = zero_row + parameter_offset(d, zeros, last, last + 1);
        value = rounded(value - to_f32(load_element(c, &d->zero_points, zero)));
      }
      const int64_t scale = scale_row + parameter_offset(d, scales, last, last + 1);
      number.kind = TFMT_FLOAT;
      number.as.f = (double)rounded(value * to_f32(load_element(c, &d->scales, scale)));
    }
    if (floats != NULL) floats[done] = to_f32(number);
    if (numbers != NULL) numbers[done] = number;
    ++done;
    ++d->index[last];
  }
  return done;
}

// Writes to `floats` or to `numbers`. The other is NULL.
static tfmt_status decode(const tfmt_tensor* tensor, uint64_t first, size_t count, float* floats,
                          tfmt_number* numbers, tfmt_error* error) {
  Call call = call_on_tensor(tensor, error);
  Call* c = &call;
  Decoder d;
  if (first > tensor->element_count || count > tensor->element_count - first) {
    fail(c, TFMT_BAD_ARGUMENT, "# values from element # on go past its end", shown(count),
         shown(first));
  }
  if (count == 0 || !ok(c)) return c->status;
  if (floats == NULL && numbers == NULL)
    fail(c, TFMT_BAD_ARGUMENT, "the buffer for its values is NULL", 0, 0);
  d.tensor = tensor;
  d.piece = 0;
  memset(d.memos, 0, sizeof d.memos);
  memset(d.origin, 0, sizeof d.origin);
  read_own_array(c, tensor, &d.values, &d.encoding);
  if (tensor->piece_count == 0) check_no_plug_in(c, &d.values);
  if (tensor->quantization.present && read_parameters(c, tensor, kScales, &d.scales)) {
    check_no_plug_in(c, &d.scales);
  }
  if (tensor->quantization.has_zero_points &&
      read_parameters(c, tensor, kZeroPoints, &d.zero_points)) {
    check_no_plug_in(c, &d.zero_points);
  }
  d.index[0] = 0;
  for (int axis = tensor->rank - 1; axis >= 0; --axis) {
    d.index[axis] = (int64_t)(first % (uint64_t)tensor->shape[axis]);
    first /= (uint64_t)tensor->shape[axis];
  }
  for (size_t done = 0; done < count && ok(c);) {
    if (tensor->piece_count != 0 && !find_piece(c, &d)) break;
    done += decode_run(c, &d, count - done, floats == NULL ? NULL : floats + done,
                       numbers == NULL ? NULL : numbers + done);
    for (int axis = tensor->rank - 1; axis > 0 && d.index[axis] == tensor->shape[axis]; --axis) {
      d.index[axis] = 0;
      ++d.index[axis - 1];
    }
  }
  return c->status;
}

tfmt_status tfmt_decode(const tfmt_tensor* tensor, uint64_t first, size_t count, float* values,
                        tfmt_error* error) {
  return decode(tensor, first, count, values, NULL, error);
}

tfmt_status tfmt_decode_exact(const tfmt_tensor* tensor, uint64_t first, size_t count,
                              tfmt_number* values, tfmt_error* error) {
  return decode(tensor, first, count, NULL, values, error);
}

// Comparing layouts -------------------------------------------------------------------------------

// Says whether `b` agrees with `a` at each position where a digit of `a` first becomes 1.
NOINLINE static bool agree_at_carries(const Digit* a, int a_count, const Digit* b, int b_count,
                                      int64_t extent) {
  int64_t position = 1;
  for (int i = 0; i < a_count && position < extent; position *= a[i++].size) {
    if (offset_of(a, a_count, position) != offset_of(b, b_count, position)) return false;
  }
  return true;
}

// Says whether two lists of digits give the same offset to all positions below `extent`. Each list
// is empty or covers the extent. Offsets grow evenly until a digit carries, so if the lists differ
// anywhere, they differ where one of them first carries into some digit.
NOINLINE static bool same_offsets(const Digit* a, int a_count, const Digit* b, int b_count,
                                  int64_t extent) {
  return agree_at_carries(a, a_count, b, b_count, extent) &&
         agree_at_carries(b, b_count, a, a_count, extent);
}

// Says whether `stored` puts each element where the digits do, when their lowest k is 0. Gives in
// `slots` how many elements the digits span.
COMPACT static bool has_digits(Call* c, const Map* stored, const tfmt_digit* digits, int count,
                               int64_t* slots) {
  Map wanted = *stored;
  wanted.offset = 0;
  for (int axis = 0; axis < wanted.rank; ++axis) {
    wanted.axes[axis].origin = 0;
    wanted.axes[axis].step = 1;
  }
  *slots = 0;
  if (!set_digits(c, TFMT_BAD_ARGUMENT, digits, count, &wanted)) return false;
  if (stored->elements == 0) return true;
  wanted.offset = -reach_of(&wanted, true, -1);
  *slots = reach_of(&wanted, true, 1) + 1;
  bool same = first_offset(stored) == wanted.offset;
  for (int axis = 0; same && axis < wanted.rank; ++axis) {
    const Axis *a = &stored->axes[axis], *b = &wanted.axes[axis];
    if (!is_window(a)) {
      same = same_offsets(stored->digits + a->first, a->count, wanted.digits + b->first, b->count,
                          a->extent);
      continue;
    }
    // No writer stores such a view, so a limit on the time costs nothing.
    const int64_t start = offset_along(stored, axis, 0);
    same = a->extent <= 1 << 20;
    for (int64_t i = 1; same && i < a->extent; ++i) {
      same = offset_along(stored, axis, i) - start == offset_along(&wanted, axis, i);
    }
  }
  return same;
}

static bool has_xor_terms(const Call* c, const Array* array, const tfmt_xor_term* terms,
                          size_t count) {
  bool same = array->xor_terms.count == count;
  for (uint32_t i = 0; same && i < count; ++i) {
    const tfmt_xor_term own = xor_term_at(c, array, i);
    same =
        own.bits == terms[i].bits && own.source == terms[i].source && own.target == terms[i].target;
  }
  return same;
}

static tfmt_status no_variant(Call* c, const tfmt_tensor* tensor, const char* what) {
  if (tensor->piece_count != 0) {
    fail(c, TFMT_NOT_FOUND, "it is stored in # pieces; ask about each piece, or decode it",
         shown(tensor->piece_count), 0);
  }
  fail_on(c, TFMT_NOT_FOUND,
          "it has no variant with this $ among its #; decode it, or pack the file again", what,
          shown(tensor->variant_count), 0);
  return c->status;
}

COMPACT tfmt_status tfmt_find_swizzled_layout(const tfmt_tensor* tensor, bool with_scales,
                                              tfmt_dtype dtype, const tfmt_digit* digits,
                                              size_t digit_count, const tfmt_xor_term* terms,
                                              size_t term_count, tfmt_tensor* variant,
                                              tfmt_error* error) {
  Call c = call_on_tensor(tensor, error);
  tfmt_tensor result;
  Array array;
  Encoding encoding;
  if ((int)dtype < 0 || (int)dtype >= kDTypeCount) {
    fail(&c, TFMT_BAD_ARGUMENT,
         "# is not the dtype of an element; for an encoding, call tfmt_find_encoding", dtype, 0);
  }
  if (digit_count > kMaxDigits) {
    fail(&c, TFMT_BAD_ARGUMENT, "# digits are past the limit of #", shown(digit_count), kMaxDigits);
  }
  if (tensor->quantization.present != with_scales) {
    fail(&c, TFMT_NOT_FOUND,
         with_scales
             ? "it has no scales; call tfmt_find_layout"
             : "it has scales; decode it, or call tfmt_find_quantized_layout and apply them",
         0, 0);
  }
  for (size_t i = 0; i < tensor->variant_count && ok(&c); ++i) {
    int64_t slots;
    if (read_variant(&c, tensor, i, &result, &array, &encoding) &&
        has_digits(&c, &array.map, digits, (int)digit_count, &slots) && array.dtype == dtype &&
        has_xor_terms(&c, &array, terms, term_count) && !array.needs_plug_in &&
        tensor->piece_count == 0 &&
        (uint64_t)divide_up(slots * kDTypes[dtype].bits, 8) <= array.size) {
      *variant = result;
      return TFMT_OK;
    }
  }
  return no_variant(&c, tensor, "dtype and layout");
}

tfmt_status tfmt_find_layout(const tfmt_tensor* tensor, tfmt_dtype dtype, const tfmt_digit* digits,
                             size_t digit_count, tfmt_tensor* variant, tfmt_error* error) {
  return tfmt_find_swizzled_layout(tensor, false, dtype, digits, digit_count, NULL, 0, variant,
                                   error);
}

tfmt_status tfmt_find_quantized_layout(const tfmt_tensor* tensor, tfmt_dtype dtype,
                                       const tfmt_digit* digits, size_t digit_count,
                                       tfmt_tensor* variant, tfmt_error* error) {
  return tfmt_find_swizzled_layout(tensor, true, dtype, digits, digit_count, NULL, 0, variant,
                                   error);
}

// Comparing encodings -----------------------------------------------------------------------------

enum { kNoRest = -2 };

// Reads a description, and compares each statement with a stored encoding as it goes. It reads on
// after a difference, so that a mistake in the description is never taken for one.
typedef struct {
  Call* call;
  const char *start, *at;
  const Encoding* stored;
  bool same, flat, has_axes;
  bool same_padding;  // Whether it has padding, which holds what the stored one's does.
  bool in_derivation;
  int rest_tile;    // After 'rest', the kind of tile whose smaller form came last. Else kNoRest.
  int plane_start;  // The first kind of tile in the current plane.
  uint32_t rests_met, rest_fields_met;  // One bit for each stored plane, and for each field.
  const char* derivations[kMaxFields];  // For each field, the text of its expression, or NULL.
  int planes, tiles, fields, tables, groups;
  tfmt_text field_names[kMaxFields], table_names[kMaxTables];
  int stored_fields[kMaxFields];     // For each field, the stored one in its place, or -1.
  int32_t equal_tables[kMaxTables];  // For each table, one bit for each stored one that equals it.
  uint32_t fields_met, terms_met;    // One bit for each stored field, and for each term.
  Term term;                         // The one being read, in the stored fields' numbers.
} Parser;

NOINLINE static bool expect(Parser* p, bool holds, const char* what) {
  if (holds) return ok(p->call);
  return fail_on(p->call, TFMT_BAD_ARGUMENT, "at byte # of the description, expected $", what,
                 p->at - p->start, 0);
}

static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

static bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_';
}

// Skips blanks and comments, and gives the next character. After a failure the text seems to end.
NOINLINE static char peek(Parser* p) {
  if (!ok(p->call)) return 0;
  while (*p->at == ' ' || *p->at == '\t' || *p->at == '\r') ++p->at;
  if (*p->at == '#') {
    while (*p->at != 0 && *p->at != '\n') ++p->at;
  }
  return *p->at;
}

NOINLINE static bool accept(Parser* p, char letter) {
  if (peek(p) != letter) return false;
  ++p->at;
  return true;
}

NOINLINE static bool at_statement_end(Parser* p) {
  return peek(p) == 0 || *p->at == ';' || *p->at == '\n';
}

NOINLINE static tfmt_text parse_word(Parser* p) {
  if (!expect(p, is_letter(peek(p)), "a name")) return text_of("", 0);
  const char* start = p->at;
  while (is_letter(*p->at) || is_digit(*p->at)) ++p->at;
  return text_of(start, (size_t)(p->at - start));
}

NOINLINE static bool accept_word(Parser* p, const char* word) {
  const char* before = p->at;
  if (is_letter(peek(p)) && text_is(parse_word(p), word)) return true;
  p->at = before;
  return false;
}

NOINLINE static int32_t parse_count(Parser* p) {
  int32_t number = 0;
  expect(p, is_digit(peek(p)), "a whole number");
  while (is_digit(*p->at) && expect(p, number < 10000000, "a smaller number")) {
    number = 10 * number + (*p->at++ - '0');
  }
  return number;
}

COMPACT NOINLINE static uint32_t parse_mask(Parser* p) {
  uint64_t number = 0;
  expect(p, is_digit(peek(p)), "a whole number");
  while (is_digit(*p->at) && number <= UINT32_MAX)
    number = 10 * number + (uint64_t)(*p->at++ - '0');
  expect(p, number <= UINT32_MAX, "a smaller number");
  return (uint32_t)number;
}

NOINLINE static int32_t parse_integer(Parser* p) {
  return accept(p, '-') ? -parse_count(p) : parse_count(p);
}

// Reads a decimal number with no sign. Working in f64 gives the nearest f32 for all that tfmt
// prints.
COMPACT static float parse_float(Parser* p) {
  double digits = 0, scale = 1;
  int64_t exponent = 0;
  expect(p, is_digit(peek(p)) || (*p->at == '.' && is_digit(p->at[1])), "a number");
  for (bool fraction = false; is_digit(*p->at) || (*p->at == '.' && !fraction); ++p->at) {
    if (*p->at == '.') {
      fraction = true;
    } else if (digits < 1e18) {
      digits = 10 * digits + (*p->at - '0');
      exponent -= fraction;
    } else {
      exponent += !fraction;
    }
  }
  if (*p->at == 'e' || *p->at == 'E') {
    p->at += p->at[1] == '+' ? 2 : 1;
    exponent += parse_integer(p);
  }
  for (int64_t i = smaller(magnitude(exponent), 100); i > 0; --i) scale *= 10;
  digits = exponent < 0 ? digits / scale : digits * scale;
  // Anything below this rounds to a finite f32.
  const bool finite = digits < power_of_two(128) - power_of_two(103);
  return expect(p, finite, "a number that fits f32") ? rounded((float)digits) : 0;
}

NOINLINE static int parse_known_name(Parser* p, const tfmt_text* names, int count,
                                     const char* what) {
  const tfmt_text word = parse_word(p);
  for (int i = 0; i < count; ++i) {
    if (word.size == names[i].size && memcmp(word.data, names[i].data, word.size) == 0) return i;
  }
  p->at -= word.size;
  expect(p, false, what);
  return -1;
}

// Gives the number of the stored field that a name stands for, or -1.
static int parse_field_name(Parser* p) {
  const int field = parse_known_name(p, p->field_names, p->fields, "the name of a field above");
  return field < 0 ? -1 : p->stored_fields[field];
}

COMPACT NOINLINE static tfmt_dtype parse_dtype(Parser* p) {
  for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
    if (accept_word(p, kDTypes[dtype].name)) return (tfmt_dtype)dtype;
  }
  expect(p, false, "a dtype, in its short spelling");
  return TFMT_U8;
}

// A plane's dtype moves bytes only if the plane is transposed.
COMPACT NOINLINE static void compare_plane(Parser* p, tfmt_dtype dtype, bool column_major,
                                           bool by_columns) {
  if (!expect(p, p->planes < kMaxPlanes, "at most 8 planes")) return;
  const Plane* stored = &p->stored->planes[p->planes++];
  p->rest_tile = kNoRest;
  p->plane_start = p->tiles;
  p->same = p->same && stored->column_major == column_major && stored->by_columns == by_columns &&
            (!column_major || kDTypes[stored->dtype].bits == kDTypes[dtype].bits);
}

static void parse_rest(Parser* p) {
  if (!expect(p, p->tiles > p->plane_start && p->rest_tile == kNoRest,
              "one 'rest' after the tiles"))
    return;
  const Plane* stored = &p->stored->planes[p->planes - 1];
  const bool by_columns = accept_word(p, "by_columns");
  p->rest_tile = p->plane_start - 1;
  p->rests_met |= 1U << (p->planes - 1);
  p->same = p->same && stored->rest_rows != 0 && stored->rest_by_columns == by_columns;
}

// The stored tile that the description gave last. It is valid only while the two are the same.
COMPACT NOINLINE static Tile current_tile(const Parser* p) {
  const Tile* tiles = p->stored->tiles;
  return p->rest_tile >= 0 && p->same ? least_tile(p->stored, &tiles[p->rest_tile])
                                      : tiles[larger(p->tiles - 1, 0)];
}

static void parse_tile(Parser* p) {
  if (p->planes == 0) compare_plane(p, TFMT_U8, false, false);
  const int32_t rows = accept(p, '*') ? 0 : parse_count(p);
  expect(p, accept(p, 'x'), "'x'");
  const int32_t columns = accept(p, '*') ? 0 : parse_count(p);
  const int32_t bytes = parse_count(p);
  if (p->rest_tile != kNoRest) {
    if (!expect(p, p->rest_tile + 1 < p->tiles, "no more tiles than before 'rest'")) return;
    ++p->rest_tile;
  } else {
    if (!expect(p, p->tiles < kMaxTiles, "at most 8 tiles")) return;
    ++p->tiles;
  }
  const Tile stored = current_tile(p);
  p->same = p->same && stored.plane == p->planes - 1 && stored.size[kRows] == rows &&
            stored.size[kColumns] == columns && stored.bytes == bytes;
}

static void parse_pad(Parser* p) {
  const Encoding* stored = p->stored;
  bool zero_point = false, last_row = false;
  int32_t code = 0;
  while (!at_statement_end(p)) {
    if (accept_word(p, "zero_point")) {
      zero_point = true;
    } else if (accept_word(p, "last_row")) {
      last_row = true;
    } else {
      code = parse_integer(p);
    }
  }
  p->same_padding = code == stored->pad_code && zero_point == stored->pad_zero_point &&
                    last_row == stored->pad_last_row;
}

COMPACT static void parse_matrix(Parser* p) {
  for (int side = kRows; side <= kColumns; ++side) {
    const Vector stored = p->stored->axes[side];
    uint32_t count = 0;
    if (accept_word(p, side == kRows ? "n" : "k") && expect(p, accept(p, '('), "'('")) {
      for (; !accept(p, ')') && ok(p->call); ++count, accept(p, ',')) {
        const int32_t axis = parse_count(p);
        p->same =
            p->same && count < stored.count && i32_at(item_at(p->call, stored, count, 4)) == axis;
      }
    }
    expect(p, side == kRows || count != 0, "the axes of the columns, in k(...)");
    p->same = p->same && count == stored.count;
  }
  const bool aligned = accept_word(p, "aligned");
  p->has_axes = true;
  p->same = p->same && aligned == p->stored->aligned;
}

// A part of a field as a description gives it. Its digits are innermost first, and lie at the ends
// of their arrays.
typedef struct {
  int32_t bits, first;
  int counts[2];
  Digit digits[2][kMaxBitDigits];
} WantedPart;

static void parse_digits(Parser* p, WantedPart* part, int axis) {
  Digit* end = part->digits[axis] + kMaxBitDigits;
  int count = 0;
  int64_t covered = 1;
  expect(p, accept(p, '('), "'('");
  while (!accept(p, ')') && expect(p, count < kMaxBitDigits, "at most 16 digits")) {
    Digit* digit = end - ++count;
    digit->size = parse_count(p);
    expect(p, accept(p, ':'), "':'");
    digit->stride = parse_integer(p);
    covered = product(covered, digit->size);
  }
  part->counts[axis] = count;
  p->same = p->same && (count == 0 || covered == current_tile(p).size[axis]);
}

// Says whether a stored field has the bits of `wanted` as those of its number from `shift` on. The
// two may split a number into parts differently.
COMPACT static bool has_part(const Parser* p, const Field* field, const WantedPart* wanted,
                             int shift) {
  const Tile tile = current_tile(p);
  const Part* part = field->parts + (p->rest_tile >= 0 ? field->part_count : 0);
  for (int start = 0; start < field->bits; ++part) {
    const int begin = start;
    start += part->bits;
    if (start <= shift || begin >= shift + wanted->bits) continue;
    if (part->first - begin != wanted->first - shift) return false;
    for (int axis = kRows; axis <= kColumns; ++axis) {
      Digit digits[kMaxBitDigits];
      for (int i = 0; i < part->counts[axis]; ++i) digits[i] = bit_digit(part, axis, i);
      const int count = wanted->counts[axis];
      if (!same_offsets(digits, part->counts[axis], wanted->digits[axis] + kMaxBitDigits - count,
                        count, tile.size[axis])) {
        return false;
      }
    }
  }
  return true;
}

COMPACT static void parse_field(Parser* p) {
  const Encoding* stored = p->stored;
  const tfmt_text name = parse_word(p);
  const char kind = peek(p);
  const bool integer = kind == 'u' || kind == 's';
  p->at += integer;
  const tfmt_dtype dtype = integer ? TFMT_NO_DTYPE : parse_dtype(p);
  const int32_t bits = integer ? parse_count(p) : kDTypes[dtype].bits;
  const bool in_rest = p->rest_tile != kNoRest;
  expect(p, p->tiles > 0 && (!in_rest || p->rest_tile >= p->plane_start),
         "a tile before the field");
  if (!expect(p, (in_rest || p->fields < kMaxFields) && bits <= 32,
              "at most 32 fields, of at most 32 bits"))
    return;

  // One bit for each stored field that could still be this one.
  uint32_t candidates = 0;
  for (int i = 0; i < stored->field_count; ++i) {
    const Field* field = &stored->fields[i];
    if (field->tile == (in_rest ? p->rest_tile : p->tiles - 1) && field->bits == bits &&
        (integer ? kDTypes[field->dtype].kind == kind : field->dtype == dtype)) {
      candidates |= UINT32_C(1) << i;
    }
  }
  for (int shift = 0; ok(p->call) && (shift < bits || shift == 0);) {
    WantedPart part;
    part.bits = is_digit(peek(p)) ? parse_count(p) : bits;
    expect(p, part.bits >= 1 && part.bits <= bits - shift && accept(p, '@'),
           "'@', in parts that add up to the field's bits");
    part.first = parse_count(p);
    part.counts[kRows] = part.counts[kColumns] = 0;
    if (accept_word(p, "n")) parse_digits(p, &part, kRows);
    if (accept_word(p, "k")) parse_digits(p, &part, kColumns);
    for (int i = 0; i < stored->field_count && p->same && ok(p->call); ++i) {
      if (candidates >> i & 1 && !has_part(p, &stored->fields[i], &part, shift)) {
        candidates &= ~(UINT32_C(1) << i);
      }
    }
    shift += part.bits;
  }
  if (in_rest) {
    const char* const end = p->at;
    p->at = name.data;
    const int own = parse_field_name(p);
    p->at = end;
    p->same = p->same && own >= 0 && candidates >> own & 1;
    if (p->same) p->rest_fields_met |= UINT32_C(1) << own;
    return;
  }
  const uint32_t inverted = accept_word(p, "xor") ? parse_mask(p) : 0;
  // An expression may name later fields, so it is read at the end.
  const bool derived = accept(p, '=') || !at_statement_end(p);
  p->derivations[p->fields] = derived ? p->at : NULL;
  while (!at_statement_end(p)) ++p->at;
  int found = -1;
  for (int i = 0; i < stored->field_count; ++i) {
    const Field* field = &stored->fields[i];
    if ((candidates & ~p->fields_met) >> i & 1 && field->inverted == inverted &&
        is_derived(field) == derived) {
      found = i;
    }
  }
  if (found >= 0) p->fields_met |= UINT32_C(1) << found;
  p->same = p->same && found >= 0;
  p->field_names[p->fields] = name;
  p->stored_fields[p->fields++] = found;
}

COMPACT static void parse_table(Parser* p) {
  const tfmt_text name = parse_word(p);
  const int32_t width = accept(p, '/') ? parse_count(p) : 1;
  int32_t equal = (1 << p->stored->table_count) - 1;
  int32_t count = 0;
  for (; !at_statement_end(p) && expect(p, count < kMaxTableValues, "a shorter table"); ++count) {
    const float value = accept(p, '-') ? -parse_float(p) : parse_float(p);
    for (int i = 0; i < p->stored->table_count; ++i) {
      const ValueTable* table = &p->stored->tables[i];
      if (count >= table->count || float_of(u32_at(table->values + 4 * count)) != value) {
        equal &= ~(1 << i);
      }
    }
  }
  for (int i = 0; i < p->stored->table_count; ++i) {
    if (p->stored->tables[i].count != count || p->stored->tables[i].width != width)
      equal &= ~(1 << i);
  }
  if (!expect(p, p->tables < kMaxTables, "at most 8 tables")) return;
  p->table_names[p->tables] = name;
  p->equal_tables[p->tables++] = equal;
}

NOINLINE static void add_node(Parser* p, int32_t op, int32_t field, int32_t tables, float number) {
  const Node node = {op, field, tables, number};
  if (expect(p, p->term.count < kMaxNodes, "a term of at most 32 operations and operands")) {
    p->term.nodes[p->term.count++] = node;
  }
}

static void parse_sum(Parser* p, int depth);

COMPACT static void parse_factor(Parser* p, int depth) {
  if (!expect(p, depth < kMaxNodes, "fewer brackets and signs")) return;
  if (accept(p, '-')) {
    parse_factor(p, depth + 1);
    Node* operand = &p->term.nodes[larger(p->term.count - 1, 0)];
    if (operand->op == kConstant) {
      operand->number = -operand->number;
    } else {
      add_node(p, kNegate, 0, 0, 0);
    }
  } else if (p->in_derivation && accept_word(p, "sum")) {
    parse_sum(p, depth + 1);
    add_node(p, kSum, 0, 0, 0);
  } else if (accept(p, '(')) {
    parse_sum(p, depth + 1);
    expect(p, accept(p, ')'), "')'");
  } else if (is_letter(peek(p))) {
    const char* name = p->at;
    parse_word(p);
    const bool is_table = accept(p, '[');
    p->at = name;
    const int table =
        is_table ? parse_known_name(p, p->table_names, p->tables, "the name of a table above") : -1;
    if (is_table) accept(p, '[');
    const int field = parse_field_name(p);
    expect(p, !is_table || accept(p, ']'), "']'");
    add_node(p, is_table ? kLookUp : kReadField, field, table < 0 ? 0 : p->equal_tables[table], 0);
  } else {
    add_node(p, kConstant, 0, 0, parse_float(p));
  }
}

NOINLINE static void parse_product(Parser* p, int depth) {
  parse_factor(p, depth);
  while (accept(p, '*')) {
    parse_factor(p, depth);
    add_node(p, kMultiply, 0, 0, 0);
  }
}

static void parse_sum(Parser* p, int depth) {
  parse_product(p, depth);
  while (peek(p) == '+' || peek(p) == '-') {
    const int32_t op = *p->at++ == '+' ? kAdd : kSubtract;
    parse_product(p, depth);
    add_node(p, op, 0, 0, 0);
  }
}

// In postfix order, the right operand of a node ends just before it. This finds the left one's end.
COMPACT NOINLINE static const Node* left_operand(const Node* node) {
  for (int missing = 1; missing > 0;) {
    --node;
    missing += operands_of(node) - 1;
  }
  return node - 1;
}

// Compares the expressions that end at two nodes. Sums and products may have their operands
// swapped.
COMPACT static bool same_expression(const Node* stored, const Node* wanted) {
  bool negated = false;
  for (; stored->op == kNegate; --stored) negated = !negated;
  for (; wanted->op == kNegate; --wanted) negated = !negated;
  if (stored->op != wanted->op) return false;
  if (stored->op == kConstant)
    return stored->number == (negated ? -wanted->number : wanted->number);
  if (negated) return false;
  if (stored->op < kNegate) {
    return stored->field == wanted->field &&
           (stored->op != kLookUp ||
            ((uint32_t)stored->table < kMaxTables && wanted->table >> stored->table & 1));
  }
  if (stored->op == kSum) return same_expression(stored - 1, wanted - 1);
  const Node *a = left_operand(stored), *b = left_operand(wanted);
  return (same_expression(a, b) && same_expression(stored - 1, wanted - 1)) ||
         (stored->op != kSubtract && same_expression(a, wanted - 1) &&
          same_expression(stored - 1, b));
}

static bool accept_term(Parser* p) {
  static const char kNames[kTermCount][7] = {"code", "zero", "scale", "offset"};
  for (int term = 0; term < kTermCount; ++term) {
    if (!accept_word(p, kNames[term])) continue;
    const Term* stored = &p->stored->terms[term];
    p->term.count = 0;
    p->terms_met |= 1U << term;
    parse_sum(p, 0);
    p->same = p->same && ok(p->call) && stored->count != 0 &&
              same_expression(&stored->nodes[stored->count - 1], &p->term.nodes[p->term.count - 1]);
    return true;
  }
  return false;
}

COMPACT static void compare_derivation(Parser* p, int field) {
  Term stored;
  p->at = p->derivations[field];
  p->term.count = 0;
  p->in_derivation = true;
  parse_sum(p, 0);
  if (!expect(p, at_statement_end(p), "the end of the statement") || !p->same) return;
  const Field* own = &p->stored->fields[p->stored_fields[field]];
  const Node addend = {kReadField, own->sum_of, 0, 0}, sum = {kSum, 0, 0, 0};
  read_nodes(p->call, own->derivation, kSum, &stored);
  if (own->sum_of != -1) {
    stored.count = 2;
    stored.nodes[0] = addend;
    stored.nodes[1] = sum;
  }
  p->same = ok(p->call) &&
            same_expression(&stored.nodes[stored.count - 1], &p->term.nodes[p->term.count - 1]);
}

COMPACT static void parse_statement(Parser* p) {
  if (accept_word(p, "plane")) {
    parse_word(p);
    const tfmt_dtype dtype = parse_dtype(p);
    const bool column_major = accept_word(p, "column_major");
    compare_plane(p, dtype, column_major, !column_major && accept_word(p, "by_columns"));
  } else if (accept_word(p, "rest")) {
    parse_rest(p);
  } else if (accept_word(p, "matrix")) {
    parse_matrix(p);
  } else if (accept_word(p, "tile")) {
    parse_tile(p);
  } else if (accept_word(p, "field")) {
    parse_field(p);
  } else if (accept_word(p, "table")) {
    parse_table(p);
  } else if (accept_word(p, "groups")) {
    p->groups = parse_field_name(p);
  } else if (accept_word(p, "pad")) {
    parse_pad(p);
  } else if (accept_word(p, "flat")) {
    p->flat = true;
  } else if (accept_word(p, "fit")) {
    while (!at_statement_end(p)) parse_word(p);  // How floats were quantized changes no value.
  } else {
    expect(p, accept_term(p) || at_statement_end(p), "a statement, such as 'tile' or 'field'");
  }
  expect(p, at_statement_end(p), "the end of the statement");
}

COMPACT static bool has_description(Call* c, const Encoding* stored, const char* description) {
  Parser p;
  memset(&p, 0, sizeof p);
  p.call = c;
  p.start = p.at = description;
  p.stored = stored;
  p.same = true;
  p.groups = -1;
  p.rest_tile = kNoRest;
  do {
    parse_statement(&p);
  } while (accept(&p, ';') || accept(&p, '\n'));
  const char* const end = p.at;
  for (int i = 0; i < p.fields; ++i) {
    if (p.derivations[i] != NULL) compare_derivation(&p, i);
  }
  p.at = end;
  for (int i = 0; i < stored->plane_count; ++i)
    p.same = p.same && (p.rests_met >> i & 1) == (stored->planes[i].rest_rows != 0);
  for (int i = 0; i < stored->field_count; ++i)
    p.same = p.same && (p.rest_fields_met >> i & 1) == (stored->fields[i].rest_count != 0);
  for (int term = 0; term < kTermCount; ++term) {
    p.same = p.same && (p.terms_met >> term & 1) == (stored->terms[term].count != 0);
  }
  return expect(&p, p.terms_met >> kCode & 1, "a 'code' statement") && p.same &&
         p.planes == stored->plane_count && p.tiles == stored->tile_count &&
         p.fields == stored->field_count && p.groups == stored->groups && p.flat == stored->flat &&
         p.has_axes == (stored->axes[kColumns].count != 0) &&
         (p.same_padding || !stored->partial_tiles);
}

// Says whether an encoded array is the whole tensor that its planes hold, and not a view of it.
COMPACT static bool is_whole(Call* c, const Map* map, const Encoding* e) {
  tfmt_digit digits[TFMT_MAX_RANK];
  int order[TFMT_MAX_RANK], counts[2];
  int64_t stride = 1, slots;
  if ((int)e->whole_shape.count != map->rank || !order_axes(c, e, order, counts)) return false;
  for (int i = map->rank - 1; i >= 0; --i) {
    const tfmt_digit digit = {order[i], map->axes[order[i]].extent, stride};
    if (digit.size != whole_extent(c, e, order[i])) return false;
    digits[order[i]] = digit;
    stride *= digit.size;
  }
  return has_digits(c, map, digits, map->rank, &slots);
}

COMPACT tfmt_status tfmt_find_encoding(const tfmt_tensor* tensor, const char* description,
                                       tfmt_tensor* variant, tfmt_error* error) {
  Call c = call_on_tensor(tensor, error);
  tfmt_tensor result;
  Array array;
  Encoding encoding;
  for (size_t i = 0; i < tensor->variant_count; ++i) {
    // A variant with no encoding is compared with an empty one, which no description fits.
    memset(&encoding, 0, sizeof encoding);
    if (read_variant(&c, tensor, i, &result, &array, &encoding) &&
        has_description(&c, &encoding, description) && !array.needs_plug_in &&
        is_whole(&c, &array.map, &encoding)) {
      *variant = result;
      return TFMT_OK;
    }
  }
  return no_variant(&c, tensor, "encoding");
}

// Checksums ---------------------------------------------------------------------------------------

#ifdef TFMT_READER_XXHASH

tfmt_status tfmt_verify_index(const tfmt_file* file, tfmt_error* error) {
  Call c = call_on(file, error);
  const Byte* header = file->internal.bytes;
  if (header == NULL) {
    fail(&c, TFMT_BAD_ARGUMENT, "the file is not open", 0, 0);
  } else if (check(&c, XXH3_64bits(header, 56) == unsigned_at(header + 56, 8),
                   "the header is damaged: its checksum does not match", 0, 0)) {
    check(&c, XXH3_64bits(c.index, c.index_size) == unsigned_at(header + 32, 8),
          "the index is damaged: its checksum does not match", 0, 0);
  }
  return c.status;
}

// Hashes some bytes of the payloads, which may lie in several shards.
static uint64_t hash_range(Call* c, uint64_t position, uint64_t end) {
  XXH3_state_t state;
  Window window = {NULL, 0, 0};
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  while (position < end && find_window(c, position, &window)) {
    const uint64_t stop = end < window.start + window.size ? end : window.start + window.size;
    XXH3_64bits_update(&state, window.data + (position - window.start), (size_t)(stop - position));
    position = stop;
  }
  return XXH3_64bits_digest(&state);
}

static void verify_payload(Call* c, Table table) {
  const Payload payload = read_payload(c, table);
  const uint64_t chunk = c->file->internal.chunk_bytes;
  for (uint32_t i = 0; i < payload.checksums.count && ok(c); ++i) {
    const uint64_t left = payload.size - i * chunk, start = payload.start + i * chunk;
    const uint64_t size = left < chunk ? left : chunk;
    const uint64_t hash = hash_range(c, start, start + size);
    check(c, hash == unsigned_at(item_at(c, payload.checksums, i, 8), 8),
          "the # bytes at byte # are damaged: their checksum does not match", shown(size),
          shown(start));
  }
}

static void verify_array(Call* c, Table array) {
  if (array != 0) verify_payload(c, get_table(c, array, kArrayPayload, "payload of an array"));
}

tfmt_status tfmt_verify_tensor(const tfmt_tensor* tensor, tfmt_error* error) {
  Call call = call_on_tensor(tensor, error);
  Call* c = &call;
  const Table table = tensor->internal.tensor;
  if (tensor->internal.variants == 0) {
    verify_payload(c, tensor->internal.payload);
  } else {
    const Vector opaque = get_tables(c, table, kTensorOpaque, kMaxVariants, "list of opaque forms");
    for (size_t i = 0; i < tensor->variant_count; ++i) {
      verify_array(c, table_at(c, tensor->internal.variants, i));
    }
    for (uint32_t i = 0; i < opaque.count; ++i) {
      const Table form = table_at(c, opaque.at, i);
      get_text(c, form, kOpaqueKey, kMaxNameBytes, "key of an opaque form");
      verify_payload(c, get_table(c, form, kOpaquePayload, "opaque payload"));
    }
  }
  const Table quantization = get_optional(c, table, kTensorQuantization);
  verify_array(c, get_optional(c, quantization, kScales));
  verify_array(c, get_optional(c, quantization, kZeroPoints));
  const Vector pieces = pieces_of(c, tensor);
  for (uint32_t i = 0; i < pieces.count; ++i) {
    verify_array(c, get_optional(c, table_at(c, pieces.at, i), kPieceArray));
  }
  return c->status;
}

#endif  // TFMT_READER_XXHASH
