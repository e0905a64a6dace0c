# The library netfold_deploy. The sources in detail/external are the only ones that see oneDNN and
# libonnx. They are compiled apart, without LibTorch's headers, which may hold other versions.
include(${PROJECT_SOURCE_DIR}/third_party/onednn.cmake)
include(${PROJECT_SOURCE_DIR}/third_party/onnx.cmake)

netfold_add_layer(deploy PCH netfold_library_pch EXCLUDE /detail/external/
  PUBLIC netfold_compression
  PRIVATE netfold_abseil netfold_openmp nlohmann_json::nlohmann_json hwy::hwy netfold_external)

file(GLOB sources CONFIGURE_DEPENDS detail/external/*.cc)
add_library(netfold_external STATIC ${sources})
netfold_set_flags(netfold_external)
target_link_libraries(netfold_external PRIVATE
  netfold_graph $<TARGET_NAME_IF_EXISTS:netfold_onednn> $<TARGET_NAME_IF_EXISTS:netfold_onnx>)
target_compile_definitions(netfold_external PRIVATE NETFOLD_VERSION="${PROJECT_VERSION}")
