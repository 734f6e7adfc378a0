// Counting the values that a cast destroys, and warning of them.

#ifndef TFMT_CONVERT_CAST_LOSS_H_
#define TFMT_CONVERT_CAST_LOSS_H_

#include <string>

#include "tfmt/convert.h"

namespace tfmt {

// Whether a plain cast keeps every value that such a tensor can have.
bool CastIsExact(DType from, bool quantized, DType to);

// Collects the losses of any number of casts into a few warnings.
class CastLosses {
 public:
  // Looks at the values of `source`. `name` is absent for a tensor that has none.
  absl::Status Add(std::optional<std::string_view> name, const Tensor& source, DType dtype);

  // For an encoded tensor that is being decoded.
  void AddCarriedFields(std::string_view name, const Tensor& source);
  void AppendTo(Warnings& warnings) const;

 private:
  // The tensors that suffered one kind of loss.
  struct Victims {
    void Add(std::string subject, DType cast_to);
    // "tensor 'a'", or "tensor 'a' and 2 more tensors".
    std::string Text() const;

    int64_t count = 0;
    std::string first;
    DType dtype = DType::kS8;  // Of the first.
  };

  Victims rounded_;
  Victims vanished_;
  Warnings by_tensor_;
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_CAST_LOSS_H_
