// tfmt convert.

#include "cli/arguments.h"
#include "cli/files.h"
#include "cli/terminal.h"

namespace tfmt::cli {

void ConvertFile(const Arguments& arguments) {
  const Rules rules = {.formats = ParseRules(arguments.format_rules),
                       .dtypes = ParseRules(arguments.dtype_rules),
                       .variants = ParseRules(arguments.variant_rules),
                       .renames = ParseRules(arguments.rename_rules),
                       .only = arguments.only,
                       .exclude = arguments.exclude,
                       .requantize = arguments.requantize};
  ConvertOptions options = {.drop_attributes = arguments.drop_attributes,
                            .shard_size = ParseShardSize(arguments.shard_size),
                            .progress = ProgressBar("converting")};
  for (const std::string& kind : arguments.allow) options.allow.insert(Unwrap(ParseLoss(kind)));
  const Warnings warnings =
      Unwrap(Convert(OpenInput(arguments.input, arguments), arguments.output, rules, options));
  for (const std::string& warning : warnings) PrintNote(warning);
  ReportWritten(arguments, {{"warnings", Json::List({warnings.begin(), warnings.end()})}});
}

}  // namespace tfmt::cli
