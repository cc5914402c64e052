target_sources(fp4lab PRIVATE
  braces.cpp catalog.cpp conflicts.cpp keys.cpp scheme.cpp suggest.cpp sweep.cpp values.cpp)
