function(tfmt_add_sources target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PUBLIC .)
  target_link_libraries(${target} PUBLIC tfmt_onednn_internal ${ARGN} PRIVATE CLI11::CLI11)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  # Parsing arguments is most of what there is to compile, and needs no speed.
  set_source_files_properties(${folder}/main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                           COMPILE_OPTIONS -O0)
endfunction()

if(NOT TFMT_WITH_GRAPH)
  message(FATAL_ERROR "The programs need oneDNN and ONNX; without them, set TFMT_BUILD_TOOLS=OFF")
endif()
# The command line has two entries: a program, and a module for the command that pip installs.
add_library(tfmt_commands STATIC)
tfmt_add_sources(tfmt_commands cli tfmt_graph_internal)
target_compile_definitions(tfmt_commands PRIVATE TFMT_VERSION="${PROJECT_VERSION}")
add_executable(tfmt_cli cli/entry/program.cc)
target_link_libraries(tfmt_cli PRIVATE tfmt_commands)
set_target_properties(tfmt_cli PROPERTIES OUTPUT_NAME tfmt)
if(TFMT_WITH_PYTHON)
  tfmt_add_package_module(cli cli/entry/module.cc)
  target_link_libraries(_cli PRIVATE tfmt_commands)
endif()

add_executable(tfmt_bench)
tfmt_add_sources(tfmt_bench bench/engine)

add_executable(tfmt_file_bench bench/files/main.cc)
target_include_directories(tfmt_file_bench PRIVATE .)
target_link_libraries(tfmt_file_bench PRIVATE tfmt_onednn_internal)

if(TFMT_WITH_OPENCL)
  target_link_libraries(tfmt_commands PRIVATE tfmt_opencl_internal)
  target_compile_definitions(tfmt_commands PRIVATE TFMT_WITH_OPENCL)
  add_executable(tfmt_opencl_bench bench/opencl/main.cc)
  target_link_libraries(tfmt_opencl_bench PRIVATE tfmt_opencl_internal)
endif()
