target_sources(fp4lab PRIVATE
  balance.cpp crew.cpp fingerprint.cpp journal.cpp name_pattern.cpp path_pattern.cpp)
