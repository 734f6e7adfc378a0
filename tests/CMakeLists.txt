find_package(GTest REQUIRED)

add_custom_target(tfmt_tests DEPENDS fuzz_driver)

# Tests are many lines run once, so they are compiled for a quick build and in large units.
add_library(tfmt_testing STATIC)
tfmt_add_folders(tfmt_testing support)
target_include_directories(tfmt_testing PUBLIC .)
target_link_libraries(tfmt_testing PUBLIC tfmt_core_internal GTest::gtest_main)
if(TARGET morton)
  add_dependencies(tfmt_testing int4_panel morton xor_swizzle)
  target_compile_definitions(tfmt_testing PUBLIC TFMT_PLUGINS="$<TARGET_FILE_DIR:morton>")
endif()
target_compile_options(tfmt_testing PRIVATE -O1 INTERFACE -O0)
target_compile_definitions(tfmt_testing PUBLIC TFMT_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# One program for a folder, or for several joined by '+'. It is named after the first, and has the
# folders as its labels, by which tools/check picks it.
function(tfmt_add_tests folders)
  string(REGEX REPLACE "\\+.*" "" first ${folders})
  cmake_path(GET first FILENAME name)
  add_executable(${name}_tests)
  tfmt_add_folders(${name}_tests ${folders})
  target_link_libraries(${name}_tests PRIVATE tfmt_testing ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_tests)
  string(REGEX REPLACE "/[^+]*" "" labels ${folders})
  string(REPLACE "+" ";tests/" labels "tests;tests/${labels}")
  set_tests_properties(${name} PROPERTIES LABELS "${labels}")
  add_dependencies(tfmt_tests ${name}_tests)
endfunction()

tfmt_add_tests(core+formats+convert+interop/dlpack)
tfmt_add_tests(compute)
tfmt_add_tests(encodings)
tfmt_add_tests(io)
add_subdirectory(fuzz)
if(TFMT_WITH_ONEDNN)
  tfmt_add_tests(interop/onednn tfmt_onednn_internal)
endif()
if(TFMT_WITH_ONEDNN)
  # A user's program, which tests/convert/test_front_ends.py compares with Python and the command line.
  add_executable(convert_driver convert/driver/main.cc)
  target_link_libraries(convert_driver PRIVATE tfmt::onednn)
  target_compile_options(convert_driver PRIVATE -O0)
endif()
if(TFMT_WITH_OPENCL)
  # The linker can only wrap the calls of code that it links in.
  tfmt_add_tests(interop/opencl tfmt_opencl_objects OpenCL::OpenCL)
  target_compile_definitions(opencl_tests PRIVATE CL_USE_DEPRECATED_OPENCL_1_2_APIS)
  set_tests_properties(opencl PROPERTIES ENVIRONMENT
    LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/interop/opencl/leaks.supp)
  # interop/opencl/driver.cc stands between tfmt and these functions.
  foreach(name GetDeviceInfo CreateImage GetMemObjectInfo EnqueueMapImage EnqueueUnmapMemObject
               EnqueueWriteBuffer EnqueueReadBuffer Flush)
    target_link_options(opencl_tests PRIVATE LINKER:--wrap=cl${name})
  endforeach()
endif()
if(TFMT_WITH_GRAPH)
  tfmt_add_tests(graph tfmt_graph_internal)
  tfmt_add_tests(release tfmt_graph_internal)
endif()
