# The libraries that tfmt links. tfmt-config.cmake includes this file too, with TFMT_WITH_ONEDNN set
# to whether that component is there.

find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(simdjson REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
pkg_check_modules(tfmt_xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
# libzip's own CMake package fails unless its programs are installed too.
pkg_check_modules(tfmt_zip REQUIRED IMPORTED_TARGET GLOBAL libzip)
if(TFMT_WITH_ONEDNN)
  find_package(dnnl CONFIG REQUIRED)
endif()
if(TFMT_WITH_GRAPH)
  # Only newer releases of protobuf have a package of their own, and of ONNX a prefix.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(ONNX REQUIRED)
  if(TARGET ONNX::onnx_proto)
    set(TFMT_ONNX_LIBRARIES ONNX::onnx_proto protobuf::libprotobuf)
  else()
    set(TFMT_ONNX_LIBRARIES onnx_proto protobuf::libprotobuf)
  endif()
endif()
