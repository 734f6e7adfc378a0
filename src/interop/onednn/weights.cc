// Weights in archives, as oneDNN wants them.

#include <xxhash.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "interop/onednn/support.h"
#include "tfmt/reorder.h"

namespace tfmt::onednn {
namespace {

// All that the meaning of opaque bytes depends on.
std::string OpaqueKey(const Desc& desc) {
  const std::string bytes = BytesOf(desc);
  return Cat(Platform(), ", ", desc.get_size(), " bytes, descriptor ",
             absl::StrFormat("%016x", XXH3_64bits(bytes.data(), bytes.size())));
}

absl::Status CheckWeightShape(const Layout& weights, const Desc& wanted) {
  TFMT_ASSIGN_OR_RETURN(const Layout asked, Layout::Create(weights.dtype(), DimsOf(wanted)));
  // Only groups may be an axis of their own; any other difference is a mistake.
  Dims ungrouped(asked.shape().begin(), asked.shape().end());
  if (asked.rank() == weights.rank() + 1 && asked.rank() > 1) {
    ungrouped[1] *= ungrouped[0];
    ungrouped.erase(ungrouped.begin());
  }
  if (ungrouped == weights.shape()) return absl::OkStatus();
  return Invalid("weights of shape ", weights.shape(), " do not fit oneDNN's ", asked.shape());
}

absl::Status CheckWanted(DType stored, bool quantized, const Desc& wanted) {
  if (wanted.get_size() == 0 && std::ranges::count(DimsOf(wanted), 0) == 0) {
    return Invalid(
        "the descriptor is empty or has the format 'any'; give the primitive's weights_desc()");
  }
  TFMT_ASSIGN_OR_RETURN(const DType dtype, FromDataType(TypeOf(wanted)));
  if (IsFloat(dtype) || dtype == stored || !(IsFloat(stored) || quantized)) return absl::OkStatus();
  return Invalid("as ", dtype, ", these ", stored,
                 " weights would be rounded with no scale; quantize them to ", dtype, " first");
}

absl::StatusOr<Memory> LoadWeights(const Archive& archive, std::string_view name,
                                   const Desc& wanted, const dnnl::engine& engine,
                                   Copying copying) {
  TFMT_ASSIGN_OR_RETURN(const StoredTensor stored, archive.Describe(name));
  TFMT_RETURN_IF_ERROR(
      Within(Quoted(name), CheckWanted(stored.layout.dtype(), stored.quantized, wanted)));
  TFMT_RETURN_IF_ERROR(Within(Quoted(name), CheckWeightShape(stored.layout, wanted)));
  const auto wrapped = [&](const Storage& bytes, bool copied) {
    return Memory{dnnl::memory(wanted, engine, bytes.data), bytes, copied};
  };
  const absl::StatusOr<Layout> layout = FromDesc(wanted);
  if (const auto own = layout.ok() ? Reshaped(*layout, stored.layout.shape()) : std::nullopt) {
    TFMT_ASSIGN_OR_RETURN(const LoadedTensor loaded, archive.Get(name, *own, copying));
    return wrapped(loaded.tensor.storage(), loaded.copied);
  }
  const absl::StatusOr<Storage> opaque = archive.GetOpaque(name, OpaqueKey(wanted));
  if (opaque.ok() && opaque->size_bytes == static_cast<int64_t>(wanted.get_size())) {
    return wrapped(*opaque, false);
  }
  if (!opaque.ok() && !absl::IsNotFound(opaque.status())) return opaque.status();
  if (copying == Copying::kNever) {
    return absl::FailedPreconditionError(
        Cat("tensor ", Quoted(name), " is not stored in this opaque form of ", Platform()));
  }
  TFMT_ASSIGN_OR_RETURN(const Tensor values, archive.Get(name));
  TFMT_ASSIGN_OR_RETURN(const Storage packed, PackByOneDnn(values, wanted));
  return wrapped(packed, true);
}

}  // namespace

absl::StatusOr<Storage> PackByOneDnn(const Tensor& weights, const Desc& wanted) {
  TFMT_ASSIGN_OR_RETURN(const DType dtype, FromDataType(TypeOf(wanted)));
  TFMT_ASSIGN_OR_RETURN(const Tensor plain, To(weights, Format(), dtype));
  TFMT_ASSIGN_OR_RETURN(const Tensor shaped, Reshape(plain.WithoutQuantization(), DimsOf(wanted)));
  TFMT_ASSIGN_OR_RETURN(const Memory source, ToMemory(shaped, CpuEngine()));
  // Zeroed, since oneDNN leaves gaps in some opaque forms unwritten.
  TFMT_ASSIGN_OR_RETURN(const Layout bytes,
                        Layout::Create(DType::kU8, {static_cast<int64_t>(wanted.get_size())}));
  TFMT_ASSIGN_OR_RETURN(const Tensor packed, Tensor::Zeros(bytes));
  RunReorder(source.memory, dnnl::memory(wanted, CpuEngine(), packed.data()));
  return packed.storage();
}

absl::StatusOr<Packing> PackingFor(const Layout& weights, const Desc& wanted,
                                   absl::FunctionRef<absl::StatusOr<Tensor>()> load) {
  return Catching([&]() -> absl::StatusOr<Packing> {
    TFMT_RETURN_IF_ERROR(CheckWeightShape(weights, wanted));
    const absl::StatusOr<Layout> layout = FromDesc(wanted);
    if (auto own = layout.ok() ? Reshaped(*layout, weights.shape()) : std::nullopt)
      return Packing{own};
    TFMT_ASSIGN_OR_RETURN(const Tensor values, load());
    TFMT_ASSIGN_OR_RETURN(Storage packed, PackByOneDnn(values, wanted));
    return Packing{std::nullopt, OpaqueKey(wanted), std::move(packed)};
  });
}

absl::Status AddWeights(ArchiveWriter& writer, std::string_view name, const Tensor& weights,
                        const Desc& wanted) {
  TFMT_RETURN_IF_ERROR(Within(Quoted(name), Catching([&] {
                                return CheckWanted(weights.dtype(),
                                                   weights.quantization() != nullptr, wanted);
                              })));
  TFMT_ASSIGN_OR_RETURN(
      const Packing packing,
      Within(Quoted(name), PackingFor(weights.layout(), wanted, [&] { return weights; })));
  if (packing.layout) return writer.Add(name, weights, {{*packing.layout}});
  TFMT_RETURN_IF_ERROR(writer.Add(name, weights));
  return writer.AddOpaque(name, packing.opaque_key, packing.opaque);
}

absl::StatusOr<Memory> GetWeights(const Archive& archive, std::string_view name, const Desc& wanted,
                                  const dnnl::engine& engine, Copying copying) {
  return Catching([&] { return LoadWeights(archive, name, wanted, engine, copying); });
}

}  // namespace tfmt::onednn
