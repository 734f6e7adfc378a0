include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tfmt)

foreach(component core onednn)
  if(TARGET tfmt_${component})
    set_target_properties(tfmt_${component} PROPERTIES EXPORT_NAME ${component}
                                                       INSTALL_RPATH "$ORIGIN")
    install(TARGETS tfmt_${component} EXPORT tfmt-${component}-targets)
    install(EXPORT tfmt-${component}-targets NAMESPACE tfmt:: DESTINATION ${package_dir})
  endif()
endforeach()
if(TARGET tfmt_cli)
  set_target_properties(tfmt_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS tfmt_cli)
endif()
install(DIRECTORY include/tfmt TYPE INCLUDE)
install(DIRECTORY schema/ DESTINATION ${CMAKE_INSTALL_DATADIR}/tfmt)

configure_package_config_file(cmake/tfmt-config.cmake.in tfmt-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(tfmt-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/dependencies.cmake ${PROJECT_BINARY_DIR}/tfmt-config.cmake
              ${PROJECT_BINARY_DIR}/tfmt-config-version.cmake DESTINATION ${package_dir})
