tfmt_add_component(
  passes
  FOLDERS graph/ops graph/ir+graph/passes
  USES core
  PRIVATE ${text_libraries} simdjson::simdjson)

if(TFMT_WITH_GRAPH)
  tfmt_add_component(
    graph
    FOLDERS graph/onnx+graph/run
    USES core passes onednn
    PRIVATE ${text_libraries} ${TFMT_ONNX_LIBRARIES} DNNL::dnnl OpenMP::OpenMP_CXX)
endif()
