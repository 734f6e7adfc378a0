#include "opencl/access_code.h"

#include <bit>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "opencl/dialect.h"

namespace tfmt::opencl {
namespace {

// For each element of a vector, the lanes that have its offset.
using LanesByElement = std::vector<std::vector<size_t>>;

void ForEachVector(KernelBody& body, const ArrayCode& array, const LaneOffsets& offsets,
                   absl::FunctionRef<void(const dialect::VectorAt&, const LanesByElement&)> visit) {
  // Offsets that differ only by constants, by those constants.
  std::map<std::string, std::map<int64_t, std::vector<size_t>>> families;
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    body.NoteIndex(offsets[lane].Highest());
    families[(offsets[lane] + -offsets[lane].constant).Text()][offsets[lane].constant].push_back(
        lane);
  }
  for (const auto& [variables, family] : families) {
    const Index& lowest = offsets[family.begin()->second[0]];
    const std::string base = Cat(array.name, " + ", NameOf(body, lowest));
    for (auto next = family.begin(); next != family.end();) {
      const int64_t first = next->first;
      unsigned run = 1;
      while (run < dialect::kMostLanes && family.contains(first + run)) ++run;
      const int lanes = static_cast<int>(std::bit_floor(run));
      const bool aligned =
          lanes == 1 || (array.aligned && offsets[next->second[0]].IsMultipleOf(lanes));
      LanesByElement elements;
      while (std::ssize(elements) < lanes) elements.push_back(next++->second);
      visit({array.space, array.type, lanes, Cat(base, " + ", first - lowest.constant), aligned},
            elements);
    }
  }
}

std::string_view LoadedType(std::string_view type) { return type == "half" ? "float" : type; }

// The type of the lanes of an image's pixels.
std::string_view PixelType(const KernelOperand& image) {
  const cl_channel_type channel = image.addressing.channel;
  if (channel == CL_FLOAT || channel == CL_HALF_FLOAT || channel == CL_UNORM_INT8) return "float";
  const bool with_sign =
      channel == CL_SIGNED_INT8 || channel == CL_SIGNED_INT16 || channel == CL_SIGNED_INT32;
  return with_sign ? "int" : "uint";
}

struct PixelPlace {
  std::string x;
  std::string y;
  Index lane;
};

PixelPlace PixelAt(KernelBody& body, const KernelOperand& image, const Index& offset) {
  const auto [pixel, lane] = Divide(body, offset, 4);
  const auto [y, x] = Divide(body, pixel, image.addressing.pitch / 4);
  return {NameOf(body, x), NameOf(body, y), lane};
}

Code ReadFromImage(KernelBody& body, const KernelOperand& image, const std::string& name,
                   const Index& offset) {
  const std::string_view type = PixelType(image);
  const PixelPlace at = PixelAt(body, image, offset);
  const std::string pixel =
      body.Let(dialect::VectorType(type, 4), dialect::ReadPixel(name, type, at.x, at.y));
  const auto lane = [&](int64_t n) { return dialect::LaneOf(pixel, 4, static_cast<int>(n)); };
  const std::string i = NameOf(body, at.lane);
  const std::string value = at.lane.terms.empty()
                                ? lane(at.lane.constant)
                                : Cat("(", i, " & 2 ? (", i, " & 1 ? ", lane(3), " : ", lane(2),
                                      ") : (", i, " & 1 ? ", lane(1), " : ", lane(0), "))");
  if (image.addressing.channel == CL_UNORM_INT8)
    return {Cat("(uchar)rint(", value, " * 255)"), image.dtype};
  return type == "float" ? Code{value, image.dtype} : Decoded(value, image.dtype);
}

void WriteToImage(KernelBody& body, const KernelOperand& image, const std::string& name,
                  const LaneOffsets& offsets, absl::Span<const std::string> values) {
  const std::string_view type = PixelType(image);
  for (size_t first = 0; first < offsets.size(); first += 4) {
    const PixelPlace at = PixelAt(body, image, offsets[first]);
    const std::string pixel =
        dialect::VectorOf(type, 4, absl::StrJoin(values.subspan(first, 4), ", "));
    body.AddLine(dialect::WritePixel(name, type, at.x, at.y, pixel));
  }
}

ArrayCode BufferOf(const KernelOperand& operand, const std::string& name) {
  return {name, dialect::kGlobal,
          operand.dtype == DType::kF16 ? "half" : ElementType(operand.dtype),
          operand.addressing.aligned};
}

LaneOffsets WithoutRowGaps(KernelBody& body, const Addressing& place, LaneOffsets offsets) {
  for (size_t i = 0; i < offsets.size() && place.pitch != place.row; ++i) {
    const auto [y, x] = Divide(body, offsets[i], place.pitch);
    offsets[i] = y * place.row + x;
  }
  return offsets;
}

// Whether the 8 lanes from `first` on are the 4-bit elements of one word, in order.
bool FillWord(const LaneOffsets& offsets, size_t first) {
  if (first + 8 > offsets.size() || !offsets[first].IsMultipleOf(8)) return false;
  for (int i = 1; i < 8; ++i) {
    if (offsets[first + i].Text() != (offsets[first] + i).Text()) return false;
  }
  return true;
}

void WriteNibbles(KernelBody& body, const std::string& name, const LaneOffsets& offsets,
                  const std::vector<std::string>& values) {
  for (size_t lane = 0; lane < offsets.size();) {
    const auto [number, nibble] = Divide(body, offsets[lane], 8);
    const std::string word = Cat(name, " + ", NameOf(body, number));
    if (FillWord(offsets, lane)) {
      std::string bits = "0";
      for (int i = 0; i < 8; ++i) bits += Cat(" | (", values[lane++], " & 15u) << ", 4 * i);
      body.AddLine(Cat("*(", word, ") = ", bits, ";"));
      continue;
    }
    // The other elements of the word may be other work-items'.
    const std::string shift = NameOf(body, nibble * 4);
    body.AddLine(Cat(dialect::kAtomicAnd, "(", word, ", ~(15u << ", shift, "));"));
    body.AddLine(
        Cat(dialect::kAtomicOr, "(", word, ", (", values[lane++], " & 15u) << ", shift, ");"));
  }
}

}  // namespace

