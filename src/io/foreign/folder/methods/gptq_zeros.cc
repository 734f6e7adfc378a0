#include "io/foreign/folder/methods/gptq_zeros.h"

#include <cstring>

namespace tfmt {
namespace {

// The zero points are a stream of bits, so eight of them take `bits` bytes.
uint64_t EightZeros(const Storage& bytes, int64_t offset, int bits) {
  uint64_t eight = 0;
  std::memcpy(&eight, bytes.data + offset, bits);
  return eight;
}

// The number that has `value` in each of eight fields of `bits`.
uint64_t EightTimes(uint64_t value, int bits) {
  uint64_t eight = 0;
  for (int i = 0; i < 8; ++i) eight |= value << (i * bits);
  return eight;
}

bool AllZerosAre(const Storage& bytes, int bits, int value) {
  const uint64_t wanted = EightTimes(value, bits);
  for (int64_t offset = 0; offset + bits <= bytes.size_bytes; offset += bits) {
    if (EightZeros(bytes, offset, bits) != wanted) return false;
  }
  return true;
}

bool HasHighestZero(const Storage& bytes, int bits) {
  const uint64_t ones = EightTimes(1, bits);
  for (int64_t offset = 0; offset + bits <= bytes.size_bytes; offset += bits) {
    // Adding 1 to a field clears its top bit only if all its bits are set.
    const uint64_t eight = EightZeros(bytes, offset, bits);
    if ((eight & ~(eight + ones) & ones << (bits - 1)) != 0) return true;
  }
  return false;
}

// Undoes GPTQModel's subtraction. With 3 bits it works on each zero point, and else on whole words.
absl::StatusOr<Storage> ZerosOfVersion2(const Storage& stored, int bits) {
  TFMT_ASSIGN_OR_RETURN(Storage result, Storage::Allocate(stored.size_bytes));
  const int step = bits == 3 ? 3 : 4;
  const uint64_t ones = bits == 3 ? EightTimes(1, 3) : 0xFFFFFFFF / ((1 << bits) - 1);
  // The top bits of fields are kept out of the sum if no carry may leave them.
  const uint64_t tops = bits == 3 ? ones << 2 : 0;
  for (int64_t offset = 0; offset + step <= stored.size_bytes; offset += step) {
    uint64_t word = 0;
    std::memcpy(&word, stored.data + offset, step);
    word = ((word & ~tops) + ones) ^ (word & tops);
    std::memcpy(result.data + offset, &word, step);
  }
  return result;
}

}  // namespace

GptqModelVersion GptqModelVersionOf(const Config& config) {
  const Config meta = config.Object("meta");
  const std::string writers = LowerCase(meta.Json("quantizer"));
  constexpr std::string_view kName = "\"gptqmodel:";
  const size_t start = writers.find(kName);
  if (start == std::string::npos) return std::nullopt;
  std::string_view version = std::string_view(writers).substr(start + kName.size());
  const std::vector<std::string_view> parts = SplitText(version.substr(0, version.find('"')), '.');
  if (parts.size() < 2 || !ParseInteger(parts[0])) return std::nullopt;
  return std::pair(*ParseInteger(parts[0]), ParseInteger(parts[1]).value_or(0));
}

absl::Status SettleGptqZeros(const RawArrays& arrays, bool centered, const GptqModelVersion& writer,
                             Layer& layer) {
  const std::string& name = layer.planes[1];
  const auto bits = static_cast<int>(*ParseInteger(layer.params.at("bits")));
  const bool is_version1 = layer.params.at("version") == "1";
  if (!centered && !is_version1) return absl::OkStatus();
  const ArrayLoader load = arrays.Loader(name);
  TFMT_ASSIGN_OR_RETURN(const Storage stored, load());
  const int middle = (1 << (bits - 1)) - (is_version1 ? 1 : 0);
  const bool expected =
      centered ? AllZerosAre(stored, bits, middle) : !HasHighestZero(stored, bits);
  arrays.Release(name);
  if (centered) {
    if (expected) return absl::OkStatus();
    return Invalid("the config says sym: true, for which GPTQ's version ", is_version1 ? 1 : 2,
                   " stores zero points of ", middle, ", but ", Quoted(name),
                   " has others; correct the config's sym or checkpoint_format");
  }
  if (bits == 3 && writer && writer->first < 7) {
    return Invalid("GPTQModel before version 7 stores zero points of 3 bits, such as ",
                   Quoted(name), ", in a way of its own");
  }
  if (expected) return absl::OkStatus();
  if (!writer || *writer < std::pair<int64_t, int64_t>(0, 9)) {
    return Invalid(Quoted(name), " has a stored zero point of ", (1 << bits) - 1,
                   ", which the readers of GPTQ's version 1 decode differently, and the config's ",
                   "meta.quantizer does not name GPTQModel as its writer");
  }
  layer.params["version"] = "2";
  layer.computed[1] = [load, bits]() -> absl::StatusOr<Storage> {
    TFMT_ASSIGN_OR_RETURN(const Storage bytes, load());
    return ZerosOfVersion2(bytes, bits);
  };
  return absl::OkStatus();
}

}  // namespace tfmt
