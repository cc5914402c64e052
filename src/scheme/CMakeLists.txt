target_sources(fp4lab PRIVATE
  catalog.cpp conflicts.cpp keys.cpp scheme.cpp suggest.cpp sweep.cpp values.cpp)
