// Removing a save's temporary files when Ctrl-C, SIGTERM or SIGHUP ends the program.
//
// While a TemporaryName or an Uninterrupted lives, tfmt handles those of the three signals for
// which the program has left the default. The handler removes every temporary name, and then lets
// the signal end the program as it would have.

#ifndef TFMT_IO_SYSTEM_TEMPORARY_NAME_H_
#define TFMT_IO_SYSTEM_TEMPORARY_NAME_H_

#include <string>

namespace tfmt {

// While one lives on any thread, those signals wait. It is for short steps that must not be cut in
// two, such as a commit. Every step that creates or renames a temporary name needs one.
class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted();
};

// Owns a file or a folder, which is removed when this object dies or a signal ends the program.
class TemporaryName {
 public:
  TemporaryName() = default;
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName() { Remove(); }

  const std::string& path() const { return path_; }
  bool empty() const { return path_.empty(); }

  void Own(std::string path);
  // From now on a signal leaves it in place, and prints `line` to standard error.
  void KeepOnSignal(std::string line);
  const std::string& line_if_kept() const { return line_if_kept_; }
  // Gives it up without removing it.
  void Release();
  void Remove();

 private:
  std::string path_;
  std::string line_if_kept_;
};

// Removes a file, or a folder with all that it holds. It follows no link.
void RemoveTree(const std::string& path);

}  // namespace tfmt

#endif  // TFMT_IO_SYSTEM_TEMPORARY_NAME_H_
