foreach(example start_up resnet18_weights)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE tfmt::onednn)
endforeach()
