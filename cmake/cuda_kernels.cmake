# Adds the fused CUDA kernels to netfold_compression, where they can be built.
include(${PROJECT_SOURCE_DIR}/third_party/cuda.cmake)
if(NOT NETFOLD_HAS_CUDA)
  return()
endif()

set(kernels ${PROJECT_SOURCE_DIR}/compression/quantization/kernels)
add_library(netfold_cuda STATIC ${kernels}/detail/launch_on_cuda.cu)
# nvcc 13.0 has no C++23, so the headers that the kernels include keep to C++20.
set_target_properties(netfold_cuda PROPERTIES CUDA_STANDARD 20 POSITION_INDEPENDENT_CODE ON)
target_link_libraries(netfold_cuda PRIVATE netfold_graph netfold::torch ${NETFOLD_C10_CUDA})
target_link_libraries(netfold_compression PRIVATE $<BUILD_INTERFACE:netfold_cuda>)
set_source_files_properties(${kernels}/cuda_kernels.cc PROPERTIES
  COMPILE_DEFINITIONS NETFOLD_HAS_CUDA)
