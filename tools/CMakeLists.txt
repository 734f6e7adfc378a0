function(tfmt_add_program target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${target} ${sources})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE tfmt_onednn_internal CLI11::CLI11 ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  # Parsing arguments is most of what there is to compile, and needs no speed.
  set_source_files_properties(${folder}/main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                           COMPILE_OPTIONS -O0)
endfunction()

if(NOT TFMT_WITH_GRAPH)
  message(FATAL_ERROR "The programs need oneDNN and ONNX; without them, set TFMT_BUILD_TOOLS=OFF")
endif()
tfmt_add_program(tfmt_cli cli tfmt_graph_internal)
set_target_properties(tfmt_cli PROPERTIES OUTPUT_NAME tfmt)
target_compile_definitions(tfmt_cli PRIVATE TFMT_VERSION="${PROJECT_VERSION}")
tfmt_add_program(tfmt_bench bench/engine)

add_executable(tfmt_file_bench bench/files/main.cc)
target_include_directories(tfmt_file_bench PRIVATE .)
target_link_libraries(tfmt_file_bench PRIVATE tfmt_onednn_internal)

if(TFMT_WITH_OPENCL)
  target_link_libraries(tfmt_cli PRIVATE tfmt_opencl_internal)
  target_compile_definitions(tfmt_cli PRIVATE TFMT_WITH_OPENCL)
  add_executable(tfmt_opencl_bench bench/opencl/main.cc)
  target_link_libraries(tfmt_opencl_bench PRIVATE tfmt_opencl_internal)
endif()
