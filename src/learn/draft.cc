// The formula is the source's, with each of its fields replaced by one that the packer stores. If
// the packer keeps only something that is made of a field, such as `q - 8` or `d * s`, that takes
// the place of the whole expression. All else that it stores is derived.

#include "learn/draft.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace tfmt::learning {
namespace {

// While it is rewritten, an expression reads the source's fields, and after them the stored ones.
class Rewriter {
 public:
  Rewriter(Source& source, const std::vector<Stored>& stored, const Packed& packed)
      : source_(source),
        from_(source.encoding),
        stored_(stored),
        packed_(packed),
        first_stored_(static_cast<int>(from_.fields.size())),
        homes_(from_.fields.size(), -1),
        names_(stored.size()),
        terms_(from_.terms) {
    for (const Stored& each : stored) derivations_.push_back(each.quantity.Expression());
  }

  absl::StatusOr<Encoding> Run() {
    for (int field = 0; field < first_stored_; ++field) {
      TFMT_RETURN_IF_ERROR(FindHome(field));
      TFMT_RETURN_IF_ERROR(JoinSlices(field));
    }
    for (int i = 0; i < std::ssize(stored_); ++i) StandIn(i);
    FixSymmetricZero();
    for (int field = 0; field < first_stored_; ++field) {
      if (homes_[field] < 0 && IsNeeded(field)) return Dropped(field);
    }
    return Finish();
  }

 private:
  // Finds the stored number that is the field itself, in the narrowest type that holds it.
  absl::Status FindHome(int number) {
    const Field& field = from_.fields[number];
    int narrowed = -1;
    int& home = homes_[number];
    for (int i = 0; i < std::ssize(stored_); ++i) {
      const Stored& stored = stored_[i];
      if (stored.lowest_bit >= 0 || !SameTerm(derivations_[i], FieldTerm(number))) continue;
      if (IsFloat(field.dtype) && stored.dtype != field.dtype && stored.bits() <= field.bits) {
        narrowed = i;
      } else if (home < 0 || stored.bits() < stored_[home].bits()) {
        home = i;
      }
    }
    if (home >= 0) Name(home, field.name);
    if (home >= 0 || narrowed < 0) return absl::OkStatus();
    const Stored& stored = stored_[narrowed];
    return Invalid("the packer drops bits: it rounds field ", field.name, " from ", field.dtype,
                   " to ", stored.dtype, ", in ", BytesOf(stored, packed_),
                   ". Give a like that has ", stored.dtype, " there");
  }

  // Lets the sum of a field's slices stand for it, as in `low + 16 * high`.
  absl::Status JoinSlices(int number) {
    const Field& field = from_.fields[number];
    Term joined;
    for (int i = 0; i < std::ssize(stored_); ++i) {
      const int bit = stored_[i].lowest_bit;
      if (bit < 0 || !Reads(stored_[i].quantity.base, number)) continue;
      const Term slice = Scaled(1 << bit, FieldTerm(first_stored_ + i));
      joined = bit == 0 ? slice : Applied(kAdd, joined, slice);
      Name(i, Cat(field.name.substr(0, 32), "_", bit));
    }
    if (joined.empty()) return absl::OkStatus();
    Replace(FieldTerm(number), joined);
    if (!IsNeeded(number)) return absl::OkStatus();
    return Invalid("the bits of field ", field.name,
                   " lie in several arrays or kinds of tile, which ",
                   "a description cannot say of a field that indexes a table or is only carried");
  }

  void Name(int stored, const std::string& name) {
    names_[stored] = name;
    derivations_[stored].clear();
  }

  bool IsLost(const Term& term) const {
    return std::ranges::any_of(term, [&](const Encoding::Node& node) {
      return node.reads_field() && node.field < first_stored_ && homes_[node.field] < 0;
    });
  }

  void Replace(const Term& from, const Term& to) {
    for (Term& term : terms_) Substitute(term, from, to);
    for (Term& term : derivations_) Substitute(term, from, to);
  }

  // Lets a stored number stand for its base in the formula, if that reads a field that is lost.
  void StandIn(int number) {
    const Quantity& quantity = stored_[number].quantity;
    if (derivations_[number].empty() || quantity.sums || !IsLost(quantity.base) ||
        !IsPowerOfTwo(quantity.factor)) {
      return;
    }
    const Term own = Plus(FieldTerm(first_stored_ + number), -quantity.addend.value_or(0));
    const Term base = Scaled(1 / quantity.factor, own);
    if (StandInForCentredCode(quantity, own)) return Name(number, "q");
    if (StandInForZero(quantity, own)) return Name(number, "o");
    constexpr const char* kNames[] = {"q", "z", "s", "o"};
    for (int term = 0; term < kTermCount; ++term) {
      Term unchanged = terms_[term];
      if (!Substitute(unchanged, quantity.base, base)) continue;
      Replace(quantity.base, base);
      const bool is_field = quantity.base.size() == 1 && quantity.base[0].op == kField;
      return Name(number, is_field ? from_.fields[quantity.base[0].field].name : kNames[term]);
    }
  }

  // Codes from which the packer has taken the zero need no zero.
  bool StandInForCentredCode(const Quantity& quantity, const Term& own) {
    const Term code = terms_[kCode];
    const Term zero = terms_[kZero];
    if (zero.empty()) return false;
    Term centred = Scaled(1 / quantity.factor, own);
    const bool has_number = zero.size() == 1 && zero[0].op == kNumber;
    if (has_number && SameTerm(quantity.base, code) && quantity.factor == 1 &&
        quantity.addend == -zero[0].number) {
      centred = {own[0]};
    } else if (!SameTerm(quantity.base, Minus(code, zero))) {
      return false;
    }
    for (Term& term : derivations_) {
      Substitute(term, Minus(code, zero), centred);
      Substitute(term, code, Applied(kAdd, centred, zero));
    }
    terms_[kCode] = centred;
    terms_[kZero].clear();
    return true;
  }