std::vector<std::string> ArrayCode::Load(KernelBody& body, const LaneOffsets& offsets) const {
  std::vector<std::string> values(offsets.size());
  ForEachVector(body, *this, offsets, [&](const dialect::VectorAt& at, const LanesByElement& all) {
    const std::string vector = body.Let(dialect::VectorType(LoadedType(type), at.lanes), at.Load());
    for (int i = 0; i < at.lanes; ++i) {
      for (const size_t lane : all[i]) values[lane] = dialect::LaneOf(vector, at.lanes, i);
    }
  });
  return values;
}

void ArrayCode::Store(KernelBody& body, const LaneOffsets& offsets,
                      const std::vector<std::string>& values) const {
  ForEachVector(body, *this, offsets, [&](const dialect::VectorAt& at, const LanesByElement& all) {
    std::vector<std::string> own;
    for (const auto& lanes : all) own.push_back(body.Let(LoadedType(type), values[lanes[0]]));
    body.AddLine(at.Store(dialect::VectorOf(LoadedType(type), at.lanes, absl::StrJoin(own, ", "))));
  });
}

void DeclareInput(KernelBody& body, const KernelOperand& operand, const std::string& name) {
  const std::string_view type = operand.map.placement ? "uchar" : BufferOf(operand, name).type;
  body.AddParameter(
      operand.is_image() ? Cat(dialect::kImageToRead) : Cat(dialect::kGlobal, " const ", type, "*"),
      name);
}

void DeclareDestination(KernelBody& body, const KernelOperand& operand, const std::string& name) {
  if (operand.is_image()) {
    body.AddParameter(dialect::kImageToWrite, name);
  } else {
    const bool words = BitWidth(operand.dtype) < 8;
    body.AddParameter(
        Cat(dialect::kGlobal, " ", words ? "uint" : BufferOf(operand, name).type, "*"), name);
  }
}

std::vector<Code> ReadElements(KernelBody& body, const KernelOperand& operand,
                               const std::string& name, const LaneOffsets& offsets) {
  std::vector<Code> values;
  if (operand.is_image()) {
    for (const Index& offset : offsets)
      values.push_back(ReadFromImage(body, operand, name, offset));
    return values;
  }
  const int per_byte = BitWidth(operand.dtype) < 8 ? 2 : 1;
  LaneOffsets places = WithoutRowGaps(body, operand.addressing, offsets);
  std::vector<std::string> shifts;
  for (Index& place : places) {
    const auto [byte, nibble] = Divide(body, place, per_byte);
    shifts.push_back(per_byte == 1 ? "" : " >> " + NameOf(body, nibble * 4));
    place = byte;
  }
  const ArrayCode buffer = BufferOf(operand, name);
  for (const std::string& element : buffer.Load(body, places)) {
    values.push_back(buffer.type == "half"
                         ? Code{element, operand.dtype}
                         : Decoded(element + shifts[values.size()], operand.dtype));
  }
  return values;
}

void WriteElements(KernelBody& body, const KernelOperand& operand, const std::string& name,
                   const LaneOffsets& offsets, const std::vector<std::string>& values) {
  if (operand.is_image()) {
    WriteToImage(body, operand, name, offsets, values);
  } else if (BitWidth(operand.dtype) < 8) {
    WriteNibbles(body, name, offsets, values);
  } else {
    BufferOf(operand, name).Store(body, WithoutRowGaps(body, operand.addressing, offsets), values);
  }
}

std::string ToStored(const KernelOperand& operand, const Code& value) {
  if (operand.addressing.channel == CL_UNORM_INT8) return value.text + " / 255.0f";
  if (operand.dtype != DType::kF16) return Encoded(value);
  // A store to a buffer rounds as we do, and one to an image may round towards zero.
  return operand.is_image() || value.unrounded.empty() ? value.text : value.unrounded;
}

std::string_view StoredTypeOf(const KernelOperand& operand) {
  return operand.is_image() ? PixelType(operand) : LoadedType(BufferOf(operand, "").type);
}

}  // namespace tfmt::opencl
