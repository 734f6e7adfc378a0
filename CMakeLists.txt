cmake_minimum_required(VERSION 3.25)
project(tfmt VERSION 2.0.0 DESCRIPTION "Tensor memory formats" LANGUAGES NONE)

option(TFMT_WITH_ONEDNN "Build tfmt::onednn" ON)
option(TFMT_WITH_OPENCL "Build tfmt::opencl" ${PROJECT_IS_TOP_LEVEL})
include(CMakeDependentOption)
cmake_dependent_option(TFMT_WITH_GRAPH "Build tfmt::graph" ${PROJECT_IS_TOP_LEVEL}
                       TFMT_WITH_ONEDNN OFF)
option(TFMT_WITH_PYTHON "Build the Python package; needs nanobind" OFF)
option(TFMT_BUILD_TOOLS "Build the command line, the benchmark and the examples"
       ${PROJECT_IS_TOP_LEVEL})
# Plug-ins that are loaded at run time need the shared library.
option(BUILD_SHARED_LIBS "Build shared libraries" ${PROJECT_IS_TOP_LEVEL})
option(TFMT_BUILD_TESTS "Build the tests" OFF)
option(TFMT_LIBFUZZER "Build the fuzzers for Clang's libFuzzer" OFF)
option(TFMT_WERROR "Treat warnings as errors" OFF)

include(cmake/dependencies.cmake)  # It enables C and C++.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${TFMT_WERROR}>:-Werror>)
# GCC gives these falsely inside std::string and absl::InlinedVector.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")

include(GNUInstallDirs)

add_subdirectory(src)
if(TFMT_WITH_PYTHON)
  add_subdirectory(src/python)
endif()
if(TFMT_BUILD_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
if(TFMT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/install.cmake)
