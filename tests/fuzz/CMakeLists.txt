# Each <name>_fuzz.cc gives <name>_fuzzer, which `./dev fuzz` builds and runs, and the test
# <name>_seeds_test.
add_library(netfold_fuzz_engine OBJECT EXCLUDE_FROM_ALL engine.cc json_mutator.cc)
add_library(netfold_fuzz_seeds OBJECT seeds_test.cc)
foreach(target IN ITEMS netfold_fuzz_engine netfold_fuzz_seeds)
  netfold_set_flags(${target})
  target_link_libraries(${target} PRIVATE netfold_graph netfold_testing)
endforeach()
# The engine's own branches must not count as coverage.
target_compile_options(netfold_fuzz_engine PRIVATE -O1 -fno-sanitize=all)

add_library(netfold_fuzz_samples OBJECT samples.cc)
netfold_set_flags(netfold_fuzz_samples)
target_link_libraries(netfold_fuzz_samples PUBLIC netfold_compression netfold_testing)
target_precompile_headers(netfold_fuzz_samples REUSE_FROM netfold_test_pch)

# netfold_add_fuzzer(NAME LAYER [SOURCE...])
function(netfold_add_fuzzer name layer)
  set(objects ${name}_fuzz)
  add_library(${name}_fuzz OBJECT ${name}_fuzz.cc ${ARGN})
  netfold_set_flags(${name}_fuzz)
  target_link_libraries(${name}_fuzz PUBLIC netfold_${layer} netfold_testing)
  if(NOT layer STREQUAL "graph")
    target_precompile_headers(${name}_fuzz REUSE_FROM netfold_test_pch)
    list(APPEND objects netfold_fuzz_samples)
  endif()

  add_executable(${name}_seeds_test)
  target_link_libraries(${name}_seeds_test PRIVATE ${objects} netfold_fuzz_seeds)
  add_test(NAME ${name}_seeds_test COMMAND ${name}_seeds_test --gtest_brief=1)

  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL)
  target_link_libraries(${name}_fuzzer PRIVATE ${objects} netfold_fuzz_engine)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

netfold_add_fuzzer(selector graph)
netfold_add_fuzzer(address graph)
netfold_add_fuzzer(pattern graph)
netfold_add_fuzzer(config compression)
netfold_add_fuzzer(safetensors compression)
netfold_add_fuzzer(checkpoint compression)
netfold_add_fuzzer(npy compression ${PROJECT_SOURCE_DIR}/cli/npy.cc)
netfold_add_fuzzer(program deploy)
