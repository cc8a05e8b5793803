# shellcheck shell=bash
# A stand-in for the official rust image, for a Debian host that may reach no image registry.
# It has the host's Rust toolchain and only such Debian packages as the official image has too.
# The caller supplies the `build` function.

readonly BUILDER_PACKAGES=(binutils coreutils dash findutils gcc libc6-dev)

# Lists the files of those packages and of all that they depend on.
builder_files() {
  apt-cache depends --recurse --installed --important "${BUILDER_PACKAGES[@]}" |
    grep '^[a-z]' | sort -u |
    { xargs dpkg-query --listfiles 2>/dev/null || true; } |
    grep '^/' | grep -v '^/usr/share/' | sed -E 's#^/(bin|sbin|lib[^/]*)/#/usr/\1/#' | sort -u
}

# build_with_host_builder SCRATCH_DIR BUILD_ARGS...
build_with_host_builder() {
  local context=$1 cargo_home=${CARGO_HOME:-$HOME/.cargo} target_dir dir seeds=()
  have dpkg-query || die "building from source needs a Docker engine or a Debian host"
  cargo fetch --locked

  mkdir -p "$context"/rootfs/{seed,tmp}
  builder_files | tar --create --no-recursion --ignore-failed-read --files-from - 2>/dev/null |
    tar --extract --directory "$context/rootfs"
  ln -s gcc "$context/rootfs/usr/bin/cc"
  # With the host's paths, cargo takes the dependencies that `make static` compiled for its own.
  cat >"$context/Dockerfile" <<DOCKERFILE
FROM scratch
COPY rootfs/ /
ENV PATH=/rust/bin:/usr/bin CARGO_HOME=$cargo_home CARGO_NET_OFFLINE=true
RUN --mount=type=cache,id=halfmq-target,target=/cache cp -a /seed/. /cache
DOCKERFILE

  target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")
  for dir in release "$(rustc --print host-tuple)"; do
    if [[ -d $target_dir/$dir ]]; then seeds+=(--volume "$target_dir/$dir:/seed/$dir:ro"); fi
  done
  build "${seeds[@]}" --tag localhost/halfmq-builder "$context"

  build --build-arg BUILDER_IMAGE=localhost/halfmq-builder \
    --volume "$(rustc --print sysroot):/rust:ro" \
    --volume "$cargo_home/registry:$cargo_home/registry" "${@:2}"
}
