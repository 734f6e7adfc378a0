# One program per parser. With TFMT_LIBFUZZER they are libFuzzer's; without it, driver.cc mutates
# their seeds, with a fixed seed, as an ordinary test.
add_library(tfmt_fuzz_targets STATIC targets.cc)
target_link_libraries(tfmt_fuzz_targets PUBLIC tfmt_core_internal)
add_executable(fuzz_driver driver.cc)
target_link_libraries(fuzz_driver PRIVATE tfmt_fuzz_targets)
target_compile_options(fuzz_driver PRIVATE -O1)
add_test(NAME fuzz COMMAND fuzz_driver)
set_tests_properties(fuzz PROPERTIES LABELS "tests;tests/fuzz;tests/io")

if(TFMT_LIBFUZZER)
  foreach(parser archive format description safetensors npy gguf)
    add_executable(fuzz_${parser} libfuzzer.cc)
    target_compile_definitions(fuzz_${parser} PRIVATE TFMT_PARSER="${parser}")
    target_link_libraries(fuzz_${parser} PRIVATE tfmt_fuzz_targets -fsanitize=fuzzer)
  endforeach()
endif()