  // A zero that the packer has multiplied by the scale becomes an offset.
  bool StandInForZero(const Quantity& quantity, const Term& own) {
    const Term& zero = terms_[kZero];
    const Term& scale = from_.terms[kScale];
    if (!IsLost(zero) || !terms_[kOffset].empty()) return false;
    for (const double rest : {MiddleCode(from_), 0.0}) {
      if (!SameTerm(quantity.base, Product(Minus(NumberTerm(rest), zero), scale))) continue;
      terms_[kOffset] = Scaled(1 / quantity.factor, own);
      terms_[kZero] = rest == 0 ? Term() : NumberTerm(rest);
      return true;
    }
    return false;
  }

  // A symmetric source has all of its zero points in the middle, so a packer need not keep them.
  void FixSymmetricZero() {
    const Term zero = terms_[kZero];
    if (from_.fit.rule != Encoding::Rule::kSymmetricRange || !IsLost(zero) || zero[0].op != kField)
      return;
    const Field& field = from_.fields[zero[0].field];
    const Sample zeros(from_.fields.size(), {0});
    const double bias = Evaluate(from_, zero, zeros, {}, {})[0];
    source_.fixed = {zero[0].field, NumbersOf({MiddleCode(from_) - bias}, field.dtype)[0]};
    Replace(zero, NumberTerm(MiddleCode(from_)));
  }

  bool IsNeeded(int field) const {
    const auto reads = [&](const Term& term) { return Reads(term, field); };
    return from_.fields[field].carried || field == from_.groups ||
           std::ranges::any_of(terms_, reads) || std::ranges::any_of(derivations_, reads);
  }

  absl::Status Dropped(int field) const {
    const std::string& name = from_.fields[field].name;
    for (const Stored& stored : stored_) {
      if (!Reads(stored.quantity.Expression(), field)) continue;
      return Invalid("the packer drops bits: field ", name, " cannot be had back from ",
                     BytesOf(stored, packed_), ", which are all that it keeps of it");
    }
    return Invalid("the packer drops bits: no byte of its output has field ", name,
                   ". Let it return that too, or give a like without it");
  }

  // Makes `term` read the fields of `encoding`, and gives that the tables that the term needs.
  void Renumber(Term& term, Encoding& encoding) const {
    for (Encoding::Node& node : term) {
      if (node.reads_field())
        node.field = node.field < first_stored_ ? homes_[node.field] : node.field - first_stored_;
      if (node.op != kLookUp) continue;
      const Encoding::Table& table = from_.tables[node.table];
      std::vector<Encoding::Table>& tables = encoding.tables;
      node.table = std::ranges::find(tables, table.name, &Encoding::Table::name) - tables.begin();
      if (node.table == std::ssize(tables)) tables.push_back(table);
    }
  }

  std::string NameOfDerived(const Quantity& quantity) const {
    if (quantity.sums) return "sums";
    if (!SameTerm(quantity.Expression(), FieldTerm(quantity.base[0].field))) return "derived";
    return from_.fields[quantity.base[0].field].name.substr(0, 32) + "_again";
  }

  Encoding Finish() const {
    Encoding encoding;
    encoding.terms = terms_;
    for (Term& term : encoding.terms) Renumber(term, encoding);
    encoding.fields.resize(stored_.size());
    // The source's names come first, since a conversion finds carried fields by their names.
    for (int field = 0; field < first_stored_; ++field) {
      if (homes_[field] >= 0) encoding.fields[homes_[field]].name = names_[homes_[field]];
    }
    for (size_t i = 0; i < stored_.size(); ++i) {
      Field& field = encoding.fields[i];
      const std::string name = names_[i].empty() ? NameOfDerived(stored_[i].quantity) : names_[i];
      if (field.name.empty()) field.name = UnusedName(encoding.fields, name);
      field.dtype = stored_[i].dtype;
      field.inverted = stored_[i].inverted;
      field.derivation = derivations_[i];
      Renumber(field.derivation, encoding);
    }
    if (from_.groups >= 0) encoding.groups = homes_[from_.groups];
    encoding.fit = from_.fit;
    if (from_.terms[kOffset].empty() && !terms_[kOffset].empty())
      encoding.fit.rule = Encoding::Rule::kRange;
    return encoding;
  }

  Source& source_;
  const Encoding& from_;
  const std::vector<Stored>& stored_;
  const Packed& packed_;
  int first_stored_;
  std::vector<int> homes_;  // For each field of the source, the stored one that it is, or -1.
  std::vector<std::string> names_;  // For each stored field that is not derived.
  std::vector<Term> derivations_;   // For each stored field that is.
  std::array<Term, kTermCount> terms_;
};

}  // namespace

absl::StatusOr<Draft> Draft::Of(Source& source, const Trace& trace, std::vector<Stored> all) {
  Draft draft;
  draft.stored = std::move(all);
  TFMT_ASSIGN_OR_RETURN(draft.encoding, Rewriter(source, draft.stored, trace.packed).Run());
  draft.shape = trace.shape;
  draft.constants = trace.packed;
  draft.held.resize(trace.origins.size());
  for (const Stored& stored : draft.stored) {
    for (const Stored::Run& run : stored.runs) {
      for (const int32_t first : run.places) {
        for (int32_t place = first; place < first + run.bits; ++place) {
          draft.held[place] = true;
          draft.constants.bytes[place / 8] &= ~(1 << place % 8);
        }
      }
    }
  }
  return draft;
}

}  // namespace tfmt::learning
