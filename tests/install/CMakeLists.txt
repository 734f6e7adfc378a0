cmake_minimum_required(VERSION 3.25)
project(uses_tfmt LANGUAGES C CXX)

find_package(tfmt REQUIRED COMPONENTS core onednn)
add_executable(readme readme.cc)
target_link_libraries(readme PRIVATE tfmt::onednn)
