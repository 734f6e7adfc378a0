include(${PROJECT_SOURCE_DIR}/cmake/components.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/abseil_check.cmake)

tfmt_write_abseil_check()

file(GLOB schemas CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schema/*.fbs)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
list(TRANSFORM schemas REPLACE ".*/(.*)\\.fbs" "${generated_dir}/\\1_generated.h"
     OUTPUT_VARIABLE generated_headers)
add_custom_command(
  OUTPUT ${generated_headers}
  COMMAND ${TFMT_FLATC} --cpp --scoped-enums -o ${generated_dir} ${schemas}
  DEPENDS ${schemas})
add_custom_target(tfmt_schema DEPENDS ${generated_headers})

set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Fusing a multiply with an add would make results differ between SIMD targets.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math
                    $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)

set(text_libraries absl::strings absl::str_format absl::cord)
add_library(tfmt_source_tree INTERFACE)
target_include_directories(tfmt_source_tree INTERFACE . ${PROJECT_SOURCE_DIR}/include
                                                      ${PROJECT_BINARY_DIR}/include)
target_include_directories(tfmt_source_tree SYSTEM INTERFACE ${TFMT_DLPACK_INCLUDE})
target_link_libraries(tfmt_source_tree INTERFACE absl::statusor ${text_libraries})

tfmt_add_component(
  core
  FOLDERS base+layout+encoding+tensor formats+encoding/built_in
          reference+program+cpu/plan+cpu/run quantize+cpu/fields ops learn
          io/system+io+io/values+io/tfmt io/draft io/foreign+io/foreign/gguf
          io/foreign/folder+io/foreign/folder/methods io/archive+plugin+interop+interop/dlpack
          convert+convert/runtimes convert/mixes convert/derived
  PUBLIC absl::status absl::statusor absl::span absl::inlined_vector
  PRIVATE ${text_libraries} hwy::hwy simdjson::simdjson PkgConfig::tfmt_xxhash PkgConfig::tfmt_zip
          ZLIB::ZLIB OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
add_dependencies(tfmt_core_objects tfmt_schema)
target_include_directories(
  tfmt_core_objects SYSTEM
  PRIVATE ${generated_dir} $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)

# The parts that another version has written are not used again.
set_source_files_properties(io/draft/blueprint.cc PROPERTIES COMPILE_DEFINITIONS
                            TFMT_VERSION="${PROJECT_VERSION}")

# Kernel files include themselves once per SIMD target, so they stay apart.
file(GLOB kernels CONFIGURE_DEPENDS cpu/kernels/*.cc)
target_sources(tfmt_core_objects PRIVATE ${kernels})
# GCC would otherwise undo the interleaving of vectors in elementary-inl.h.
set_source_files_properties(cpu/kernels/math.cc PROPERTIES COMPILE_OPTIONS
                            $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
if(TFMT_LIBFUZZER)
  # The fuzzers are for the parsers. Clang takes minutes to instrument each kernel file in full.
  set_source_files_properties(
    ${kernels} PROPERTIES COMPILE_OPTIONS "-fno-sanitize=fuzzer-no-link,undefined"
                          COMPILE_DEFINITIONS HWY_COMPILE_ONLY_STATIC)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(tfmt_core_objects PRIVATE io/system/avx2/checksum.cc)
  set_source_files_properties(io/system/avx2/checksum.cc PROPERTIES COMPILE_OPTIONS -mavx2)
  target_compile_definitions(tfmt_core_objects PRIVATE TFMT_HAS_AVX2_CHECKSUM)
endif()

if(TFMT_WITH_ONEDNN)
  tfmt_add_component(
    onednn
    FOLDERS interop/onednn
    USES core
    PUBLIC DNNL::dnnl
    PRIVATE ${text_libraries} PkgConfig::tfmt_xxhash OpenMP::OpenMP_CXX)
endif()

if(TFMT_WITH_OPENCL)
  tfmt_add_component(opencl FOLDERS opencl USES core PUBLIC OpenCL::OpenCL
                     PRIVATE ${text_libraries})
  # OpenCL 1.2's way to make a queue is the only one that every version has.
  target_compile_definitions(tfmt_opencl_objects PRIVATE CL_USE_DEPRECATED_OPENCL_1_2_APIS)
  target_compile_definitions(tfmt_opencl_internal INTERFACE CL_USE_DEPRECATED_OPENCL_1_2_APIS)
endif()

include(graph/components.cmake)
