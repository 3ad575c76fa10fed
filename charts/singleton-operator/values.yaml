image:
  # No image is published: build one and name it here. Guarded pods copy the agent from it too,
  # so every node must be able to pull it.
  repository: localhost/singleton-operator
  # Empty: the chart's appVersion.
  tag: ""
  # Such as sha256:..., used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For the operator's pods, as a list of {name: NAME}.
imagePullSecrets: []

agent:
  # Added to guarded pods, so these Secrets must exist in their namespaces.
  imagePullSecrets: []

webhook:
  # Turn it off where webhooks are forbidden, and pass manifests through `singleton inject` instead.
  enabled: true
  # The pods' port, which the control plane must reach. A private GKE cluster allows only 443 and 10250.
  port: 9443

# A guarded pod reads its image's entrypoint from the registry, and cannot see its node's registry settings.
# Registries that speak plain HTTP, each as HOST:PORT.
insecureRegistries: []
# Where to ask in place of a registry, in order. Example: {docker.io: [mirror.example/hub, docker.io]}
registryMirrors: {}
# Certificates of private CAs, as PEM text: --set-file registryCA=ca.crt
registryCA: ""

# The namespaces to serve, which must exist. Empty: all of them.
watchNamespaces: []

# One replica is the controller at a time, and all serve the webhook.
replicas: 2

log:
  # plain or json
  format: plain
  # error, warn, info, debug or trace
  level: info

crds:
  # Install and upgrade the CRDs. They are kept on uninstall. Turn it off for all releases in a cluster but one.
  install: true

rbac:
  # Let the built-in view, edit and admin roles cover this operator's resources.
  aggregate: true

monitoring:
  # PodMonitors for the operator and the agents. Needs the Prometheus Operator.
  monitors: false
  # A PrometheusRule with the alerts. Needs the Prometheus Operator.
  alerts: false
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  dashboard: false
  # Labels for those objects, such as the one by which your Prometheus selects them.
  labels: {}

# The name of the release's objects. Empty: made from the release's name.
fullnameOverride: ""

resources:
  requests:
    cpu: 20m
    memory: 64Mi

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Merged with a preference for a node without the other replica.
affinity: {}
# Empty: prefer different nodes and zones.
topologySpreadConstraints: []
