// A short seeded pass over every parser. `fuzz_driver FOLDER` writes the seeds there instead.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

#include "targets.h"

namespace {

std::string Mutated(std::string input, std::mt19937& random) {
  constexpr char kTelling[] =
      "\0\1\2\x7f\x80\xff"
      "0189-,\"(){}[]";
  for (unsigned edits = 1 + random() % 3; edits > 0 && !input.empty(); --edits) {
    const size_t at = random() % input.size();
    const char telling = kTelling[random() % (sizeof kTelling - 1)];
    const unsigned kind = random() % 8;
    if (kind < 3) input[at] = static_cast<char>(input[at] ^ 1 << random() % 8);
    if (kind >= 3 && kind < 6) input[at] = telling;
    if (kind == 6) input.insert(at, 1, telling);
    if (kind == 7) input.erase(at, 1 + random() % 8);
  }
  return input;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception fails the test.
int main(int argc, char** argv) {
  std::mt19937 random(1);
  for (const std::string_view parser : tfmt::kParsers) {
    const std::vector<std::string> seeds = tfmt::Seeds(parser);
    for (size_t i = 0; i < seeds.size(); ++i) {
      if (!tfmt::Fuzz(parser, seeds[i])) return 1;
      if (argc < 2) continue;
      const std::filesystem::path folder = std::filesystem::path(argv[1]) / parser;
      std::filesystem::create_directories(folder);
      std::ofstream(folder / std::to_string(i), std::ios::binary) << seeds[i];
    }
    int accepted = 0;
    for (size_t i = 0; i < 20'000 && argc < 2; ++i) {
      accepted += tfmt::Fuzz(parser, Mutated(seeds[i % seeds.size()], random)) ? 1 : 0;
    }
    std::cout << parser << ": " << accepted << " mutations accepted\n";
  }
  return 0;
}
