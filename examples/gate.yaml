# One replica that never runs twice, and is replaced in seconds when its node is lost. The app knows nothing of
# leases: a label on its pods asks for the agent. Further replicas are standbys, which make a handoff quicker.
apiVersion: singleton.rs/v1alpha1
kind: SingletonWorkload
metadata:
  name: billing
spec:
  mode: Gate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 1
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels:
        app: billing
        singleton.rs/workload: billing
    spec:
      # Standbys, if you add any, are of most use on other nodes.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: billing}
      containers:
        - name: app
          image: busybox:stable
          command:
            - sh
            - -c
            - |
              test -z "$BROKEN" || exit 3
              trap 'echo stopped; kill $!; exit 0' TERM
              echo "started with token $SINGLETON_TOKEN"
              while true; do sleep 3600 & wait; done
