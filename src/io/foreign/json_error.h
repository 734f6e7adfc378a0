// Finding the place of an error in JSON, which simdjson does not report.

#ifndef TFMT_IO_FOREIGN_JSON_ERROR_H_
#define TFMT_IO_FOREIGN_JSON_ERROR_H_

#include <string>
#include <string_view>

namespace tfmt {

// "the error is at line 3, column 1 (byte 40), before '}'", for text that the parser has refused.
// Gives the parser's `message` if the text's structure is right.
std::string DescribeJsonError(std::string_view json, std::string_view message);

}  // namespace tfmt

#endif  // TFMT_IO_FOREIGN_JSON_ERROR_H_
