#include "convert/graph_text.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "base/loss.h"
#include "io/archive/internals.h"
#include "tfmt/reorder.h"

namespace tfmt {
namespace {

bool IsGraphWordLetter(char c) {
  return absl::ascii_isalnum(c) || std::string_view("_./+-").find(c) != std::string_view::npos;
}

// A name or a format as the text spells it.
std::string GraphWord(std::string_view text) {
  const bool bare = !text.empty() && std::all_of(text.begin(), text.end(), IsGraphWordLetter);
  return bare ? std::string(text) : JsonString(text);
}

// The length of the word or the JSON string at the start of `text`.
size_t WordLength(std::string_view text) {
  if (!text.starts_with('"'))
    return std::find_if_not(text.begin(), text.end(), IsGraphWordLetter) - text.begin();
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

std::string DeclarationText(const Layout& layout) {
  return Cat(layout.dtype(), layout.shape(), " ", GraphWord(layout.format().name()));
}

class GraphTextEditor {
 public:
  GraphTextEditor(const Archive& input, const std::vector<Decision>& decisions,
                  std::string_view text)
      : input_(input), text_(text) {
    for (const Decision& decision : decisions) {
      decisions_[GraphWord(decision.source)] = &decision;
      decisions_[JsonString(decision.source)] = &decision;
    }
  }

  absl::StatusOr<std::string> Edit(const AllowedLosses& allow) {
    std::string edited;
    for (const std::string_view line : SplitText(text_, '\n')) {
      const Decision* constant = ConstantIn(line);
      if (constant == nullptr) {
        edited += WithNewNames(line);
      } else if (constant->is_left_out()) {
        TFMT_RETURN_IF_ERROR(CheckAllowed(allow, Loss::kUnloadable, "the graph needs its constant ",
                                          Quoted(constant->source), "; keep that, or leave out ",
                                          Quoted(kGraphTextTensor), " too"));
        edited += line;
      } else {
        edited += Declare(*constant, line);
      }
      edited += '\n';
    }
    edited.pop_back();
    return changes_ ? edited : std::string(text_);
  }

 private:
  const Decision* Find(std::string_view word) const {
    const auto found = decisions_.find(word);
    return found == decisions_.end() ? nullptr : found->second;
  }

  // The constant that the line declares, or null.
  const Decision* ConstantIn(std::string_view line) const {
    const size_t sign = line.find('%');
    if (sign == std::string_view::npos || Trim(line.substr(0, sign)) != "constant") return nullptr;
    const std::string_view rest = line.substr(sign + 1);
    return Find(rest.substr(0, WordLength(rest)));
  }

  std::string Declare(const Decision& constant, std::string_view line) {
    const StoredTensor stored = *input_.Describe(constant.source);
    const Layout& old = stored.layout;
    const Layout& now = constant.layout();
    const std::string word = GraphWord(constant.name);
    const bool has_its_form = old.dtype() == now.dtype() && old.format() == now.format();
    changes_ = changes_ || !has_its_form || constant.name != constant.source;
    if (has_its_form) {
      uses_[&constant] = word;
      return WithNewNames(line);
    }
    std::string restored = constant.name + ".restored";
    while (text_.find(restored) != std::string_view::npos) restored += '_';
    uses_[&constant] = GraphWord(restored);
    // Codes stand for f32 values.
    const bool had_codes = old.is_encoded() || stored.quantized;
    const Layout wanted = had_codes ? *Layout::Create(DType::kF32, old.shape()) : old;
    return Cat("constant %", word, ": ", DeclarationText(now), "\n%", GraphWord(restored), ": ",
               DeclarationText(wanted), " = Reorder(%", word, ") {to=\"", wanted.dtype(), "\"}");
  }

  std::string WithNewNames(std::string_view line) const {
    std::string edited;
    while (!line.empty() && line[0] != '#') {
      const bool is_use = line[0] == '%';
      if (is_use || line[0] != '"') {
        edited += line[0];
        line.remove_prefix(1);
        if (!is_use) continue;
      }
      const std::string_view word = line.substr(0, WordLength(line));
      const auto use = is_use ? uses_.find(Find(word)) : uses_.end();
      edited += use == uses_.end() ? word : use->second;
      line.remove_prefix(word.size());
    }
    return Cat(edited, line);
  }

  const Archive& input_;
  std::string_view text_;
  bool changes_ = false;
  std::map<std::string, const Decision*, std::less<>> decisions_;  // By each spelling of a name.
  std::map<const Decision*, std::string> uses_;  // What the nodes call each declared constant.
};

}  // namespace

absl::Status UpdateGraphText(const Archive& input, std::vector<Decision>& decisions,
                             const AllowedLosses& allow) {
  const auto graph = std::find_if(decisions.begin(), decisions.end(), [](const Decision& each) {
    return each.source == kGraphTextTensor && each.name == each.source && !each.is_left_out();
  });
  if (graph == decisions.end() || graph->layout().dtype() != DType::kU8) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(Tensor bytes, ArchiveInternals::Peek(input, kGraphTextTensor));
  TFMT_ASSIGN_OR_RETURN(bytes, To(bytes, Format()));
  const std::string_view text(static_cast<const char*>(bytes.data()),
                              bytes.layout().element_count());
  if (text.empty()) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(std::string edited, GraphTextEditor(input, decisions, text).Edit(allow));
  if (edited == text) return absl::OkStatus();
  TFMT_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(DType::kU8, {std::ssize(edited)}));
  graph->SetLayout(layout);
  graph->rule = "it declares constants that change";
  graph->load = [layout, edited = std::move(edited)]() -> absl::StatusOr<Tensor> {
    return Copy(*Tensor::Wrap(layout, Storage::BorrowReadOnly(edited.data(), std::ssize(edited))));
  };
  return absl::OkStatus();
}

}  // namespace tfmt
