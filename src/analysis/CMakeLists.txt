fp4lab_add_sources(fp4lab
  analyze.cpp analyze_detail.cpp cell_map.cpp decibels.cpp detail_tally.cpp error_stats.cpp
  exact_sum.cpp explain.cpp histogram.cpp pareto.cpp tile_detail.cpp tile_errors.cpp)
add_subdirectory(layers)
