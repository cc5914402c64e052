target_sources(fp4lab PRIVATE buffer.cpp groups.cpp scale_layout.cpp storage.cpp view.cpp)
