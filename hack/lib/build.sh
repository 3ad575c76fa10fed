# Builds static binaries. PROFILE is release (the default), dist or dev.

PROFILE=${PROFILE:-release}
[[ $PROFILE =~ ^(release|dist|dev)$ ]] || die "PROFILE must be release, dist or dev, not '$PROFILE'"
command -v cargo >/dev/null || die "cargo is missing; install Rust from https://rustup.rs"

# Naming the target keeps the flag away from procedural macros, which cannot be static.
export CARGO_BUILD_TARGET=${CARGO_BUILD_TARGET:-$(uname -m)-unknown-linux-gnu}
target_key=${CARGO_BUILD_TARGET//-/_}
export "CARGO_TARGET_${target_key^^}_RUSTFLAGS=-C target-feature=+crt-static"

# Optional stores are tested with the release build; the quick build has only those in FEATURES, or with
# FEATURES=all, every one.
CARGO_FLAGS=(--profile "$PROFILE")
if [ "$PROFILE" != dev ] || [ "${FEATURES:-}" = all ]; then
  CARGO_FLAGS+=(--locked --all-features)
elif [ -n "${FEATURES:-}" ]; then
  CARGO_FLAGS+=(--features "$FEATURES")
fi

# Link-time optimisation is too slow for every test program, so those that test the shipped binary are debug builds.
TEST_FLAGS=("${CARGO_FLAGS[@]}")
# shellcheck disable=SC2034 # read by the caller
[ "$PROFILE" != dist ] || TEST_FLAGS=(--locked --all-features)

declare -A BUILT

build() { # CARGO-ARGUMENT...: builds, and puts each executable's path in BUILT, by its target's name
  local messages name path
  command -v jq >/dev/null || install_debs jq
  [[ " $* " != *" --all-features "* && $* != *etcd* ]] || install_protoc
  messages=$(cargo build --message-format=json-render-diagnostics "$@")
  while read -r name path; do
    # shellcheck disable=SC2034 # read by the caller
    BUILT[$name]=$path
  done < <(jq -r 'select(.executable) | "\(.target.name) \(.executable)"' <<<"$messages")
}
