# How a component is put together.
#
#   tfmt_NAME_objects   its code
#   tfmt_NAME_helpers   the part of that code that has no state. A shared library exports only the
#                       public API, so the components that build on it get a copy of these.
#   tfmt_NAME           the library, tfmt::NAME
#   tfmt_NAME_internal  the same code linked in whole, for our own programs and tests

# Each folder is one unit for the compiler when CMAKE_UNITY_BUILD is on, which halves a clean build.
function(tfmt_add_folders target)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cc)
    list(REMOVE_ITEM sources "" ${helpers})
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folder} group)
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
function(tfmt_add_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;HELPERS;USES;PUBLIC;PRIVATE")
  set(library tfmt_${name})
  set(helpers ${arg_HELPERS})
  add_library(${library}_objects OBJECT)
  tfmt_add_folders(${library}_objects ${arg_FOLDERS})
  set(parts ${library}_objects)
  if(helpers)
    add_library(${library}_helpers OBJECT ${helpers})
    set_target_properties(${library}_helpers PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
    list(APPEND parts ${library}_helpers)
  endif()

  add_library(${library}_internal INTERFACE)
  add_library(${library})
  add_library(tfmt::${name} ALIAS ${library})
  set(all_libraries tfmt_source_tree ${arg_PUBLIC} ${arg_PRIVATE})
  target_link_libraries(${library}_internal INTERFACE ${all_libraries})
  target_link_libraries(${library} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  foreach(part ${parts})
    target_link_libraries(${part} PRIVATE ${all_libraries})
    target_compile_options(${part} PRIVATE -ffunction-sections)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${part}>)
    target_link_libraries(${library}_internal INTERFACE $<TARGET_OBJECTS:${part}>)
    add_dependencies(${library}_internal ${part})
  endforeach()
  foreach(used ${arg_USES})
    target_link_libraries(${library} PUBLIC tfmt_${used})
    target_link_libraries(${library}_internal INTERFACE tfmt_${used}_internal)
    if(BUILD_SHARED_LIBS)
      target_sources(${library} PRIVATE $<TARGET_OBJECTS:tfmt_${used}_helpers>)
    endif()
  endforeach()

  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_options(${library} PRIVATE LINKER:-Bsymbolic-functions,--gc-sections,--no-undefined
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
  tfmt_set_search_path(${library} "$ORIGIN")
  set_property(GLOBAL APPEND PROPERTY tfmt_components ${name})
endfunction()
