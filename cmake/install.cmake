include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tfmt)

get_property(components GLOBAL PROPERTY tfmt_components)
foreach(component ${components})
  install(TARGETS tfmt_${component} EXPORT tfmt-${component}-targets LIBRARY COMPONENT runtime)
  install(EXPORT tfmt-${component}-targets NAMESPACE tfmt:: DESTINATION ${package_dir})
endforeach()
if(TARGET tfmt_cli)
  tfmt_set_search_path(tfmt_cli "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS tfmt_cli COMPONENT runtime)
endif()
install(DIRECTORY include/tfmt TYPE INCLUDE)
install(DIRECTORY schema/ DESTINATION ${CMAKE_INSTALL_DATADIR}/tfmt)

configure_package_config_file(cmake/tfmt-config.cmake.in tfmt-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(tfmt-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/dependencies.cmake ${PROJECT_BINARY_DIR}/tfmt-config.cmake
              ${PROJECT_BINARY_DIR}/tfmt-config-version.cmake DESTINATION ${package_dir})
