# Each NAME.cc is the executable NAME. One that includes support/image_folder.h needs libjpeg-turbo,
# and one that makes a Gloo group needs Gloo's headers, which LibTorch does not ship. They are left
# out where those are missing. One that takes no arguments is also a test.
add_library(netfold_example_support STATIC EXCLUDE_FROM_ALL
  support/csv.cc support/fashion_mnist.cc support/weights.cc)
netfold_set_up_program(netfold_example_support)
# GCC and Clang both accept a precompiled header under a macro that it never mentions.
set_source_files_properties(support/fashion_mnist.cc PROPERTIES
  COMPILE_DEFINITIONS NETFOLD_EXAMPLE_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

find_path(NETFOLD_TURBOJPEG_INCLUDE_DIR turbojpeg.h)
find_library(NETFOLD_TURBOJPEG_LIBRARY turbojpeg)
set(has_jpeg OFF)
if(NETFOLD_TURBOJPEG_INCLUDE_DIR AND NETFOLD_TURBOJPEG_LIBRARY)
  set(has_jpeg ON)
  target_sources(netfold_example_support PRIVATE support/image_folder.cc)
  target_include_directories(netfold_example_support SYSTEM PRIVATE ${NETFOLD_TURBOJPEG_INCLUDE_DIR})
  target_link_libraries(netfold_example_support PRIVATE ${NETFOLD_TURBOJPEG_LIBRARY})
endif()

find_path(NETFOLD_GLOO_INCLUDE_DIR gloo/rendezvous/store.h)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  file(STRINGS ${source} needs_jpeg REGEX "support/image_folder.h")
  if(needs_jpeg AND NOT has_jpeg)
    message(STATUS "The example ${name} is left out: libjpeg-turbo was not found")
    continue()
  endif()
  file(STRINGS ${source} needs_gloo REGEX "ProcessGroupGloo.hpp")
  if(needs_gloo AND NOT NETFOLD_GLOO_INCLUDE_DIR)
    message(STATUS "The example ${name} is left out: Gloo's headers were not found")
    continue()
  endif()
  add_executable(${name} ${source})
  if(needs_gloo)
    # Through a link, since the rest of that folder may be for another compiler.
    set(headers ${CMAKE_CURRENT_BINARY_DIR}/${name}_headers)
    file(MAKE_DIRECTORY ${headers})
    file(CREATE_LINK ${NETFOLD_GLOO_INCLUDE_DIR}/gloo ${headers}/gloo SYMBOLIC)
    target_include_directories(${name} SYSTEM PRIVATE ${headers})
  endif()
  netfold_set_up_program(${name})
  target_link_libraries(${name} PRIVATE netfold_example_support indicators::indicators)
  file(STRINGS ${source} needs_no_arguments REGEX "^int main\\(\\)")
  if(needs_no_arguments)
    add_test(NAME example_${name} COMMAND ${name})
    # They train on every core.
    set_tests_properties(example_${name} PROPERTIES RUN_SERIAL ON)
  endif()
endforeach()
