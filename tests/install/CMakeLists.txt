cmake_minimum_required(VERSION 3.25)
project(uses_tfmt LANGUAGES CXX)

find_package(tfmt REQUIRED COMPONENTS core onednn opencl graph)
add_executable(readme readme.cc)
target_link_libraries(readme PRIVATE tfmt::core)
add_executable(docs docs.cc)
target_link_libraries(docs PRIVATE tfmt::graph tfmt::opencl)
