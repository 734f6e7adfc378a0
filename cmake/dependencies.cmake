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
