# The package is put together in build/PRESET/python, where the tests import it. A wheel has the
# same files, with the libraries and the command line beside them.
if(NOT BUILD_SHARED_LIBS)
  message(FATAL_ERROR "The Python package needs BUILD_SHARED_LIBS")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
set(NB_HAS_MTLS_GNU2 OFF)  # That flag is unknown to clang-tidy 14.
find_package(nanobind CONFIG REQUIRED)

set(package_dir ${PROJECT_BINARY_DIR}/python/tfmt)
file(MAKE_DIRECTORY ${package_dir})
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tfmt tfmt/*.*
     tfmt/_llama_cpp)
foreach(file ${package_files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tfmt/${file} ${package_dir}/${file} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package_dir}/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package_dir}/lib SYMBOLIC)

add_custom_target(tfmt_wheel)
add_dependencies(tfmt_wheel tfmt_installed)

# The module tfmt._NAME, from the sources that follow the name.
function(tfmt_add_package_module name)
  # nanobind heeds STABLE_ABI only in a wheel for Python 3.12 or later.
  nanobind_add_module(_${name} STABLE_ABI NB_DOMAIN tfmt NB_SUPPRESS_WARNINGS NOMINSIZE ${ARGN})
  set_target_properties(_${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0 LIBRARY_OUTPUT_DIRECTORY
                                            ${PROJECT_BINARY_DIR}/python/tfmt)
  tfmt_set_search_path(_${name} "$ORIGIN/lib")
  add_dependencies(tfmt_wheel _${name})
  if(SKBUILD)
    install(TARGETS _${name} DESTINATION . COMPONENT runtime)
  endif()
endfunction()

# The module tfmt._NAME, from the folder NAME. It binds the component of that name.
function(tfmt_add_module name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc ${name}/*.cc)
  set(stub ${CMAKE_CURRENT_SOURCE_DIR}/tfmt/_${name}.pyi)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name})
  file(MAKE_DIRECTORY ${generated})
  add_custom_command(
    OUTPUT ${generated}/docstrings.inc
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/docstrings.py ${stub}
            ${generated}/docstrings.inc
    DEPENDS docstrings.py ${stub})
  tfmt_add_package_module(${name} ${sources} ${generated}/docstrings.inc)
  target_include_directories(_${name} PRIVATE ${generated})
  target_link_libraries(_${name} PRIVATE tfmt_${name} tfmt_source_tree)
  target_compile_definitions(_${name} PRIVATE TFMT_VERSION="${PROJECT_VERSION}")
endfunction()

tfmt_add_module(core)
if(NOT SKBUILD)
  # clang-tidy reads all that has a compile command.
  set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
foreach(name onednn graph)
  if(TARGET tfmt_${name})
    tfmt_add_module(${name})
  endif()
endforeach()

# tfmt/_runtime.py needs the version of libstdc++ that the modules were built against.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6 OUTPUT_VARIABLE runtime
                OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${runtime} runtime)
cmake_path(GET runtime FILENAME runtime)
file(WRITE ${package_dir}/_runtime.txt ${runtime})
if(SKBUILD)
  install(FILES ${package_dir}/_runtime.txt DESTINATION . COMPONENT runtime)
endif()
