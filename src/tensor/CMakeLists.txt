target_sources(fp4lab PRIVATE buffer.cpp)
