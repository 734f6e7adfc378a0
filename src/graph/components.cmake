# The operations have no state, and tfmt::graph builds on them.
file(GLOB graph_helpers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} graph/ops/*.cc)
tfmt_add_component(
  passes
  FOLDERS graph/ir+graph/passes
  HELPERS ${graph_helpers} graph/ir/graph_in.cc
  USES core
  PRIVATE ${text_libraries} simdjson::simdjson)

if(TFMT_WITH_GRAPH)
  tfmt_add_component(
    graph
    FOLDERS graph/onnx+graph/run
    USES core passes onednn
    PRIVATE ${text_libraries} ${TFMT_ONNX_LIBRARIES} DNNL::dnnl OpenMP::OpenMP_CXX)
endif()
