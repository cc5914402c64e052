fp4lab_add_sources(fp4lab config.cpp reader.cpp scale_entries.cpp weights.cpp)
