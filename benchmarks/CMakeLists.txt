# Each source is an executable of the same name, with its own main(). `benchmarks` builds them all.
include(${PROJECT_SOURCE_DIR}/third_party/benchmark.cmake)

add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  netfold_set_up_program(${name})
  target_link_libraries(${name} PRIVATE benchmark::benchmark)
  add_dependencies(benchmarks ${name})
endforeach()
