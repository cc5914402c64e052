# Builds Highway from source where the distribution's is too old or absent, as on Ubuntu 22.04.

# Not the floor, 1.0.3, whose own release installs no CMake package.
highway_version=1.2.0
own_highway=$root/.cache/highway-$highway_version

system_highway_will_do() {
  "${CXX:-c++}" -E -x c++ - &>/dev/null <<'END'
#include <hwy/highway.h>
#if HWY_MAJOR * 10000 + HWY_MINOR * 100 + HWY_PATCH < 10003
#error
#endif
END
}

build_highway() {
  local work=$own_highway-source
  note "This system has no Highway 1.0.3 or later; building $highway_version in .cache"
  install_packages git ca-certificates
  rm -rf "$work"
  git -c advice.detachedHead=false clone --quiet --depth 1 --branch "$highway_version" \
    https://github.com/google/highway "$work" ||
    fail "could not download Highway; install version $highway_version and try again"
  cmake -S "$work" -B "$work/build" -G Ninja -Wno-deprecated -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_TESTING=OFF -DHWY_ENABLE_TESTS=OFF \
    -DHWY_ENABLE_CONTRIB=OFF -DHWY_ENABLE_EXAMPLES=OFF >/dev/null
  cmake --build "$work/build" --parallel "$jobs"
  cmake --install "$work/build" --prefix "$own_highway" >/dev/null
  rm -rf "$work"
}

provide_highway() {
  if ! has_command apt-get || system_highway_will_do; then return; fi
  [[ -d $own_highway ]] || build_highway
  export CMAKE_PREFIX_PATH=$own_highway${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}
