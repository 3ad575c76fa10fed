# Installs the programs that the cluster and the checks need.

KUBERNETES_VERSION=${KUBERNETES_VERSION:-1.34.3}

install_debs() { # PACKAGE...
  ! dpkg -s "$@" >/dev/null 2>&1 || return 0
  command -v apt-get >/dev/null || die "only Debian and Ubuntu are set up automatically; these are needed: $*"
  [ "$EUID" = 0 ] || die "packages are missing; run: sudo apt-get install $*"
  echo "Installing $*" >&2
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

install_conda() { # PROGRAM PACKAGE...: unless PROGRAM is there already
  local program=$1 installer verb=create
  shift
  [ ! -x "$TOOLS/bin/$program" ] || return 0
  installer=$(command -v micromamba mamba conda | head -n 1) || true
  [ -n "$installer" ] || die "$program comes from conda-forge: put micromamba, mamba or conda on PATH" \
    "(see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html)"
  echo "Installing $* in $TOOLS" >&2
  [ ! -d "$TOOLS/conda-meta" ] || verb=install
  "$installer" "$verb" -y -q -p "$TOOLS" -c conda-forge "$@" >/dev/null
}

# For a package whose installation would start a service on this host.
unpack_deb() { # PACKAGE PROGRAM: puts that file of it with the tools
  [ ! -x "$TOOLS/bin/${2##*/}" ] || return 0
  local work
  work=$(mktemp -d)
  chmod 777 "$work"
  apt-get update -qq
  (cd "$work" && apt-get download -qq "$1" && dpkg-deb -x ./*.deb .)
  install -D -t "$TOOLS/bin" "$work/$2"
  rm -r "$work"
}

# Debian's Prometheus cannot discover pods, and conda-forge's has no promtool.
install_monitoring_tools() {
  install_conda prometheus prometheus
  install_debs lua5.1
  [ ! -x "$TOOLS/bin/promtool" ] || return 0
  apt-get update -qq
  # Older releases have it in the server's package.
  unpack_deb "$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)" usr/bin/promtool
}

install_cluster_tools() {
  install_conda kubelet kubernetes-{server,node,client}="$KUBERNETES_VERSION" kubernetes-helm etcd
  install_debs containerd runc containernetworking-plugins busybox-static nftables iptables iproute2 conntrack \
    jq openssl procps curl
  install_conda coredns coredns
  unpack_deb docker-registry usr/bin/docker-registry
}

# Debian's postgresql and redis-server packages would start services on this host.
install_store_servers() {
  install_conda etcd etcd
  install_conda initdb postgresql
  install_debs redis-tools libzookeeper-java
  command -v java >/dev/null || install_debs default-jre-headless
}

install_protoc() { # which the etcd client's build runs
  command -v "${PROTOC:-protoc}" >/dev/null || install_debs protobuf-compiler libprotobuf-dev
}

install_lint_tools() {
  install_protoc
  command -v helm >/dev/null || install_conda helm kubernetes-helm
  command -v mypy >/dev/null || install_debs mypy
  command -v actionlint >/dev/null || install_conda actionlint actionlint
  command -v cargo-deny >/dev/null || install_conda cargo-deny cargo-deny
  command -v shellcheck >/dev/null || install_debs shellcheck
}
