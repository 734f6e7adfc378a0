// Reading and editing a model's config.json.

#ifndef TFMT_IO_FOREIGN_FOLDER_CONFIG_H_
#define TFMT_IO_FOREIGN_FOLDER_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tfmt {

// A JSON object whose values stay the text that they were. So an edit changes nothing else, and
// the Infinity that Python writes into some configs, which is not JSON, survives.
class Config {
 public:
  using Members = std::vector<std::pair<std::string, std::string>>;

  Config() = default;
  // The values are JSON.
  explicit Config(const Members& members);
  static absl::StatusOr<Config> Parse(std::string_view json);
  // An empty one if there is no such file.
  static absl::StatusOr<Config> Read(const std::string& path);

  const Members& members() const { return members_; }
  bool empty() const { return members_.empty(); }

  // Each gives nothing, or an empty result, if the key is absent or has another type.
  std::string_view Json(const std::string& key) const;
  std::string Text(const std::string& key) const;  // In lower case.
  std::optional<int64_t> Integer(const std::string& key) const;
  std::optional<bool> Flag(const std::string& key) const;
  Config Object(const std::string& key) const;

  // Replaces a value, or adds the member at the end.
  void Set(const std::string& key, std::string json);
  void Erase(const std::string& key);

  // Each member starts a line. `depth` counts the objects around this one.
  std::string ToString(int depth = 0) const;

 private:
  Members members_;  // Each key is as it stands between its quotes.
  std::map<std::string, size_t> places_;
};

// Whether a JSON value is absent, null, false, or an empty string, list or object.
bool SaysNothing(std::string_view json);

// The items of a JSON list, as JSON. Any other value has none.
std::vector<std::string_view> JsonItems(std::string_view json);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_CONFIG_H_
