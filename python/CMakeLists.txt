# The extension netfold._C. In the build tree, python/netfold links to the package's sources.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import torch; print(torch.__version__, end='')"
                OUTPUT_VARIABLE NETFOLD_PYTHON_TORCH COMMAND_ERROR_IS_FATAL ANY)
string(FIND "${NETFOLD_PYTHON_TORCH}" "${NETFOLD_TORCH_VERSION}" position)
if(NOT position EQUAL 0)
  message(FATAL_ERROR "${Python_EXECUTABLE} has torch ${NETFOLD_PYTHON_TORCH}, but "
                      "${NETFOLD_TORCH_ROOT} holds LibTorch ${NETFOLD_TORCH_VERSION}.")
endif()
find_library(NETFOLD_TORCH_PYTHON torch_python PATHS ${NETFOLD_TORCH_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
# It must be the pybind11 that torch was built with, whose headers lie beside torch's own.
find_path(NETFOLD_PYBIND11_INCLUDE_DIR pybind11/pybind11.h HINTS ${NETFOLD_TORCH_ROOT}/include REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cc)
Python_add_library(netfold_python MODULE WITH_SOABI ${sources})
netfold_set_flags(netfold_python)
target_include_directories(netfold_python SYSTEM PRIVATE ${NETFOLD_PYBIND11_INCLUDE_DIR})
target_link_libraries(netfold_python PRIVATE netfold::netfold netfold_abseil ${NETFOLD_TORCH_PYTHON})
target_precompile_headers(netfold_python PRIVATE ${PROJECT_SOURCE_DIR}/cmake/pch/python.h)
set(package ${PROJECT_BINARY_DIR}/python/netfold)
set_target_properties(netfold_python PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${package}
  CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")

file(CONFIGURE OUTPUT ${package}/torch_version.txt CONTENT "${NETFOLD_PYTHON_TORCH}")
file(GLOB modules CONFIGURE_DEPENDS netfold/*.py netfold/*.pyi netfold/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

# The wheel is this component and the package's sources.
if(SKBUILD)
  install(TARGETS netfold_python LIBRARY DESTINATION . COMPONENT python)
  install(TARGETS netfold_graph netfold_runtime netfold_compression netfold_deploy netfold_report
          LIBRARY DESTINATION lib COMPONENT python NAMELINK_SKIP)
  install(FILES ${package}/torch_version.txt DESTINATION . COMPONENT python)
endif()
