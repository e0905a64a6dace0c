cmake_minimum_required(VERSION 4.4)
project(netfold VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Compresses a neural network without editing it")

if((CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
   OR (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 22))
  message(FATAL_ERROR "netfold needs GCC 16 or Clang 22, but ${CMAKE_CXX_COMPILER} is "
                      "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}.")
endif()

option(NETFOLD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NETFOLD_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(NETFOLD_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(NETFOLD_BUILD_TOOL "Build the command-line tool" ${PROJECT_IS_TOP_LEVEL})
option(NETFOLD_BUILD_PYTHON "Build the Python extension (needs Python's torch)" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

include(GNUInstallDirs)
include(third_party/libraries.cmake)
include(cmake/targets.cmake)

netfold_add_pch(netfold_library_pch cmake/pch/library.h
  netfold::torch netfold_abseil netfold_openmp nlohmann_json::nlohmann_json)
netfold_add_layer(graph PRIVATE netfold_abseil Boost::headers re2::re2 nlohmann_json::nlohmann_json)
# conda's libraries need the newer libstdc++ that lies beside its LibTorch.
target_link_directories(netfold_graph PUBLIC $<BUILD_INTERFACE:${NETFOLD_TORCH_ROOT}/lib>)
netfold_add_layer(runtime PCH netfold_library_pch
  PUBLIC netfold_graph netfold::torch
  PRIVATE netfold_abseil netfold_openmp nlohmann_json::nlohmann_json)
netfold_add_layer(compression PCH netfold_library_pch
  PUBLIC netfold_runtime
  PRIVATE netfold_abseil netfold_openmp nlohmann_json::nlohmann_json hwy::hwy indicators::indicators)
include(cmake/cuda_kernels.cmake)
add_subdirectory(deploy)
add_subdirectory(cli)

add_library(netfold INTERFACE)
add_library(netfold::netfold ALIAS netfold)
target_link_libraries(netfold INTERFACE netfold_deploy netfold_report)
netfold_expose(netfold.h)

include(cmake/install.cmake)

netfold_add_pch(netfold_program_pch cmake/pch/program.h netfold::torch)
foreach(part IN ITEMS tests examples benchmarks python)
  string(TOUPPER ${part} switch)
  file(GLOB listed CONFIGURE_DEPENDS ${part}/CMakeLists.txt)
  if(NETFOLD_BUILD_${switch} AND listed)
    enable_testing()
    add_subdirectory(${part})
  endif()
endforeach()
