// Telling a model's token embedding, and whether it is also the output layer.

#ifndef TFMT_CONVERT_EMBEDDING_H_
#define TFMT_CONVERT_EMBEDDING_H_

#include <string>

#include "tfmt/archive.h"

namespace tfmt {

// This goes by the names that such tensors usually have.
bool IsEmbedding(const std::string& name);

// Whether `name` is the token embedding, and the model has no output layer apart from it. A
// folder's config says so, and elsewhere the names do.
bool IsTiedEmbedding(const Archive& model, const std::string& name);

}  // namespace tfmt

#endif  // TFMT_CONVERT_EMBEDDING_H_
