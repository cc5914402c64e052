fp4lab_add_sources(fp4lab executor.cpp lent_threads.cpp line_reader.cpp)
add_subdirectory(quantize)
add_subdirectory(gemm)
