target_sources(fp4lab PRIVATE
  analysis_records.cpp
  analysis_text.cpp
  catalog.cpp
  contents.cpp
  conversion.cpp
  detail.cpp
  explanation.cpp
  measures.cpp
  numbers.cpp
  ranking.cpp
  records.cpp
  table.cpp
  text.cpp)
