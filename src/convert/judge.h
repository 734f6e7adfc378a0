// Whether one rule applies to one tensor. docs/converting.md states these rules for users.

#ifndef TFMT_CONVERT_JUDGE_H_
#define TFMT_CONVERT_JUDGE_H_

#include "convert/rule_list.h"
#include "convert/rule_values.h"
#include "convert/runtimes/runtime.h"

namespace tfmt {

struct Judge {
  absl::StatusOr<Verdict<DTypeRule>> OfDType(const DTypeRule& rule, Aim aim,
                                             const Candidate& tensor) const;
  // `dtype` is the one that the tensor is to have. `claimed` says whether the glob of a dtype rule
  // matches the tensor, which beats a bare encoding. The verdict for "keep" holds an empty format.
  absl::StatusOr<Verdict<std::optional<Format>>> OfFormat(const FormatRule& rule, Aim aim,
                                                          const Candidate& tensor, DType dtype,
                                                          bool claimed) const;

  const InputModel& model;
  const Runtime& runtime;
  const AllowedLosses& allow;
  bool requantize;
  bool has_encoded;  // Whether any selected tensor is encoded.
  bool writes;       // Whether the result is a file, and not a load.
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_JUDGE_H_
