# A counter that each active pod takes up where the last one left it.
apiVersion: singleton.rs/v1alpha1
kind: SingletonWorkload
metadata:
  name: counter
spec:
  mode: Gate
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: counter
spec:
  replicas: 2
  selector:
    matchLabels: {app: counter}
  template:
    metadata:
      labels:
        app: counter
        singleton.rs/workload: counter
    spec:
      containers:
        - name: app
          image: busybox:stable
          command:
            - sh
            - -ec
            - |
              # A step that has begun is finished, so that every saved number is also printed.
              trap 'stopping=1' TERM
              count=$(/.singleton/singleton state get)
              while [ -z "$stopping" ]; do
                count=$((count + 1))
                echo "$count" | /.singleton/singleton state set
                echo "count $count"
                sleep 0.5
              done
