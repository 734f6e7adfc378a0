// Telling a token embedding that is also the model's output layer.

#ifndef TFMT_CONVERT_EMBEDDING_H_
#define TFMT_CONVERT_EMBEDDING_H_

#include <string>

#include "tfmt/archive.h"

namespace tfmt {

// Whether `name` is the token embedding, and the model has no output layer apart from it. A
// folder's config says so. Elsewhere this goes by the names that such tensors usually have.
bool IsTiedEmbedding(const Archive& model, const std::string& name);

}  // namespace tfmt

#endif  // TFMT_CONVERT_EMBEDDING_H_
