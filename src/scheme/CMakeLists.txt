fp4lab_add_sources(fp4lab LIGHT
  braces.cpp catalog.cpp conflicts.cpp draft.cpp keys.cpp scheme.cpp suggest.cpp sweep.cpp
  values.cpp words.cpp)
