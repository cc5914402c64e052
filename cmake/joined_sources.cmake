option(FP4LAB_JOIN_SOURCES "Compile each list of sources as one file, which is far quicker" ON)

# fp4lab_add_sources(TARGET [LIGHT] SOURCE...)
# Most of a small file's compile time goes into templates that its neighbours instantiate too, so
# the sources are compiled together, and must not define the same name twice in one namespace.
# LIGHT is for code without hot loops, where more optimisation would only cost compile time.
function(fp4lab_add_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "LIGHT" "" "")
  list(TRANSFORM arg_UNPARSED_ARGUMENTS PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE files)
  list(LENGTH files count)
  if(FP4LAB_JOIN_SOURCES AND count GREATER 1)
    list(GET files 0 first)
    cmake_path(GET first STEM name)
    list(TRANSFORM files REPLACE ".+" "#include \"\\0\"\n")
    string(JOIN "" text ${files})
    set(files ${CMAKE_CURRENT_BINARY_DIR}/${name}_and_others.cpp)
    file(CONFIGURE OUTPUT ${files} CONTENT "${text}" @ONLY)
  endif()
  target_sources(${target} PRIVATE ${files})
  if(arg_LIGHT)
    set_property(SOURCE ${files} TARGET_DIRECTORY ${target} APPEND PROPERTY
      COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    if(FP4LAB_SANITIZE_BRIEF AND CMAKE_CURRENT_SOURCE_DIR MATCHES "/src/(check|gpu|report|study)")
      set_property(SOURCE ${files} TARGET_DIRECTORY ${target} APPEND PROPERTY
        COMPILE_OPTIONS -fno-sanitize=all)
    endif()
  endif()
endfunction()
