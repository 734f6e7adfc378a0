cmake_minimum_required(VERSION 3.25)
project(own_runtime LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tfmt REQUIRED COMPONENTS passes)
endif()
add_executable(own_runtime main.cc convolution.cc dense.cc)
target_link_libraries(own_runtime PRIVATE tfmt::passes)
