#include "io/draft/blueprint.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "io/system/checksum.h"

namespace tfmt {

int64_t PartBytes() {
  constexpr int64_t kUsual = 4'000'000;
  constexpr int64_t kMost = 64'000'000;
  const char* text = std::getenv("TFMT_PART_BYTES");
  return text == nullptr ? kUsual
                         : std::clamp<int64_t>(ParseInteger(text).value_or(kUsual), 1, kMost);
}

size_t Blueprint::Volume::FileCount() const { return shard_size ? CeilDiv(size, *shard_size) : 1; }

int64_t Blueprint::Volume::SizeOfFile(size_t file) const {
  return shard_size ? std::min(*shard_size, size - *shard_size * static_cast<int64_t>(file)) : size;
}

Blueprint::Blueprint() { DependOn(TFMT_VERSION); }

void Blueprint::AddVolume(int64_t size, std::optional<int64_t> shard_size) {
  volumes_.push_back({0, shard_size});
  DependOn(Cat("volume ", shard_size.value_or(0)));
  SetVolumeSize(size);
}

void Blueprint::SetVolumeSize(int64_t size) {
  volumes_.back().size = size;
  DependOn(Cat(size));
}

void Blueprint::AddJob(Job job, std::string_view recipe) {
  // A job takes about as long to start as this many bytes take to convert.
  constexpr int64_t kLeastJobBytes = 16 << 10;
  const int64_t cost = std::max(job.input_bytes, job.output_bytes);
  const int64_t most = PartBytes();
  if (parts_.empty() || parts_.back().volume + 1 != volumes_.size() ||
      parts_.back().cost() + cost > most ||
      std::ssize(parts_.back().jobs) * kLeastJobBytes > most) {
    parts_.push_back({volumes_.size() - 1});
  }
  Part& part = parts_.back();
  part.input_bytes += job.input_bytes;
  part.output_bytes += job.output_bytes;
  cost_ += cost;
  for (const InputRange& range : job.reads) reads_remotely_ |= range.source->remote();
  part.jobs.push_back(std::move(job));
  DependOn(Cat(parts_.size(), " ", recipe));
}

void Blueprint::DependOn(std::string_view text) {
  const uint64_t both[] = {hash_, Checksum(text.data(), std::ssize(text))};
  hash_ = Checksum(both, sizeof both);
}

std::string Blueprint::Fingerprint() const { return absl::StrFormat("%016x", hash_); }

}  // namespace tfmt
