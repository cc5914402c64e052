find_package(nlohmann_json REQUIRED)

target_sources(fp4lab PRIVATE
  checkpoint.cpp
  folder.cpp
  json.cpp
  json_parser.cpp
  mapped_file.cpp
  npy.cpp
  readers.cpp
  safetensors.cpp
  shard_index.cpp
  stored_type.cpp
  utf8.cpp)
target_link_libraries(fp4lab PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
