// Patterns for names, in the syntax of fnmatch.

#ifndef TFMT_CONVERT_GLOB_H_
#define TFMT_CONVERT_GLOB_H_

#include <string>
#include <vector>

namespace tfmt {

// '*' matches any text, '?' any character, and "[a-c]" or "[!a-c]" one of a set. A backslash makes
// the next character plain.
bool GlobMatches(const std::string& glob, const std::string& name);

// The parts of a glob between its stars. There is one more part than there are stars.
std::vector<std::string> SplitAtStars(const std::string& glob);

// What each star matched in `name`, which the glob must match. Earlier stars take as little as they
// can.
std::vector<std::string> GlobCaptures(const std::string& glob, const std::string& name);

// Finds the names that a glob matches, without trying them all where the glob allows that.
class NameIndex {
 public:
  // `names` must outlive it.
  explicit NameIndex(const std::vector<std::string>& names);

  // Their places in `names`. A glob that is itself one of the names matches only that name.
  std::vector<size_t> Match(const std::string& glob) const;

 private:
  const std::vector<std::string>& names_;
  std::vector<size_t> by_start_;  // Sorted by name.
  std::vector<size_t> by_end_;    // Sorted by name read backwards.
};

}  // namespace tfmt

#endif  // TFMT_CONVERT_GLOB_H_
