fp4lab_add_sources(fp4lab buffer.cpp groups.cpp scale_layout.cpp storage.cpp view.cpp)
