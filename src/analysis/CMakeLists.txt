fp4lab_add_sources(fp4lab
  analyze.cpp analyze_detail.cpp cell_map.cpp detail_tally.cpp error_stats.cpp
  exact_sum.cpp explain.cpp explain_extended.cpp pareto.cpp statistics.cpp strip_sums.cpp)
add_subdirectory(layers)
