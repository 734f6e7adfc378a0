// What a conversion needs to know about its input as a whole.

#ifndef TFMT_CONVERT_INPUT_MODEL_H_
#define TFMT_CONVERT_INPUT_MODEL_H_

#include <optional>
#include <string>
#include <string_view>

#include "io/catalog.h"
#include "io/foreign/folder/config.h"

namespace tfmt {

class InputModel {
 public:
  explicit InputModel(Archive archive);

  const Archive& archive() const { return archive_; }
  const Catalog& catalog() const;
  // The input's config.json. It is empty unless the input is a folder that has one.
  const Config& config() const;
  // Whether it is a model for llama.cpp, by its metadata or by the names in a GGUF file. Each call
  // decodes the metadata.
  bool IsForLlamaCpp() const;

  // The dtype that most of the plain weights of 16 or 32 bits have, or f32 if there are none.
  DType float_dtype() const { return float_dtype_; }
  // Whether the tensor is plain f32 although most of the input's bytes are narrower. Whoever made
  // the model then chose f32 for a reason.
  bool IsDeliberateF32(const StoredTensor& stored) const;
  // Whether the tensor is the token embedding or the output layer, and the model uses one matrix
  // for both.
  bool IsTiedEmbedding(std::string_view name) const;

 private:
  Archive archive_;
  DType float_dtype_ = DType::kF32;
  bool mostly_narrow_ = false;
  bool ties_embedding_ = false;
};

// Whether a tensor is only bytes to tfmt, with no dtype or format that a rule could change.
inline bool IsBytes(const StoredTensor& stored) {
  return stored.kind == StoredTensor::Kind::kSet || stored.unknown.has_value();
}

// Whether a tensor stands for real numbers, and not for indices or counts.
inline bool IsReal(const StoredTensor& stored) {
  return !IsBytes(stored) && (IsFloat(stored.layout.dtype()) || stored.quantized);
}

}  // namespace tfmt

#endif  // TFMT_CONVERT_INPUT_MODEL_H_
