target_sources(fp4lab PRIVATE config.cpp reader.cpp scale_entries.cpp weights.cpp)
