find_package(FlatBuffers NAMES FlatBuffers Flatbuffers flatbuffers REQUIRED)
# A cross build needs the build machine's flatc.
set(TFMT_FLATC flatbuffers::flatc CACHE STRING "The FlatBuffers compiler")

file(GLOB schemas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schema/*.fbs)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
list(TRANSFORM schemas REPLACE ".*/(.*)\\.fbs" "${generated_dir}/\\1_generated.h"
     OUTPUT_VARIABLE generated_headers)
add_custom_command(
  OUTPUT ${generated_headers}
  COMMAND ${TFMT_FLATC} --cpp --scoped-enums -o ${generated_dir} ${schemas}
  DEPENDS ${schemas})
add_custom_target(tfmt_schema DEPENDS ${generated_headers})

# Each layer is one unit for the compiler when CMAKE_UNITY_BUILD is on, which halves a clean build.
function(tfmt_add_layer target layer)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${layer}/*.cc)
  target_sources(${target} PRIVATE ${sources})
  string(MAKE_C_IDENTIFIER ${layer} group)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

add_library(tfmt_core)
add_library(tfmt::core ALIAS tfmt_core)
add_dependencies(tfmt_core tfmt_schema)
foreach(layer core formats compute io)
  tfmt_add_layer(tfmt_core ${layer})
endforeach()
# Kernel files include themselves once per SIMD target, so they stay apart.
file(GLOB kernels CONFIGURE_DEPENDS compute/kernels/*.cc)
target_sources(tfmt_core PRIVATE ${kernels})
if(TFMT_LIBFUZZER)
  # The fuzzers are for the parsers. Clang takes minutes to instrument each kernel file in full.
  set_source_files_properties(
    ${kernels} PROPERTIES COMPILE_OPTIONS "-fno-sanitize=fuzzer-no-link,undefined"
                          COMPILE_DEFINITIONS HWY_COMPILE_ONLY_STATIC)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(tfmt_core PRIVATE io/avx2/checksum.cc)
  set_source_files_properties(io/avx2/checksum.cc PROPERTIES COMPILE_OPTIONS -mavx2)
  target_compile_definitions(tfmt_core PRIVATE TFMT_HAS_AVX2_CHECKSUM)
endif()

target_compile_features(tfmt_core PUBLIC cxx_std_20)
# Fusing a multiply with an add would make results differ between SIMD targets.
target_compile_options(tfmt_core PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math
                                         $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
target_link_options(tfmt_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
target_include_directories(
  tfmt_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                   $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_include_directories(
  tfmt_core SYSTEM PRIVATE ${generated_dir}
                           $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(
  tfmt_core
  PUBLIC absl::status absl::statusor absl::span absl::inlined_vector
  PRIVATE absl::strings absl::str_format hwy::hwy simdjson::simdjson PkgConfig::tfmt_xxhash
          PkgConfig::tfmt_zip OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

if(TFMT_WITH_ONEDNN)
  add_library(tfmt_onednn)
  add_library(tfmt::onednn ALIAS tfmt_onednn)
  tfmt_add_layer(tfmt_onednn interop/onednn)
  target_include_directories(tfmt_onednn PRIVATE .)
  target_link_libraries(tfmt_onednn PUBLIC tfmt_core DNNL::dnnl
                        PRIVATE absl::strings absl::str_format OpenMP::OpenMP_CXX)
endif()

# For our own programs and tests, which also use the headers under src/.
add_library(tfmt_internal INTERFACE)
target_include_directories(tfmt_internal INTERFACE .)
target_link_libraries(tfmt_internal INTERFACE tfmt_core absl::strings absl::str_format)
