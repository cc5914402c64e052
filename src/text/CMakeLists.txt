target_sources(fp4lab PRIVATE numbers.cpp)
