# Configures and builds the presets of CMakePresets.json. Progress goes to standard error, which
# leaves standard output to the results.

use_ccache() {
  if has_command ccache; then
    export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER-ccache}
    # Without these, ccache passes over every file that uses a precompiled header.
    export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS-pch_defines,time_macros}
  fi
}

# configure_preset PRESET [CMAKE_ARGUMENT]...
configure_preset() {
  local tool
  for tool in "${CXX:-c++}" cmake ninja; do
    has_command "$tool" || fail "$tool is not installed"
  done
  provide_highway
  use_ccache
  cmake --preset "$@" --log-level=WARNING --no-warn-unused-cli >/dev/null
} >&2

# build_preset PRESET [CMAKE_BUILD_ARGUMENT]...
build_preset() {
  cmake --build --preset "$@" --parallel "$jobs" >&2
}
