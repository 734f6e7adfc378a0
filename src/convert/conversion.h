// Rules bound to an archive: what becomes of each of its tensors.
//
// Take --dtype bf16 --dtype 'norm.*=keep' --format nhwc. For the f32 tensor "conv.weight" of rank
// 4, no glob matches, so the rules without one apply and ask for bf16 in nhwc. For the vector
// "norm.weight" the glob wins and keeps f32, and nhwc does not suit its rank. write.h then carries
// out each request, one tensor at a time.

#ifndef TFMT_CONVERT_CONVERSION_H_
#define TFMT_CONVERT_CONVERSION_H_

#include <vector>

#include "convert/rule_index.h"
#include "convert/rule_values.h"
#include "convert/selection.h"

namespace tfmt {

// Tensors are numbered by their place in the selection. Their requests are worked out again each
// time that they are needed, since a million of them would take a gigabyte.
class Conversion {
 public:
  // Who asks, which decides how strict the rules are.
  enum class Purpose {
    kConvert,  // From a file to a file.
    kSave,     // From memory to a file.
    kLoad,     // From a file to memory, and perhaps on to a file.
  };

  // What the rules ask for one tensor.
  struct Request {
    DType dtype;
    std::optional<QuantizeOptions> quantize = {};
    std::optional<Format> format = {};
    std::vector<Format> variants = {};
    bool decodes = false;  // An encoded tensor was given a dtype, and no encoding.
    bool encodes() const { return format && format->is_encoded(); }
  };

  static absl::StatusOr<Conversion> Create(const Archive& input, const Rules& rules,
                                           Purpose purpose);

  const Archive& input() const { return input_; }
  Purpose purpose() const { return purpose_; }
  bool requantizes() const { return requantize_; }
  const Selection& selection() const { return selection_; }
  size_t size() const { return selection_.input_names.size(); }
  StoredTensor Describe(size_t tensor) const {
    return *input_.Describe(selection_.input_names[tensor]);
  }

  // `stored` is Describe(tensor).
  Request Choose(size_t tensor, const StoredTensor& stored) const;

  // Warns of the dtype and format rules that do less than they seem to.
  Warnings RuleWarnings() const;

 private:
  Conversion(Archive input, Purpose purpose) : input_(std::move(input)), purpose_(purpose) {}

  bool Suits(const DTypeRule& rule, const StoredTensor& stored) const;
  bool Suits(std::optional<Format> rule, size_t tensor, const StoredTensor& stored) const;
  // Whether a bare rule with an encoding is meant for the tensor, even if its shape does not fit.
  bool IsForEncodings(size_t tensor, const StoredTensor& stored) const;
  Request ChooseDType(size_t tensor, const StoredTensor& stored) const;
  // Whether the tensor is a floating-point matrix that the blocks of `encoding` fit.
  bool Takes(Format encoding, const StoredTensor& stored) const;
  void PassOverMisfits();
  absl::Status CheckBareRules() const;
  void WarnOfMisfits(Warnings& warnings) const;
  void WarnOfTiedEmbedding(Warnings& warnings) const;

  Archive input_;
  Purpose purpose_;
  bool requantize_ = false;
  bool has_encoded_ = false;  // Whether any selected tensor is encoded.
  Selection selection_;
  std::vector<DTypeRule> dtypes_;
  std::vector<std::optional<Format>> formats_;
  std::vector<Format> variants_;
  RuleIndex dtype_index_;
  RuleIndex format_index_;
  RuleIndex variant_index_;
};

// Whether a tensor is only bytes to tfmt, with no dtype or format that a rule could change.
inline bool IsBytes(const StoredTensor& stored) {
  return stored.kind == StoredTensor::Kind::kSet || stored.unknown.has_value();
}

// A layout with the addresses of `stored`, counted in elements, for another dtype. An encoded
// one gives row-major.
absl::StatusOr<Layout> WithDType(const Layout& stored, DType dtype);

}  // namespace tfmt

#endif  // TFMT_CONVERT_CONVERSION_H_
