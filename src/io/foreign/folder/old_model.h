// What a save does with the files that its output folder already has.
//
// The folder may hold an earlier save of the same model, or only an unquantized model's config and
// tokenizer, beside files that are no model's. Anything else is refused unless overwriting is
// allowed. Then all of the old model goes, and the other files still stay.

#ifndef TFMT_IO_FOREIGN_FOLDER_OLD_MODEL_H_
#define TFMT_IO_FOREIGN_FOLDER_OLD_MODEL_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "io/foreign/folder/folder.h"
#include "io/foreign/folder/side_files.h"

namespace tfmt {

// The model that is being saved. It refers to no tensor, so it can be kept until the commit.
struct NewModel {
  using Shapes = std::map<std::string, Dims>;

  // Whether the model at `path` has the names and the shapes of one of the `forms`.
  bool IsAt(const std::string& path) const;

  std::string label;   // The output folder, as the user named it.
  std::string folder;  // Its absolute path.
  AllowedLosses allow;
  std::shared_ptr<const ModelFolder> source;
  std::vector<FileId> input_files;
  std::optional<WeightsName> source_name = {};
  // Its tensors, the same under the input's names, and the arrays that the files will have.
  std::vector<Shapes> forms = {};
  bool has_raw_arrays = false;  // Whether some arrays are codes that only a config can explain.
  bool copies_codes = false;    // Whether its encoded tensors are all as the input has them.
  SideFiles side_files = {};
  std::set<std::string> own_files = {};  // Files that it writes from text, such as a template.
};

struct Replacement {
  WeightsName name;  // For the new weights.
  bool has_config =
      false;      // Whether the folder keeps a config of its own, which serves the new model.
  Config config;  // That config.json, if it has one.
  unsigned mode = 0777;  // What the old weights permitted.
  std::set<std::string> obsolete;
  std::vector<SideFile> copies;
  std::vector<std::string> kept;  // Side files that are not copied, since the user has such a file.
  std::vector<std::string> notes;
};

// Looks at the folder, and writes nothing.
absl::StatusOr<Replacement> PlanReplacement(const NewModel& model);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_FOLDER_OLD_MODEL_H_
