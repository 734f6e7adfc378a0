# How a component is put together.
#
#   tfmt_NAME_objects   its code
#   tfmt_NAME           the library, tfmt::NAME
#   tfmt_NAME_internal  the library with the headers in src/ and what those need, for our own
#                       programs and tests. A shared library exports all of namespace tfmt, but only
#                       what include/ declares is for users.

# Each argument is a folder, or several joined by '+'. It is one unit for the compiler when
# CMAKE_UNITY_BUILD is on, so the names that are private to its files must differ. Every unit costs
# a cold build some seconds, whatever is in it, and a large one slows the build after a small edit.
function(tfmt_add_folders target)
  foreach(unit ${ARGN})
    string(REPLACE "+" ";" folders ${unit})
    list(TRANSFORM folders APPEND /*.cc OUTPUT_VARIABLE patterns)
    file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
    target_sources(${target} PRIVATE ${sources})
    list(GET folders 0 first)
    string(MAKE_C_IDENTIFIER ${first} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
endfunction()

# Gives an installed target one search path for libraries, in the build folder too. Otherwise CMake
# reserves room for the installed path with empty entries, which mean the current folder.
function(tfmt_set_search_path target path)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${path}" BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# USES lists the components that it builds on. PUBLIC are the libraries that its headers show.
#
# For the installed package, the library's property TFMT_USES lists the components below it, direct
# or not, and TFMT_LINKS the imported targets that a program must link with it.
function(tfmt_add_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;USES;PUBLIC;PRIVATE")
  set(library tfmt_${name})
  add_library(${library}_objects OBJECT)
  tfmt_add_folders(${library}_objects ${arg_FOLDERS})

  add_library(${library}_internal INTERFACE)
  add_library(${library} $<TARGET_OBJECTS:${library}_objects>)
  add_library(tfmt::${name} ALIAS ${library})
  set(all_libraries tfmt_source_tree ${arg_PUBLIC} ${arg_PRIVATE})
  target_link_libraries(${library}_internal INTERFACE ${library} ${all_libraries})
  target_link_libraries(${library}_objects PRIVATE ${all_libraries})
  set(links ${arg_PUBLIC})
  set(private ${arg_PRIVATE})
  if(BUILD_SHARED_LIBS)
    list(TRANSFORM private REPLACE ".+" "$<BUILD_INTERFACE:\\0>")
  else()
    list(APPEND links ${private})
    list(REMOVE_ITEM links "" ${CMAKE_DL_LIBS})
  endif()
  target_link_libraries(${library} PUBLIC ${arg_PUBLIC} PRIVATE ${private})
  set(uses ${arg_USES})
  foreach(used ${arg_USES})
    get_target_property(further tfmt_${used} TFMT_USES)
    list(APPEND uses ${further})
    target_link_libraries(${library} PUBLIC tfmt_${used})
    target_link_libraries(${library}_internal INTERFACE tfmt_${used}_internal)
  endforeach()

  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_options(${library} PRIVATE LINKER:-Bsymbolic-functions,--no-undefined
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
  list(REMOVE_DUPLICATES uses)
  # No release promises the ABI of another, so the SONAME has the whole version.
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name} VERSION ${PROJECT_VERSION}
                                              TFMT_USES "${uses}" TFMT_LINKS "${links}")
  tfmt_set_search_path(${library} "$ORIGIN")
  set_property(GLOBAL APPEND PROPERTY tfmt_components ${name})
endfunction()
