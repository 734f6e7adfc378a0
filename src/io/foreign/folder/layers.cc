#include "io/foreign/folder/layers.h"

#include "io/file_limits.h"
#include "io/foreign/folder/folder.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

template <typename T>
absl::StatusOr<std::vector<T>> ReadNumbers(const ArrayLoader& load, const Layout& layout,
                                           DType as) {
  TFMT_ASSIGN_OR_RETURN(const Storage bytes, load());
  TFMT_ASSIGN_OR_RETURN(const Tensor stored, Tensor::Wrap(layout, bytes));
  TFMT_ASSIGN_OR_RETURN(const Layout wanted, Layout::Create(as, layout.shape()));
  std::vector<T> numbers(layout.element_count());
  TFMT_ASSIGN_OR_RETURN(const Tensor result,
                        Tensor::Wrap(wanted, Storage::Borrow(numbers.data(), wanted.size_bytes())));
  TFMT_RETURN_IF_ERROR(Reorder(stored, result));
  return numbers;
}

template <typename T>
absl::StatusOr<std::vector<T>> ReadSmallArray(const RawArrays& arrays, std::string_view name,
                                              DType as) {
  constexpr int64_t kMostElements = 1 << 22;
  TFMT_ASSIGN_OR_RETURN(const Layout* layout, arrays.Get(name));
  TFMT_RETURN_IF_ERROR(CheckLimit(layout->element_count(), kMostElements, "elements"));
  return ReadNumbers<T>(arrays.Loader(name), *layout, as);
}

}  // namespace

RawArrays::RawArrays(const Catalog& catalog) : catalog_(catalog) {
  for (size_t i = 0; i < catalog.names.size(); ++i) numbers_.emplace(catalog.names[i], i);
}

absl::StatusOr<const Layout*> RawArrays::Get(std::string_view name, int least_rank) const {
  if (!Has(name)) return Invalid("the array ", Quoted(name), " is missing");
  const Catalog::Entry& entry = catalog_.entries[numbers_.at(name)];
  const Layout* layout = entry.variants[0].layout.get();
  if (layout->rank() >= least_rank && layout->element_count() > 0 && !entry.attributes().unknown)
    return layout;
  return Invalid("the array ", Quoted(name), " cannot be ", layout->dtype(), " ", layout->shape());
}

absl::StatusOr<std::vector<int64_t>> RawArrays::Integers(std::string_view name) const {
  return ReadSmallArray<int64_t>(*this, name, DType::kS64);
}

absl::StatusOr<std::vector<float>> RawArrays::Floats(std::string_view name) const {
  return ReadSmallArray<float>(*this, name, DType::kF32);
}

absl::StatusOr<std::string> RawArrays::Text(std::string_view name) const {
  TFMT_ASSIGN_OR_RETURN(const auto bytes, ReadSmallArray<char>(*this, name, DType::kU8));
  return std::string(bytes.begin(), bytes.end());
}

const std::shared_ptr<const Layout>& RawArrays::LayoutOf(std::string_view name) const {
  return catalog_.entries[numbers_.at(name)].variants[0].layout;
}

const Catalog::Payload& RawArrays::PayloadOf(std::string_view name) const {
  return catalog_.payloads[numbers_.at(name)];
}

ArrayLoader RawArrays::Loader(std::string_view name) const {
  const Catalog::Payload& payload = PayloadOf(name);
  return [source = catalog_.sources[payload.source], offset = payload.offset, size = payload.size] {
    return source->pristine().Read(offset, size);
  };
}

void RawArrays::Release(std::string_view name) const {
  const Catalog::Payload& payload = PayloadOf(name);
  catalog_.sources[payload.source]->Advise(payload.offset, payload.size, Source::Advice::kRelease);
}

absl::Status RawArrays::Misfit(std::string_view name, std::string_view wanted) const {
  const Layout& layout = *LayoutOf(name);
  return Invalid(Quoted(name), " is ", layout.dtype(), " ", layout.shape(), ", where ", wanted);
}

absl::StatusOr<std::vector<float>> LoadFloats(const ArrayLoader& load, const Layout& layout) {
  return ReadNumbers<float>(load, layout, DType::kF32);
}

std::string Layer::Prefix() const {
  const bool has_suffix = name.ends_with(kWeightSuffix);
  const std::string stem = name.substr(0, name.size() - (has_suffix ? kWeightSuffix.size() : 0));
  const bool fused = !has_suffix || planes[0].starts_with(stem + "_");
  return stem + (fused ? "_" : ".");
}

}  // namespace tfmt
