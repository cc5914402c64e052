fp4lab_add_sources(fp4lab scales.cpp true_error.cpp)
fp4lab_add_sources(fp4lab LIGHT audit.cpp config.cpp ignore_list.cpp levels.cpp original.cpp)
