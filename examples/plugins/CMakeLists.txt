# Three formats as plug-ins. This folder builds by itself against an installed tfmt.
cmake_minimum_required(VERSION 3.25)
project(tfmt_example_plugins LANGUAGES CXX)
if(NOT TARGET tfmt::core)
  find_package(tfmt REQUIRED COMPONENTS core)
endif()

foreach(plugin int4_panel morton xor_swizzle)
  add_library(${plugin} MODULE ${plugin}.cc)
  target_link_libraries(${plugin} PRIVATE tfmt::core)
endforeach()
