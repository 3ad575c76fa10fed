# Certificates, etcd, the API server, the controller manager and the scheduler.

certificate() { # FILE SUBJECT [OPENSSL-FLAG...]
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -subj "$2" \
    -keyout "$DIR/$1.key" -out "$DIR/$1.crt" "${@:3}" 2>>"$DIR/openssl.log"
}

identity() { # FILE SUBJECT: a key, a certificate and a kubeconfig
  certificate "$1" "$2" -CA "$DIR/ca.crt" -CAkey "$DIR/ca.key" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$API,IP:$API_SERVICE"
  (umask 077 && cat >"$DIR/$1.conf") <<YAML
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://$API:6443", certificate-authority: $DIR/ca.crt}}]
users: [{name: test, user: {client-certificate: $DIR/$1.crt, client-key: $DIR/$1.key}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
YAML
}

# Only pods use service accounts here, so the log holds the requests of the operator and its agents.
audit_policy() {
  cat <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: [system:serviceaccounts]}]
YAML
}

api_start() {
  # Aggregator routing sends webhook calls straight to pods, as this host runs no kube-proxy.
  # The packaged etcd 3.4 cannot report watch progress, so with WatchList on, some watches time out.
  # A real control plane has machines of its own, so this one gets the processor first.
  daemon apiserver cp nice -n -5 kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$API" \
    --tls-cert-file="$DIR/api.crt" --tls-private-key-file="$DIR/api.key" --client-ca-file="$DIR/ca.crt" \
    --service-account-key-file="$DIR/sa.key" --service-account-signing-key-file="$DIR/sa.key" \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-cluster-ip-range="$(dual 10.96.0.0/16 fd00:96::/112)" \
    --authorization-mode=Node,RBAC --allow-privileged \
    --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement \
    --kubelet-client-certificate="$DIR/admin.crt" --kubelet-client-key="$DIR/admin.key" \
    --kubelet-preferred-address-types=InternalIP --enable-aggregator-routing \
    --audit-policy-file="$DIR/audit.yaml" --audit-log-path="$DIR/audit.log" --audit-log-maxsize=2000 \
    --feature-gates=WatchList=false
  await on_net cp kubectl get --raw /readyz
  start_controllers
}

# The controllers go too. One that saw the API server return would mark healthy nodes as lost, from its old cache.
api_stop() {
  local name
  for name in scheduler controller-manager apiserver; do stop "$name"; done
}

start_controllers() {
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port=0)
  # At the default rate, deleting one namespace takes several seconds.
  daemon controller-manager cp kube-controller-manager "${common[@]}" --kube-api-qps=100 --kube-api-burst=200 \
    --service-account-private-key-file="$DIR/sa.key" --root-ca-file="$DIR/ca.crt" \
    --flex-volume-plugin-dir="$DIR/flex"
  daemon scheduler cp kube-scheduler "${common[@]}"
}

start_control_plane() {
  certificate ca /CN=test-cluster
  openssl genrsa -out "$DIR/sa.key" 2048 2>>"$DIR/openssl.log"
  identity api /CN=kube-apiserver
  identity admin /O=system:masters/CN=admin
  audit_policy >"$DIR/audit.yaml"
  start_etcd
  api_start
}

start_etcd() {
  daemon etcd cp nice -n -5 etcd --data-dir "$DIR/etcd" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
}

# A copy of a paused etcd's files is what a power cut would leave, and etcd recovers from that.
etcd_save() {
  local pid status=0
  pid=$(<"$DIR/etcd.pid")
  rm -rf "$DIR/etcd-saved"
  kill -STOP "$pid"
  await all_threads_are T "$pid" && cp -a "$DIR/etcd" "$DIR/etcd-saved" || status=$?
  kill -CONT "$pid"
  return "$status"
}

etcd_restore() {
  [ -d "$DIR/etcd-saved" ] || die "there is nothing to restore; run etcd-save first"
  api_stop
  stop etcd
  rm -r "$DIR/etcd"
  mv "$DIR/etcd-saved" "$DIR/etcd"
  start_etcd
  api_start
}
