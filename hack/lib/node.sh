# A node: containerd, the kubelet and kube-proxy, in namespaces of their own.

nodes() { find "$DIR" -maxdepth 1 -name 'n[1-9]' -printf '%f\n' | sort; }

require_node() {
  [[ ${1:-} == n[1-9] && -d $DIR/$1 ]] || die "'${1:-}' is not a node; there are: $(nodes | xargs)"
}

on() { # NODE CMD...
  local pid
  require_node "${1:-}"
  if ! running "$1"; then
    echo "${0##*/}: node $1 is powered off" >&2
    return 1
  fi
  pid=$(<"$DIR/$1.pid")
  nsenter -t "$(tr -d ' ' <"/proc/$pid/task/$pid/children")" -m -n -p -u -C --wdns="$PWD" "${@:2}"
}

add_node() { # NUMBER OF-HOW-MANY
  local node=n$1
  mkdir -p "$DIR/$node"/{cni,kubelet}
  wire_node "$@"
  identity "$node/node" "/O=system:nodes/CN=system:node:$node"
  cni_config "$1" >"$DIR/$node/cni/10-pods.conflist"
  cat >"$DIR/$node/containerd.toml" <<TOML
version = 2
root = "$DIR/$node/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:dev"
restrict_oom_score_adj = true # the host may lack CAP_SYS_RESOURCE
disable_apparmor = true
registry = { config_path = "$DIR/registries" }
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$DIR/$node/cni" }
TOML
  cat >"$DIR/$node/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $DIR/ca.crt}}
cgroupDriver: cgroupfs
clusterDNS: [$API]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100 # most images are in no registry
failSwapOn: false
resolvConf: ""
volumePluginDir: $DIR/$node/flex
YAML
  power_on "$node"
}

power_on() {
  require_node "${1:-}"
  on_net cp ip link set "$1" master br0
  daemon "$1" "$1" unshare --mount --uts --ipc --pid --fork --kill-child --mount-proc "$SELF" node-boot "$1"
  await on "$1" ctr version
}

# The cable goes first, so that no peer sees a connection close.
power_off() {
  require_node "${1:-}"
  on_net cp ip link set "$1" nomaster
  stop "$1"
  remove_cgroups "$1"
}

restart_kubelet() {
  await on "${1:-}" test -s /run/kubelet.pid -a -s /run/kube-proxy.pid
  # shellcheck disable=SC2016 # expanded on the node
  on "$1" bash -c 'kill -KILL $(cat /run/kubelet.pid /run/kube-proxy.pid)'
}

keep_running() { # CMD...
  while true; do
    "$@" &
    echo $! >"/run/$1.pid"
    wait $! || sleep 0.2
  done
}

node_boot() {
  join_cgroups "$1"
  exec unshare --cgroup "$SELF" node-init "$1"
}

node_init() { # PID 1 of a node
  local node=$1 path gates=""
  hostname "$node"
  mkdir -p /var/lib/{kubelet,cni}
  for path in /run /var/log /var/lib/cni; do mount -t tmpfs tmpfs "$path"; done
  mount --bind "$DIR/$node/kubelet" /var/lib/kubelet
  # The kubelet rewrites these host-wide settings, so it gets private copies.
  for path in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
    [ -e "$path" ] || continue
    cat "$path" >"/run/${path##*/}"
    mount --bind "/run/${path##*/}" "$path"
  done
  remount_sys
  mount --make-rshared /
  containerd --config "$DIR/$node/containerd.toml" &
  await ctr version
  keep_running kubelet --config "$DIR/$node/kubelet.yaml" --kubeconfig "$DIR/$node/node.conf" \
    --node-ip "$(node_addresses "${node#n}")" &
  [[ $KUBERNETES_VERSION != 1.30.* ]] || gates=NFTablesProxyMode=true
  keep_running kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --feature-gates "$gates" --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 \
    --cluster-cidr "$(dual 10.244.0.0/16 fd00:244::/32)" &
  wait
}
