include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/pkg_config.cmake)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tfmt)

get_property(components GLOBAL PROPERTY tfmt_components)
list(TRANSFORM components PREPEND tfmt_ OUTPUT_VARIABLE installed)
if(TARGET tfmt_cli)
  list(APPEND installed tfmt_cli)
endif()
add_custom_target(tfmt_installed DEPENDS ${installed})

# This comes first, so that a build that is incomplete leaves the prefix untouched.
foreach(target ${installed})
  install(CODE "if(NOT EXISTS \"$<TARGET_FILE:${target}>\")
    message(FATAL_ERROR \"$<TARGET_FILE_NAME:${target}> is not built, so tfmt was not installed. \"
                        \"First run:\\n  cmake --build ${CMAKE_BINARY_DIR} --target tfmt_installed\")
  endif()" ALL_COMPONENTS)
endforeach()

set(component_needs "")
foreach(component ${components})
  install(TARGETS tfmt_${component} EXPORT tfmt-${component}-targets
          LIBRARY COMPONENT runtime NAMELINK_COMPONENT Unspecified)
  install(EXPORT tfmt-${component}-targets NAMESPACE tfmt:: DESTINATION ${package_dir})
  tfmt_write_pkg_config(${component} pkg_config_file)
  install(FILES ${pkg_config_file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  get_target_property(uses tfmt_${component} TFMT_USES)
  get_target_property(links tfmt_${component} TFMT_LINKS)
  string(APPEND component_needs "set(tfmt_${component}_uses \"${uses}\")\n"
                                "set(tfmt_${component}_links \"${links}\")\n")
endforeach()
if(TARGET tfmt_cli)
  tfmt_set_search_path(tfmt_cli "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS tfmt_cli COMPONENT runtime)
endif()
install(DIRECTORY include/tfmt ${PROJECT_BINARY_DIR}/include/tfmt TYPE INCLUDE)
install(DIRECTORY schema/ DESTINATION ${CMAKE_INSTALL_DATADIR}/tfmt)
install(DIRECTORY reader/ DESTINATION ${CMAKE_INSTALL_DATADIR}/tfmt
        FILES_MATCHING PATTERN "tfmt_reader.[ch]")

configure_package_config_file(cmake/tfmt-config.cmake.in tfmt-config.cmake
                              INSTALL_DESTINATION ${package_dir} NO_SET_AND_CHECK_MACRO
                              NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(tfmt-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/find_target.cmake ${PROJECT_BINARY_DIR}/tfmt-config.cmake
              ${PROJECT_BINARY_DIR}/tfmt-config-version.cmake DESTINATION ${package_dir})
