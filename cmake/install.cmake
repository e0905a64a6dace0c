# The package that find_package(netfold) loads.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/netfold)
install(TARGETS netfold EXPORT netfold)
install(FILES netfold.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/netfold)
foreach(layer IN ITEMS graph runtime compression deploy)
  target_include_directories(netfold_${layer}
    PUBLIC $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
install(EXPORT netfold NAMESPACE netfold:: FILE netfoldTargets.cmake DESTINATION ${package_dir})

configure_file(cmake/netfoldConfig.cmake.in netfoldConfig.cmake @ONLY)
write_basic_package_version_file(netfoldConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/netfoldConfig.cmake
              ${PROJECT_BINARY_DIR}/netfoldConfigVersion.cmake
              third_party/libtorch.cmake
        DESTINATION ${package_dir})
