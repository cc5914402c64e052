cmake_minimum_required(VERSION 3.22)
project(fp4lab VERSION 0.1.0 LANGUAGES CXX)

option(FP4LAB_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FP4LAB_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(FP4LAB_BUILD_PYTHON "Build the Python package's core" OFF)
option(FP4LAB_INSTALL "Install the library, its CMake package and the command" ${PROJECT_IS_TOP_LEVEL})
option(FP4LAB_MPI "Also build fp4lab-mpi, if MPI is found" ${PROJECT_IS_TOP_LEVEL})
option(FP4LAB_CUDA "Build the GPU kernels, if the CUDA Toolkit 12.8 or later is found" ON)
option(FP4LAB_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
option(FP4LAB_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/compile_options.cmake)
include(cmake/unity_build.cmake)

find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS context)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED)

configure_file(src/version.hpp.in generated/version.hpp @ONLY)

# Each layer's folder adds its own sources.
add_library(fp4lab STATIC)
add_library(fp4lab::fp4lab ALIAS fp4lab)
fp4lab_compile_options(fp4lab)
fp4lab_precompile(fp4lab)
set_target_properties(fp4lab PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(fp4lab PUBLIC cxx_std_20)
target_include_directories(fp4lab PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(fp4lab PRIVATE Boost::context fmt::fmt hwy::hwy OpenMP::OpenMP_CXX)
# Eigen is only headers, which users of the installed library then do not need.
target_link_libraries(fp4lab PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)

foreach(layer text scheme tensor cpu ops io checkpoint recipe analysis calibrate runner check study results
    report workflows cli)
  add_subdirectory(src/${layer})
endforeach()
add_subdirectory(cuda)

if(FP4LAB_INSTALL AND NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(FP4LAB_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(FP4LAB_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(FP4LAB_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
