fp4lab_add_sources(fp4lab entries.cpp rounding.cpp scales.cpp true_error.cpp)
fp4lab_add_sources(fp4lab pairs.cpp rotation.cpp smoothing.cpp transforms.cpp)
fp4lab_add_sources(fp4lab LIGHT
  audit.cpp compare.cpp config.cpp ignore_list.cpp levels.cpp originals.cpp own_tensors.cpp weight.cpp)
