# What the studies run in.

# enter_studies REQUIREMENTS_FILE TARGET...: installs and builds, puts the results on the paths, and
# goes back to the user's folder.
enter_studies() {
  local flags
  install_packages "${build_packages[@]}"
  provide_peers "$1"
  mapfile -t flags < <(cmake_flags_for "$FP4LAB_PEERS/bin/python")
  configure_preset release "${flags[@]}" -B build-studies -DFP4LAB_CUDA=OFF -DFP4LAB_MPI=OFF
  cmake --build build-studies --parallel "$jobs" --target "${@:2}" >&2

  cd "$OLDPWD" || exit
  export PATH=$root/build-studies:$FP4LAB_PEERS/bin:$PATH OMP_WAIT_POLICY=passive
  export PYTHONPATH=$root/build-studies/python:$root/studies${PYTHONPATH:+:$PYTHONPATH}
  # Otherwise glibc returns a training step's tensors to the system, and faults them in again.
  export MALLOC_MMAP_THRESHOLD_=$((1 << 30)) MALLOC_TRIM_THRESHOLD_=$((1 << 32))
}
