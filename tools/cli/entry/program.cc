// The program that CMake builds.

#include "cli/commands.h"

int main(int argc, char** argv) { return tfmt::cli::Main(argc, argv, nullptr); }
