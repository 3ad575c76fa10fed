# Installs the chart from this checkout.

install_operator() { # IMAGE-TAG [RUNNER...]: RUNNER runs a command against the cluster. VALUES names a values file
  local tag=$1
  shift
  "$@" kubectl apply -f - >/dev/null <<YAML
apiVersion: v1
kind: Namespace
metadata: {name: singleton-system, labels: {pod-security.kubernetes.io/enforce: restricted}}
YAML
  "$@" helm upgrade --install singleton-operator charts/singleton-operator \
    --namespace singleton-system --wait --timeout 3m ${VALUES:+--values "$VALUES"} \
    --set-string "image.repository=${IMAGE_REPOSITORY:-localhost/singleton-operator},image.tag=$tag" >/dev/null && return
  "$@" kubectl -n singleton-system get pods -o wide >&2
  "$@" kubectl -n singleton-system logs -l app.kubernetes.io/name=singleton-operator --prefix --tail=30 >&2
  die "the operator did not become ready"
}
