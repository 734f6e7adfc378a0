#include "compute/ops/encoded/formula.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "compute/kernels/one_element.h"
#include "core/arithmetic.h"
#include "core/status.h"

namespace tfmt {
namespace {

Cells ValuesOfField(const Encoding::Field& field, const Cells& numbers, Arena& arena) {
  if (field.dtype == DType::kF32) return numbers;
  const Cells values = arena.New(numbers.count);
  if (IsFloat(field.dtype)) {
    // Whole strips are quicker, and the slack has room for them.
    CastLanes(numbers.data, field.dtype, values.data, DType::kF32,
              RoundUp(numbers.size(), kArraySlack / sizeof(float)));
  } else {
    CurrentArrayKernels().widen(numbers.data, numbers.bytes, static_cast<float>(BiasOf(field)),
                                values.floats(), numbers.size());
  }
  return values;
}

Cells LookUpCells(const Encoding::Table& table, const Cells& indices, Arena& arena) {
  const Cells values = arena.New({indices.count.rows, indices.count.columns * table.width});
  CurrentArrayKernels().look_up(indices.data, indices.bytes, table.values.data(), table.width,
                                values.floats(), indices.size());
  return values;
}

// The codes as bytes and what those have added, if they are small whole numbers.
std::optional<std::pair<Cells, float>> CodesAsBytes(const Encoding& encoding,
                                                    const FieldCells& fields, Arena& arena) {
  const Encoding::Term& code = encoding.terms[kCode];
  if (code.size() != 1 || !code[0].reads_field() || !IsWholeTerm(encoding, kZero))
    return std::nullopt;
  const Cells& numbers = fields[code[0].field];
  if (const Encoding::Field* field = ByteCodeField(encoding)) return {{numbers, BiasOf(*field)}};
  if (code[0].op != Encoding::Instruction::kLookUp) return std::nullopt;
  constexpr float kBias = 128;
  const Encoding::Table& table = encoding.tables[code[0].table];
  std::array<uint8_t, 16> entries = {};
  if (table.width != 1 || table.values.size() > entries.size()) return std::nullopt;
  for (size_t i = 0; i < table.values.size(); ++i) {
    entries[i] = static_cast<uint8_t>(std::clamp(table.values[i] + kBias, 0.F, 255.F));
    const float back = static_cast<float>(entries[i]) - kBias;
    if (std::bit_cast<uint32_t>(back) != std::bit_cast<uint32_t>(table.values[i]))
      return std::nullopt;
  }
  const Cells codes = arena.New(numbers.count, 1);
  CurrentArrayKernels().look_up_bytes(numbers.data, entries.data(), codes.data, codes.size());
  return {{codes, kBias}};
}

// The groups from value `first` on, which is the first of a group.
AffineGroups GroupsFrom(AffineGroups groups, int64_t first) {
  for (PerGroup* term : {&groups.scale, &groups.zero, &groups.offset}) {
    term->values += first / groups.size * term->step;
  }
  return groups;
}

bool HasNan(const Cells& cells) {
  float ends[2];
  return !CurrentArrayKernels().extremes(cells.floats(), cells.size(), &ends[0], &ends[1], 1);
}

// What each number of the code's field stands for, if there are at most 16. Otherwise null.
const float* FewLevels(const Encoding& encoding, Arena& arena) {
  const Encoding::Term& code = encoding.terms[kCode];
  if (code.size() != 1 || !code[0].reads_field()) return nullptr;
  const Encoding::Field& field = encoding.fields[code[0].field];
  if (field.bits > 4 || field.cell != Extents{}) return nullptr;
  FieldCells fields(encoding.fields.size());
  const Cells all = fields[code[0].field] = arena.New({1, 16}, 1);
  for (int i = 0; i < all.size(); ++i) all.data[i] = i % (1 << field.bits);
  return EvaluateNodes(encoding, code, fields, arena).floats();
}

struct Decoding {
  DecodeKernel kernel;
  Cells codes;
  AffineGroups groups;
};

// Chooses the quickest kernel that the formula allows.
absl::StatusOr<Decoding> PrepareDecoding(const Encoding& encoding, const FieldCells& fields,
                                         Extents size, DType out, Arena& arena) {
  AffineTerms terms = EvaluateTerms(encoding, fields, arena);
  const bool has_nan =
      out == DType::kBF16 && (HasNan(terms.zero) || HasNan(terms.scale) || HasNan(terms.offset));
  const int64_t group =
      size.columns /
      Finest(Finest(terms.zero.count, terms.scale.count), terms.offset.count).columns;
  if (const DecodeKernel kernel = TableDecodeKernel(out);
      kernel != nullptr && !has_nan && encoding.groups < 0 && group % kAffineStep == 0) {
    if (const float* levels = FewLevels(encoding, arena)) {
      AffineGroups groups = LineUp(terms, size, arena);
      groups.levels = levels;
      return Decoding{kernel, fields[encoding.terms[kCode][0].field], groups};
    }
  }
  const auto bytes = has_nan ? std::nullopt : CodesAsBytes(encoding, fields, arena);
  if (bytes && bytes->second != 0)
    terms.zero =
        Combine(Encoding::Instruction::kAdd, terms.zero, arena.Constant(bytes->second), arena);
  const Cells codes =
      Spread(bytes ? bytes->first : EvaluateTerm(encoding, kCode, fields, arena), size, arena);
  TFMT_ASSIGN_OR_RETURN(terms, GatherGroups(encoding, fields, terms, arena));
  const AffineGroups groups = LineUp(terms, size, arena);
  return Decoding{AffineDecodeKernel(bytes ? DType::kU8 : DType::kF32, out, groups.size,
                                     !encoding.terms[kOffset].empty()),
                  codes, groups};
}

}  // namespace

Cells EvaluateNodes(const Encoding& encoding, Nodes nodes, const FieldCells& fields, Arena& arena) {
  absl::InlinedVector<Cells, 8> stack;
  for (const Encoding::Node& node : nodes) {
    if (node.op == Encoding::Instruction::kNumber) {
      stack.push_back(arena.Constant(node.number));
    } else if (node.op == Encoding::Instruction::kField) {
      stack.push_back(ValuesOfField(encoding.fields[node.field], fields[node.field], arena));
    } else if (node.op == Encoding::Instruction::kLookUp) {
      stack.push_back(LookUpCells(encoding.tables[node.table], fields[node.field], arena));
    } else if (node.op == Encoding::Instruction::kNegate) {
      stack.back() =
          Combine(Encoding::Instruction::kMultiply, stack.back(), arena.Constant(-1), arena);
    } else {
      stack.end()[-2] = Combine(node.op, stack.end()[-2], stack.back(), arena);
      stack.pop_back();
    }
  }
  return stack.back();
}

Cells EvaluateTerm(const Encoding& encoding, int term, const FieldCells& fields, Arena& arena) {
  if (!encoding.terms[term].empty())
    return EvaluateNodes(encoding, encoding.terms[term], fields, arena);
  // Adding 0 would turn a value of -0 into 0.
  return arena.Constant(term == kScale ? 1 : term == kOffset ? -0.F : 0);
}

AffineTerms EvaluateTerms(const Encoding& encoding, const FieldCells& fields, Arena& arena) {
  return {EvaluateTerm(encoding, kZero, fields, arena),
          EvaluateTerm(encoding, kScale, fields, arena),
          EvaluateTerm(encoding, kOffset, fields, arena)};
}

Cells GroupsInOrder(const Encoding& encoding, int64_t columns, Arena& arena) {
  const Encoding::Field& field = encoding.fields[encoding.groups];
  const Cells groups = arena.New({1, columns}, NumberBytes(field));
  const int64_t size = GroupSize(encoding);
  for (int64_t i = 0; i < columns; ++i)
    SetNumber(groups, i, static_cast<uint32_t>(i / size) + BiasOf(field));
  return groups;
}

absl::StatusOr<AffineTerms> GatherGroups(const Encoding& encoding, const FieldCells& fields,
                                         AffineTerms terms, Arena& arena) {
  if (encoding.groups < 0) return terms;
  const Encoding::Field& field = encoding.fields[encoding.groups];
  const Cells& numbers = fields[encoding.groups];
  const int64_t columns = numbers.count.columns;
  const int64_t count = columns / GroupSize(encoding);
  const int64_t bias = BiasOf(field);
  const Cells indices = arena.New({1, columns}, count <= 1 << 16 ? 2 : 4);
  for (int64_t i = 0; i < columns; ++i) {
    const int64_t group = NumberAt(numbers, i) - bias;
    if (group < 0 || group >= count) {
      return absl::DataLossError(Cat("field ", field.name, " puts column ", i, " in group ", group,
                                     ", but there are ", count, " groups"));
    }
    SetNumber(indices, i, static_cast<uint32_t>(group));
  }
  for (Cells* term : {&terms.zero, &terms.scale, &terms.offset}) {
    if (term->count.columns == 1) continue;
    const Cells groups =
        Spread(*term, {term->count.rows, std::lcm(count, term->count.columns)}, arena);
    *term = arena.New({groups.count.rows, columns});
    for (int64_t row = 0; row < groups.count.rows; ++row) {
      CurrentArrayKernels().look_up(indices.data, indices.bytes,
                                    groups.floats() + row * groups.count.columns, 1,
                                    term->floats() + row * columns, columns);
    }
  }
  return terms;
}

AffineGroups LineUp(const AffineTerms& terms, Extents size, Arena& arena) {
  int64_t group = size.columns /
                  Finest(Finest(terms.zero.count, terms.scale.count), terms.offset.count).columns;
  if (!IsAffineGroup(group)) group = group % 16 == 0 ? 16 : 1;
  const auto lined_up = [&](const Cells& term) -> PerGroup {
    if (term.size() == 1 && group > 1) return {term.floats(), 0};
    return {Spread(term, {size.rows, size.columns / group}, arena).floats(), 1};
  };
  return {group, lined_up(terms.scale), lined_up(terms.zero), lined_up(terms.offset)};
}

absl::Status DecodeCells(const Encoding& encoding, const FieldCells& fields, const Rect& region,
                         const Rect& part, const ValueArray& out, Prefetcher prefetcher,
                         Arena& arena) {
  TFMT_ASSIGN_OR_RETURN(const Decoding decoding,
                        PrepareDecoding(encoding, fields, region.size, out.dtype, arena));
  const int64_t value_bytes = BitWidth(out.dtype) / 8;
  const int64_t columns = region.size.columns;
  const int64_t start = (part.first.rows - region.first.rows) * columns;
  const auto run = [&](int64_t first, int64_t count, uint8_t* to, bool stream) {
    decoding.kernel(decoding.codes.data + first * decoding.codes.bytes,
                    GroupsFrom(decoding.groups, first), to, count,
                    stream && reinterpret_cast<uintptr_t>(to) % kStreamAlignment == 0, prefetcher);
  };
  // Rows that follow each other are one run.
  const Extents runs =
      out.pitch == columns * value_bytes ? Extents{1, part.size.rows * columns} : part.size;
  if (part.size.columns == columns && runs.columns % kAffineStep == 0) {
    for (int64_t row = 0; row < runs.rows; ++row) {
      run(start + row * columns, runs.columns, out.first + row * out.pitch, out.stream);
    }
    return absl::OkStatus();
  }
  const int64_t count = RoundUp(part.size.rows * columns, kAffineStep);
  uint8_t* all = arena.Allocate(count * value_bytes);
  run(start, count, all, false);
  all += (part.first.columns - region.first.columns) * value_bytes;
  for (int64_t row = 0; row < part.size.rows; ++row) {
    std::memcpy(out.first + row * out.pitch, all + row * columns * value_bytes,
                part.size.columns * value_bytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<Cells> DecodeCells(const Encoding& encoding, const FieldCells& fields, Extents size,
                                  Arena& arena) {
  const Cells values = arena.New(size);
  const Rect all = {.size = size};
  TFMT_RETURN_IF_ERROR(DecodeCells(encoding, fields, all, all,
                                   {values.data, values.row_bytes(), DType::kF32}, {}, arena));
  return values;
}

}  // namespace tfmt
