# Sourced by scripts that need programs: finds them, and installs those that are missing.
# shellcheck shell=bash

tools_cache=${XDG_CACHE_HOME:-$HOME/.cache}/bcsdns
PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH:/usr/sbin:$tools_cache/conda/bin

die() {
  echo "error: $*" >&2
  exit 1
}

# missing PROGRAM:PACKAGE...: prints the packages whose program is not on the PATH.
missing() {
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || echo "${pair#*:}"
  done | sort -u
}

# need_debian PROGRAM:PACKAGE...
need_debian() {
  local packages root=() extra=$tools_cache/debian
  mapfile -t packages < <(missing "$@")
  ((${#packages[@]})) || return 0
  command -v apt-get >/dev/null || die "install these and run again: ${packages[*]}"
  ((EUID == 0)) || root=(sudo)
  "${root[@]}" apt-get update -qq
  # Some of these packages are servers, which must not be started on this machine's ports.
  mkdir -p "$extra"
  printf '#!/bin/sh\n' | tee "$extra/invoke-rc.d" "$extra/deb-systemd-invoke" >"$extra/deb-systemd-helper"
  chmod +x "$extra"/*
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o "DPkg::Path=$extra:/usr/sbin:/usr/bin:/sbin:/bin" "${packages[@]}" >/dev/null
}

# need_conda PROGRAM:PACKAGE...
need_conda() {
  local packages conda verb=create
  mapfile -t packages < <(missing "$@")
  ((${#packages[@]})) || return 0
  conda=$(command -v micromamba mamba conda | head -n 1) || true
  [ -n "$conda" ] || die "install micromamba, or put these on the PATH: ${packages[*]}"
  [ ! -d "$tools_cache/conda/conda-meta" ] || verb=install
  "$conda" "$verb" -y -q -p "$tools_cache/conda" --override-channels -c conda-forge "${packages[@]}"
}

last_release=a63225e

# build_last_release PROJECT: puts that release's files and its program into PROJECT/target/released.
build_last_release() {
  local folder=$1/target/released
  git -C "$1" cat-file -e "$last_release" || die "this needs a clone with the commit $last_release"
  mkdir -p "$folder"
  git -C "$1" archive "$last_release" | tar -x -C "$folder"
  cargo build --locked --manifest-path "$folder/Cargo.toml" --target-dir "$folder/target"
  ln -f "$folder/target/debug/bcsdns" "$folder/bcsdns"
}
