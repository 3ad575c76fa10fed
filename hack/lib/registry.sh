# DNS and an image registry, on the control plane's host. Neither asks anything outside the cluster.
#
#   registry.test:5000   TLS under a CA of its own, and the login tester:sesame
#   registry.test:5001   the same images over plain HTTP, with no login; also the mirror of docker.io

# shellcheck disable=SC2016 # a bcrypt hash
REGISTRY_LOGIN='tester:$2b$04$IXxqEr.iP8M3zRBEJJ7NVO55Q4yLq0.N4gWo3xN/G6JF0t84VQciW'

start_dns() {
  echo "$API registry.test" >"$DIR/hosts"
  cat >"$DIR/Corefile" <<CONF
cluster.local {
  bind $API
  kubernetes {
    kubeconfig $KUBECONFIG
  }
}
test {
  bind $API
  hosts $DIR/hosts
}
CONF
  daemon dns cp coredns -conf "$DIR/Corefile"
}

serve_registry() { # NAME PORT HTTP-SETTINGS OTHER-SETTINGS
  cat >"$DIR/$1.yaml" <<YAML
version: 0.1
log: {level: warn}
storage: {filesystem: {rootdirectory: $DIR/images}}
http: {addr: "$API:$2", $3}
$4
YAML
  daemon "$1" cp docker-registry serve "$DIR/$1.yaml"
}

point_nodes_at() { # REGISTRY URL: the nodes themselves have no DNS
  mkdir -p "$DIR/registries/$1"
  printf 'server = "%s"\n[host."%s"]\nca = "%s"\n' "$2" "$2" "$DIR/registry-ca.crt" >"$DIR/registries/$1/hosts.toml"
}

start_registry() {
  local name
  certificate registry-ca /CN=test-registry
  certificate registry /CN=registry.test -CA "$DIR/registry-ca.crt" -CAkey "$DIR/registry-ca.key" \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:registry.test,IP:$API"
  echo "$REGISTRY_LOGIN" >"$DIR/htpasswd"
  serve_registry registry 5000 "tls: {certificate: $DIR/registry.crt, key: $DIR/registry.key}" \
    "auth: {htpasswd: {realm: test, path: $DIR/htpasswd}}"
  serve_registry mirror 5001 "" ""
  for name in {registry.test,"$API"}:5000; do point_nodes_at "$name" "https://$API:5000"; done
  for name in {registry.test,"$API"}:5001 docker.io; do point_nodes_at "$name" "http://$API:5001"; done
  # What the operator's chart needs to know of all this.
  jq -n --rawfile ca "$DIR/registry-ca.crt" --arg plain "$API:5001" '{
    registryCA: $ca, insecureRegistries: ["registry.test:5001", $plain],
    registryMirrors: {"docker.io": ["registry.test:5001"]}
  }' >"$DIR/values.json"
}

registry_call() { on_net cp curl -fsS --noproxy '*' "$@"; }

describe_blob() { # FILE MEDIA-TYPE
  jq -n --arg type "application/vnd.oci.image.$2" --arg digest "sha256:$(digest "$1")" \
    --argjson size "$(stat -c %s "$1")" '{mediaType: $type, digest: $digest, size: $size}'
}

# As a multi-platform image, under the repository and tag of the archive's own name.
push() { # ARCHIVE...: from pack_image
  local archive pushed work name url file upload node
  await registry_call "http://$API:5001/v2/"
  for archive in "$@"; do
    pushed=$DIR/${archive##*/}.pushed
    [[ ! -f $pushed || $(<"$pushed") != "$(digest "$archive")" ]] || continue
    work=$(mktemp -d)
    tar -C "$work" -xf "$archive"
    name=$(jq -r '.[0].RepoTags[0] | sub("^[^/]*/"; "")' "$work/manifest.json")
    url=http://$API:5001/v2/${name%:*}
    for file in "$work"/{config.json,layer.tar}; do
      upload=$(registry_call -X POST -D - "$url/blobs/uploads/" | sed -n 's/^location: \(.*\)\r/\1/Ip')
      registry_call -T "$file" "$upload&digest=sha256:$(digest "$file")"
    done
    { describe_blob "$work/config.json" config.v1+json && describe_blob "$work/layer.tar" layer.v1.tar; } |
      jq -s '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", config: .[0], layers: .[1:]}' \
        >"$work/manifest"
    describe_blob "$work/manifest" manifest.v1+json | jq --slurpfile config "$work/config.json" '{
      schemaVersion: 2, mediaType: "application/vnd.oci.image.index.v1+json",
      manifests: [. + {platform: ($config[0] | {os, architecture})}]
    }' >"$work/index"
    for file in "manifest/sha256:$(digest "$work/manifest")" "index/${name##*:}"; do
      registry_call -T "$work/${file%/*}" -H "Content-Type: application/vnd.oci.image.${file%/*}.v1+json" \
        "$url/manifests/${file#*/}"
    done
    # A cluster that was kept may have pulled an earlier image of that name.
    for node in $(nodes); do on "$node" ctr -n k8s.io images rm "docker.io/$name" >/dev/null 2>&1 || true; done
    rm -r "$work"
    digest "$archive" >"$pushed"
  done
}
