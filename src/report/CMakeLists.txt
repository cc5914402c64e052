target_sources(fp4lab PRIVATE
  analysis_records.cpp
  analysis_text.cpp
  catalog.cpp
  contents.cpp
  conversion.cpp
  detail.cpp
  explanation.cpp
  layers_records.cpp
  layers_text.cpp
  measures.cpp
  plan.cpp
  products.cpp
  ranking.cpp
  records.cpp
  table.cpp
  text.cpp
  verdicts.cpp)
