// CMake precompiles headers only for a target with a source file. The test programs share these.
