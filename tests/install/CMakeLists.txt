# A user's project. It takes netfold from NETFOLD_SOURCE if that is set, and otherwise as installed.
cmake_minimum_required(VERSION 4.4)
project(netfold_user LANGUAGES CXX)

if(NETFOLD_SOURCE)
  add_subdirectory(${NETFOLD_SOURCE} ${NETFOLD_SOURCE}/build)
else()
  find_package(netfold 0.1 REQUIRED)
endif()

add_executable(main_job main_job.cc)
target_link_libraries(main_job PRIVATE netfold::netfold)
