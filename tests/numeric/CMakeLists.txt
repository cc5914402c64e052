fp4lab_add_tests(numeric SOURCES formats_test.cpp random_test.cpp)

# Only the toolkit's headers are needed: these conversions also run on the host.
find_path(FP4LAB_CUDA_HEADERS cuda_fp4.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
  PATH_SUFFIXES include)
if(FP4LAB_CUDA_HEADERS)
  fp4lab_add_tests(cuda_headers SOURCES cuda_headers_test.cpp)
  target_include_directories(test_cuda_headers SYSTEM PRIVATE ${FP4LAB_CUDA_HEADERS})
else()
  add_test(NAME cuda_headers COMMAND ${CMAKE_COMMAND} -E echo "Skipped: no CUDA Toolkit 12.8 or later")
  set_tests_properties(cuda_headers PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
endif()
