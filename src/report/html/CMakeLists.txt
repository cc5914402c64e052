fp4lab_add_sources(fp4lab LIGHT
  analysis.cpp
  bar_charts.cpp
  cell_picture.cpp
  comparison.cpp
  document.cpp
  layers.cpp
  markup.cpp
  plan.cpp
  standings.cpp
  study.cpp
  svg.cpp
  tables.cpp
  verdicts.cpp
  xy_charts.cpp)

file(READ page.css style)
file(READ page.js script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css page.js)
configure_file(assets.hpp.in ${PROJECT_BINARY_DIR}/generated/report/html/assets.hpp @ONLY)
