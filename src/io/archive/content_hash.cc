#include <xxhash.h>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "io/slabs.h"
#include "io/system/mapping.h"
#include "tensor/quantization.h"
#include "tfmt/archive.h"

namespace tfmt {

// docs/file-format.md specifies these bytes.
absl::StatusOr<std::string> ContentHash(const Tensor& tensor) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  if (state == nullptr) return absl::ResourceExhaustedError("out of memory");
  XXH3_128bits_reset(state.get());
  const auto add = [&](const std::string& text) {
    XXH3_128bits_update(state.get(), text.data(), text.size());
  };
  for (const Tensor* part : PartsOf(tensor)) {
    add(Cat(part->dtype(), part->shape(), "\n"));
    TFMT_ASSIGN_OR_RETURN(const Layout plain, Layout::Create(part->dtype(), part->shape()));
    const MappingGuard guard;
    TFMT_RETURN_IF_ERROR(Slabs(*part, plain).ForEach([&](const Storage& slab) {
      XXH3_128bits_update(state.get(), slab.data, slab.size_bytes);
      return absl::OkStatus();
    }));
    if (const auto mapping = Mapping::Holding(part->storage().data))
      TFMT_RETURN_IF_ERROR(
          mapping->CheckWhole(part->storage().data - mapping->data(), part->storage().size_bytes));
  }
  if (const Quantization* q = tensor.quantization(); q != nullptr && q->groups) {
    const Groups& g = *q->groups;
    add(Cat("groups", Dims{g.axis, g.size, g.window.origin, g.window.step}, "\n"));
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

}  // namespace tfmt
