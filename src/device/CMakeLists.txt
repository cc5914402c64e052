target_sources(fp4lab PRIVATE cuda.cpp device.cpp gemm.cpp quantize.cpp)
