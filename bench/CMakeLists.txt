find_package(benchmark REQUIRED)

add_library(fp4lab_bench_harness STATIC
  harness/ggml.cpp harness/inputs.cpp harness/main.cpp harness/report.cpp harness/timings.cpp)
fp4lab_compile_options(fp4lab_bench_harness)
target_include_directories(fp4lab_bench_harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fp4lab_bench_harness
  PUBLIC fp4lab fmt::fmt
  PRIVATE benchmark::benchmark hwy::hwy ${CMAKE_DL_LIBS})

# A suite is one file that defines make_suite().
foreach(suite paths quantize schemes gemm check python)
  add_executable(bench_${suite} ${suite}.cpp)
  fp4lab_compile_options(bench_${suite})
  target_link_libraries(bench_${suite} PRIVATE fp4lab_bench_harness)
endforeach()

find_package(OpenBLAS REQUIRED CONFIG)
foreach(suite paths gemm)
  target_include_directories(bench_${suite} SYSTEM PRIVATE ${OpenBLAS_INCLUDE_DIRS})
  target_link_libraries(bench_${suite} PRIVATE ${OpenBLAS_LIBRARIES})
endforeach()

add_executable(bench_gemm_memory gemm_memory.cpp)
fp4lab_compile_options(bench_gemm_memory)
target_link_libraries(bench_gemm_memory PRIVATE fp4lab fmt::fmt)
