#include "convert/notes.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "io/archive/internals.h"

namespace tfmt {
namespace {

// "q4_0" or "bf16".
std::string FormText(const Layout& layout) {
  return layout.is_encoded() ? layout.format().name() : Cat(layout.dtype());
}

// Tensors with the same exception and the same outcome.
struct ExceptionGroup {
  std::string Text() const {
    const bool one = count == 1;
    const std::string verb = form.empty() ? Cat(one ? "is" : "are", " left out")
                                          : Cat(stays ? "stay" : "get", one ? "s " : " ", form);
    return Cat(one ? Quoted(first) : Cat(count, " tensors such as ", Quoted(first)), " ", verb,
               ", because ", why);
  }

  std::string_view why;
  std::string form;  // Empty if they are left out.
  bool stays;
  std::string_view first;
  int64_t count = 0;
};

}  // namespace

void NoteExceptions(const Archive& input, const std::vector<Decision>& decisions, bool writes,
                    Warnings& notes) {
  std::vector<ExceptionGroup> groups;
  for (const Decision& decision : decisions) {
    const Exception& exception = decision.exception;
    if (writes ? !exception : exception.cause != Exception::Cause::kDefault) continue;
    const Layout& old = *ArchiveInternals::EntryOf(input, decision.source).variants[0].layout;
    const std::string form = decision.is_left_out() ? ""
                             : exception.cause == Exception::Cause::kBytes
                                 ? "unchanged"
                                 : FormText(decision.layout());
    const bool stays = form == FormText(old) || exception.cause == Exception::Cause::kBytes;
    auto group = std::find_if(groups.begin(), groups.end(), [&](const ExceptionGroup& each) {
      return each.why == exception.why && each.form == form && each.stays == stays;
    });
    if (group == groups.end())
      group = groups.insert(group, {exception.why, form, stays, decision.source});
    ++group->count;
  }
  if (groups.empty()) return;
  notes.push_back(absl::StrJoin(
      groups, "; ", [](std::string* out, const ExceptionGroup& group) { *out += group.Text(); }));
}

void NotePadding(const Archive& input, const std::vector<Decision>& decisions, Warnings& notes) {
  int64_t tensors = 0;
  int64_t added = 0;
  for (const Decision& decision : decisions) {
    const auto& old = ArchiveInternals::EntryOf(input, decision.source).variants;
    const int64_t before = added;
    for (const auto& layout : decision.layouts) {
      const bool is_new = std::none_of(old.begin(), old.end(), [&](const Catalog::Array& variant) {
        return variant.layout->format() == layout->format();
      });
      const int64_t plain = layout->element_count() * BitWidth(layout->dtype()) / 8;
      const int64_t padding = layout->size_bytes() - plain;
      if (is_new && padding > std::max<int64_t>(plain, 1 << 16)) added += padding;
    }
    tensors += added > before ? 1 : 0;
  }
  if (tensors == 0) return;
  notes.push_back(Cat("padding more than doubles ", CountText(tensors, "tensor"), ", adding ",
                      SizeText(added), "; a glob limits a format rule, as in '*.weight=F'"));
}

std::string ReasonFor(const Decision& decision) {
  if (decision.exception) return decision.exception.why;
  return decision.rule.empty() ? "no rule applies" : decision.rule;
}

}  // namespace tfmt
