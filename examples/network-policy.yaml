# What the agents of the workload `billing` need in a namespace that denies traffic by default.
# A policy also denies whatever no policy allows, so add your app's own traffic, here or in another one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: billing-agents
spec:
  podSelector: &pods
    matchLabels: {singleton.rs/workload: billing}
  policyTypes: [Ingress, Egress]
  ingress:
    # Heartbeats. A Gate standby also relays the app's TCP ports to the holder: list those in both directions.
    - from: [{podSelector: *pods}]
      ports: [{protocol: UDP, port: 9747}]
    # The operator is the witness of a lone pod, and checks that its node answers.
    - from: &operator
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: singleton-system}
      ports: [{protocol: UDP, port: 9747}, {protocol: TCP, port: 9747}]
  egress:
    - to: *operator
      ports: [{protocol: UDP, port: 9747}]
    - to: [{podSelector: *pods}]
      ports: [{protocol: UDP, port: 9747}]
    # The API server. To narrow this, see `kubectl get endpointslice kubernetes -n default`.
    - ports: [{protocol: TCP, port: 443}, {protocol: TCP, port: 6443}]
