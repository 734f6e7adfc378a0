if(TFMT_WITH_GRAPH)
  tfmt_add_component(
    graph
    FOLDERS graph/ops graph/ir graph/passes graph/onnx graph/run
    USES core onednn
    PRIVATE ${text_libraries} ${TFMT_ONNX_LIBRARIES} DNNL::dnnl simdjson::simdjson OpenMP::OpenMP_CXX)
endif()
