# Each <layer>/**/<name>_test.cc is the executable <name>_test, linked to its layer and those below.
include(${PROJECT_SOURCE_DIR}/third_party/testing.cmake)

# Tests spend their time in the libraries, so optimising them would only slow the build.
add_compile_options(-O0)

add_library(netfold_testing INTERFACE)
target_link_libraries(netfold_testing INTERFACE
  GTest::gmock_main GTest::gmock GTest::gtest rapidcheck netfold_abseil nlohmann_json::nlohmann_json)
target_include_directories(netfold_testing INTERFACE . ${PROJECT_SOURCE_DIR}/examples)
netfold_add_pch(netfold_test_pch cmake/pch/test.h netfold::torch netfold_testing)

foreach(layer IN ITEMS graph runtime compression deploy cli)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*_test.cc)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    netfold_set_flags(${name})
    string(REPLACE cli report library netfold_${layer})
    target_link_libraries(${name} PRIVATE ${library} netfold_testing)
    if(NOT layer STREQUAL "graph")
      target_precompile_headers(${name} REUSE_FROM netfold_test_pch)
    endif()
    if(layer STREQUAL "compression")
      target_link_libraries(${name} PRIVATE hwy::hwy)
    endif()
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
endforeach()

add_subdirectory(fuzz)
