# cmake -S examples/llama -B build/llama -DCMAKE_PREFIX_PATH="TFMT_PREFIX;LLAMA_PREFIX"
cmake_minimum_required(VERSION 3.25)
project(llama_start CXX)

if(NOT TARGET tfmt::core)
  find_package(tfmt REQUIRED)
endif()
find_path(llama_headers llama.h REQUIRED)
add_executable(llama_start llama_start.cc)
target_include_directories(llama_start SYSTEM PRIVATE ${llama_headers})
target_link_libraries(llama_start PRIVATE tfmt::core)
foreach(name llama ggml ggml-base)
  find_library(${name}_library ${name} REQUIRED)
  target_link_libraries(llama_start PRIVATE ${${name}_library})
endforeach()
# ggml's libraries must find the program's ggml_cpu_has_avx2.
set_target_properties(llama_start PROPERTIES ENABLE_EXPORTS ON)
