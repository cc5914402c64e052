target_sources(fp4lab PRIVATE
  audit.cpp config.cpp levels.cpp original.cpp scales.cpp true_error.cpp)
