# A oneDNN program that loads packed weights. This folder builds by itself: against an installed
# tfmt, or with -DTFMT_SOURCE_DIR=... against a checkout.
cmake_minimum_required(VERSION 3.25)
project(packed_weights LANGUAGES CXX)

if(TFMT_SOURCE_DIR)
  add_subdirectory(${TFMT_SOURCE_DIR} tfmt EXCLUDE_FROM_ALL)
elseif(NOT TARGET tfmt::onednn)
  find_package(tfmt REQUIRED COMPONENTS onednn)
endif()

add_executable(packed_weights main.cc)
target_link_libraries(packed_weights PRIVATE tfmt::onednn)
