# Writes include/tfmt/abseil_check.h in the build folder, from the headers of the Abseil in use.
function(tfmt_write_abseil_check)
  get_target_property(folders absl::status INTERFACE_INCLUDE_DIRECTORIES)
  string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^>]*)>" "\\1" folders "${folders}")
  find_path(tfmt_abseil absl/base/options.h HINTS ${folders} NO_CACHE REQUIRED)
  file(READ ${tfmt_abseil}/absl/base/config.h config)
  file(READ ${tfmt_abseil}/absl/base/options.h options)
  # An Abseil that is not a release has no number, which the preprocessor reads as 0.
  set(release 0)
  if(config MATCHES "\n#define ABSL_LTS_RELEASE_VERSION ([0-9]+)")
    set(release ${CMAKE_MATCH_1})
  endif()
  string(REGEX MATCH "\n#define ABSL_OPTION_INLINE_NAMESPACE_NAME ([A-Za-z0-9_]+)" _ "${options}")
  set(namespace ${CMAKE_MATCH_1})
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/abseil_check.h.in
                 ${PROJECT_BINARY_DIR}/include/tfmt/abseil_check.h @ONLY)
endfunction()
