apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  replicas: {{ .Values.replicaCount }}
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata:
      labels: {{ merge (dict "app" .Release.Name) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      containers:
        - name: app
          image: {{ .Values.image }}
          ports: [{name: main, containerPort: {{ .Values.port }}}]
          readinessProbe: {tcpSocket: {port: main}, periodSeconds: 1, timeoutSeconds: 5}
          resources: {requests: {cpu: 50m}}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
            seccompProfile: {type: RuntimeDefault}
