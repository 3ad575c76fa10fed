image: nginx:stock
port: 80
replicaCount: 1
podLabels: {}
podAnnotations: {}
