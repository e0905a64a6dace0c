# The kinds of target that the project is made of.

# Makes a file or folder at the root includable as <netfold/NAME>.
function(netfold_expose name)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/netfold)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR}/include/netfold/${name}
       SYMBOLIC)
endfunction()

# The flags of all netfold code. Targets can share a precompiled header only if their flags agree,
# hence -fPIC on programs too and no per-library export macro.
function(netfold_set_flags target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers -fPIC
    "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
endfunction()

# netfold_add_pch(NAME HEADER LIBRARY...): HEADER, precompiled once for the targets that reuse NAME.
function(netfold_add_pch name header)
  set(source ${PROJECT_BINARY_DIR}/pch/${name}.cc)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${source})
  netfold_set_flags(${name})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/${header})
endfunction()

# The shared library netfold_FOLDER, from every source under FOLDER that EXCLUDE does not match.
function(netfold_add_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PCH;EXCLUDE" "PUBLIC;PRIVATE")
  set(target netfold_${folder})
  set(empty ${PROJECT_BINARY_DIR}/empty.cc)
  file(CONFIGURE OUTPUT ${empty} CONTENT "")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${arg_EXCLUDE})
  endif()
  if(NOT sources)
    set(sources ${empty})
  endif()

  add_library(${target} SHARED ${sources})
  add_library(netfold::${folder} ALIAS ${target})
  netfold_set_flags(${target})
  netfold_expose(${folder})
  target_compile_features(${target} PUBLIC cxx_std_23)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC})
  foreach(library IN LISTS arg_PRIVATE)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${library}>)
  endforeach()
  if(arg_PCH)
    target_precompile_headers(${target} REUSE_FROM ${arg_PCH})
  endif()
  # Calls within a layer skip the procedure linkage table.
  target_link_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${folder} INSTALL_RPATH "$ORIGIN")
  # Under another LibTorch the loader may miss a symbol before netfold's own check can run. Its
  # message names the library, so the name says which LibTorch is wanted.
  if(arg_PCH)
    set_target_properties(${target} PROPERTIES SOVERSION for-libtorch-${NETFOLD_TORCH_VERSION})
  endif()

  install(TARGETS ${target} EXPORT netfold)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/netfold
          FILES_MATCHING PATTERN "*.h" PATTERN detail EXCLUDE)
endfunction()

# Sets up an example, a benchmark or a library of their support code.
function(netfold_set_up_program target)
  netfold_set_flags(${target})
  target_link_libraries(${target} PRIVATE netfold::netfold)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_precompile_headers(${target} REUSE_FROM netfold_program_pch)
endfunction()
