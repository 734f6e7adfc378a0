// Telling the user what the decisions are.

#ifndef TFMT_CONVERT_NOTES_H_
#define TFMT_CONVERT_NOTES_H_

#include <vector>

#include "convert/decision.h"
#include "tfmt/convert.h"

namespace tfmt {

// Adds one note that counts the tensors that do not get what a rule asks. A load, which `writes`
// nothing, notes only the choices that tfmt made for the user.
void NoteExceptions(const Archive& input, const std::vector<Decision>& decisions, bool writes,
                    Warnings& notes);

// Adds a note if the formats that rules ask for more than double some tensors.
void NotePadding(const Archive& input, const std::vector<Decision>& decisions, Warnings& notes);

// Why one tensor gets its form, for a dry run.
std::string ReasonFor(const Decision& decision);

}  // namespace tfmt

#endif  // TFMT_CONVERT_NOTES_H_
