# The library netfold_report, which defines Network::report, and the tool `netfold`.
include(${PROJECT_SOURCE_DIR}/third_party/graphviz.cmake)
netfold_expose(cli)

file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
set(page_source ${CMAKE_CURRENT_BINARY_DIR}/page.cc)
add_custom_command(OUTPUT ${page_source} DEPENDS report/embed_page.cmake ${page_files}
  DEPENDS_EXPLICIT_ONLY VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_source} -P ${CMAKE_CURRENT_SOURCE_DIR}/report/embed_page.cmake)

file(GLOB report_sources CONFIGURE_DEPENDS report/*.cc)
add_library(netfold_report SHARED ${report_sources} ${page_source})
add_library(netfold::report ALIAS netfold_report)
target_link_libraries(netfold_report PUBLIC netfold_compression)
set_target_properties(netfold_report PROPERTIES EXPORT_NAME report INSTALL_RPATH "$ORIGIN"
  SOVERSION for-libtorch-${NETFOLD_TORCH_VERSION})
set_source_files_properties(${page_source} report/layout.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
if(TARGET netfold_graphviz)
  target_link_libraries(netfold_report PRIVATE $<BUILD_INTERFACE:netfold_graphviz>)
  set_source_files_properties(report/layout.cc PROPERTIES COMPILE_DEFINITIONS NETFOLD_HAS_GRAPHVIZ)
endif()
install(TARGETS netfold_report EXPORT netfold)
set(targets netfold_report)

if(NETFOLD_BUILD_TOOL)
  include(${PROJECT_SOURCE_DIR}/third_party/cli11.cmake)
  file(GLOB tool_sources CONFIGURE_DEPENDS *.cc)
  add_executable(netfold_tool ${tool_sources})
  target_link_libraries(netfold_tool PRIVATE netfold_deploy netfold_report CLI11::CLI11)
  set_source_files_properties(main.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_DEFINITIONS NETFOLD_VERSION="${PROJECT_VERSION}")
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(netfold_tool PROPERTIES OUTPUT_NAME netfold
    INSTALL_RPATH "$ORIGIN/${to_libraries}")
  install(TARGETS netfold_tool)
  list(APPEND targets netfold_tool)
endif()

foreach(target IN LISTS targets)
  netfold_set_flags(${target})
  target_precompile_headers(${target} REUSE_FROM netfold_library_pch)
  foreach(library IN ITEMS netfold_abseil netfold_openmp nlohmann_json::nlohmann_json)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${library}>)
  endforeach()
endforeach()
