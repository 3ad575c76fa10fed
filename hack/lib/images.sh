# Makes image archives from folders, with no daemon or registry, and loads them on the nodes.

digest() { sha256sum <"$1" | cut -c-64; }

# The same files give the same archive, so that `load` can skip it. CONFIG is JSON with more of the image's config.
pack_image() { # ARCHIVE NAME ROOTFS USER [ENTRYPOINT...]
  local archive=$1 name=$2 rootfs=$3 user=$4 work arch
  local tar=(tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner)
  shift 4
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  work=$(mktemp -d)
  chmod 755 "$rootfs"
  "${tar[@]}" -C "$rootfs" -cf "$work/layer.tar" .
  jq -n --arg layer "sha256:$(digest "$work/layer.tar")" --arg arch "$arch" --arg user "$user" \
    --argjson more "${CONFIG:-null}" '{
    architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
    config: ({User: $user, Entrypoint: $ARGS.positional, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin:/"]} + $more)
  }' --args -- "$@" >"$work/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  "${tar[@]}" -C "$work" -cf "$archive" config.json manifest.json layer.tar
  rm -r "$work"
}

# The same image as the Dockerfile's last stage.
pack_operator_image() { # ARCHIVE NAME BINARY
  local rootfs
  rootfs=$(mktemp -d)
  install -m 755 "$3" "$rootfs/singleton"
  # The public CAs alone: this host's own bundle may hold private ones.
  install_debs ca-certificates
  cat /usr/share/ca-certificates/mozilla/*.crt | install -D -m 644 /dev/stdin "$rootfs/etc/ssl/certs/ca-certificates.crt"
  pack_image "$1" "$2" "$rootfs" 65532:65532 /singleton
  rm -r "$rootfs"
}

add_busybox() { # ROOTFS
  local applet
  mkdir -p "$1"/{bin,tmp}
  chmod 1777 "$1/tmp"
  cp /bin/busybox "$1/bin"
  for applet in $(/bin/busybox --list); do
    [ "$applet" = busybox ] || ln "$1/bin/busybox" "$1/bin/$applet"
  done
}

add_program() { # ROOTFS PROGRAM: one of this host's programs, with its libraries
  { echo "$2" && ldd "$2" | grep -o '/[^ ]*'; } | xargs cp --parents --dereference -t "$1"
}

load() { # ARCHIVE...
  local archive node loaded sum
  for archive in "$@"; do
    loaded=$DIR/${archive##*/}.loaded
    sum=$(digest "$archive")
    ! grep -sqx "$sum" "$loaded" || continue
    for node in $(nodes); do on "$node" ctr -n k8s.io images import - <"$archive" >/dev/null; done
    echo "$sum" >"$loaded"
  done
}

load_base_images() {
  add_busybox "$DIR/busybox"
  # Debian's busybox under the name that the examples use, so that they run here unchanged.
  pack_image "$DIR/busybox.tar" docker.io/library/busybox:stable "$DIR/busybox" ""
  pack_image "$DIR/pause.tar" localhost/pause:dev "$DIR/busybox" "" /bin/sh -c 'trap exit TERM; sleep 2147483647 & wait'
  load "$DIR"/{busybox,pause}.tar
}
