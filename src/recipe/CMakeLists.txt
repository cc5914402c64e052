target_sources(fp4lab PRIVATE
  canonical.cpp
  presets.cpp
  products.cpp
  quantized_groups.cpp
  recipe.cpp
  scheme_draft.cpp
  streams.cpp)
