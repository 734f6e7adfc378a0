#include "quantize/formula_routine.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace tfmt {
namespace {

Cells LookUpCells(const Encoding::Table& table, const Cells& indices, Arena& arena) {
  const Cells values = arena.New({indices.count.rows, indices.count.columns * table.width});
  CurrentGroupKernels().look_up(indices.data, indices.bytes, table.values.data(), table.width,
                                values.floats(), indices.size());
  return values;
}

}  // namespace

TermRoutine::TermRoutine(const Encoding& encoding, Nodes nodes, float absent)
    : encoding_(&encoding),
      term_(CompileTerm(encoding, nodes.empty() ? Nodes{{.number = absent}} : nodes)),
      routine_(term_.program),
      bound_(routine_, {}, 0, 0) {
  Arena arena;
  if (term_.inputs.empty()) constant_ = *Run({}, arena).floats();
}

Cells TermRoutine::Run(const FieldCells& fields, Arena& arena) const {
  if (constant_) return arena.Constant(*constant_);
  absl::InlinedVector<Cells, 4> inputs;
  Extents count;
  for (const Encoding::Node& node : term_.inputs) {
    const bool looks_up = node.op == Encoding::Instruction::kLookUp;
    inputs.push_back(looks_up
                         ? LookUpCells(encoding_->tables[node.table], fields[node.field], arena)
                         : fields[node.field]);
    count = Finest(count, inputs.back().count);
  }
  if (routine_.empty()) return inputs[0];
  const Cells result = arena.New(count);
  absl::InlinedVector<uint8_t*, 8> slots = {result.data};
  for (const Cells& input : inputs) slots.push_back(Spread(input, count, arena).data);
  const int64_t elements = RoundUp(result.size(), kLongestStrip);
  if (const int64_t scratch = routine_.scratch_slots(); scratch > 0) {
    slots.resize(slots.size() + scratch);
    routine_.PlaceScratchSlots(
        slots.data(), arena.Allocate(scratch * elements * routine_.scratch_width), elements);
  }
  bound_.RunDense(slots.data(), result.size());
  return result;
}

Cells TermRoutine::RunOnAll(int field, Arena& arena) const {
  const Encoding::Field& own = encoding_->fields[field];
  FieldCells fields(encoding_->fields.size());
  const Cells all = fields[field] = arena.New({1, int64_t{1} << own.bits}, NumberBytes(own));
  for (uint32_t number = 0; number < all.size(); ++number) SetNumber(all, number, number);
  return Run(fields, arena);
}

// Adding an offset of 0 would turn a value of -0 into 0.
FormulaRoutine::FormulaRoutine(const Encoding& encoding)
    : encoding_(encoding),
      terms_{{{encoding, encoding.terms[kCode]},
              {encoding, encoding.terms[kZero], 0},
              {encoding, encoding.terms[kScale], 1},
              {encoding, encoding.terms[kOffset], -0.F}}} {}

AffineTerms FormulaRoutine::Terms(const FieldCells& fields, Arena& arena) const {
  return {terms_[kZero].Run(fields, arena), terms_[kScale].Run(fields, arena),
          terms_[kOffset].Run(fields, arena)};
}

AffineTerms FormulaRoutine::Gather(AffineTerms terms, const Cells& groups, int64_t columns,
                                   Arena& arena) const {
  const int64_t count = columns / GroupSize(encoding_);
  const uint32_t bias = BiasOf(encoding_.fields[encoding_.groups]);
  const Cells indices = arena.New(groups.count, sizeof(uint32_t));
  // A group that does not exist is refused before a pass starts. None is trusted here even so.
  for (int64_t i = 0; i < indices.size(); ++i)
    SetNumber(indices, i, std::min<int64_t>(NumberAt(groups, i) - bias, count - 1));
  for (Cells* term : {&terms.zero, &terms.scale, &terms.offset}) {
    if (term->count.columns == 1) continue;
    const Cells own = Spread(*term, {term->count.rows, count}, arena);
    *term = arena.New({own.count.rows, indices.size()});
    for (int64_t row = 0; row < own.count.rows; ++row) {
      CurrentGroupKernels().look_up(indices.data, indices.bytes, own.floats() + row * count, 1,
                                    term->floats() + row * indices.size(), indices.size());
    }
  }
  return terms;
}

AffineTerms FormulaRoutine::TermsOfValues(const FieldCells& fields, Arena& arena) const {
  if (encoding_.groups < 0) return Terms(fields, arena);
  const Cells& groups = fields[encoding_.groups];
  return Gather(Terms(fields, arena), groups, groups.size(), arena);
}

Cells FormulaRoutine::Values(const FieldCells& fields, Extents size, Arena& arena) const {
  const Cells codes = Spread(terms_[kCode].Run(fields, arena), size, arena);
  return Affine(codes, TermsOfValues(fields, arena), arena);
}

Cells GroupsInOrder(const Encoding& encoding, int64_t first, int64_t count, Arena& arena) {
  const Encoding::Field& field = encoding.fields[encoding.groups];
  const Cells groups = arena.New({1, count}, NumberBytes(field));
  const int64_t size = GroupSize(encoding);
  for (int64_t i = 0; i < count; ++i)
    SetNumber(groups, i, static_cast<uint32_t>((first + i) / size) + BiasOf(field));
  return groups;
}

int64_t KernelGroupSize(const AffineTerms& terms, Extents size) {
  const Extents finest = Finest(Finest(terms.zero.count, terms.scale.count), terms.offset.count);
  const int64_t group = size.columns / finest.columns;
  if (group % kCodeStep == 0) return group;
  return group % kWindowCodes == 0 ? kWindowCodes : 1;
}

GroupTerms LineUp(const AffineTerms& terms, Extents size, Arena& arena, bool only_scales) {
  const int64_t group = KernelGroupSize(terms, size);
  const Extents count = {size.rows, size.columns / group};
  const auto lined_up = [&](const Cells& term, bool unread) {
    return (unread ? term : Spread(term, count, arena)).floats();
  };
  return {group, lined_up(terms.zero, only_scales), lined_up(terms.scale, false),
          lined_up(terms.offset, only_scales)};
}

Cells Affine(const Cells& x, const AffineTerms& terms, Arena& arena) {
  const GroupTerms groups = LineUp(terms, x.count, arena);
  const Cells result = arena.New(x.count);
  Prefetcher idle;
  DecodeKernelOf({CodeShape::kFloats, DType::kF32, groups.size})(
      DenseRow(x.data, sizeof(float)), groups, result.data, RoundUp(x.size(), kCodeStep), false,
      idle);
  return result;
}

}  // namespace tfmt
