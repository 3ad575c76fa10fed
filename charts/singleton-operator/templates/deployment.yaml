apiVersion: apps/v1
kind: Deployment
metadata: {{- include "singleton.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # Guarded pods cannot be created while no replica serves the webhook.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "singleton.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "singleton.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- /* An annotation, because kustomize can change an image there, and not inside an argument. */}}
      {{- $agent := dict "singleton.rs/agent-image" (include "singleton.image" .) }}
      annotations: {{- merge $agent (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "singleton.pod" . | nindent 6 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "singleton.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      containers:
        - {{ include "singleton.container" (list . "controller") | indent 10 | trim }}
            - --name={{ include "singleton.name" . }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            - --agent-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.agent.imagePullSecrets }}
            - {{ printf "--agent-pull-secret=%s" .name | quote }}
            {{- end }}
            - --webhook-port={{ .Values.webhook.port | default 9443 }}
            {{- if not .Values.webhook.enabled }}
            - --no-webhook
            {{- end }}
          env:
            - name: SINGLETON_AGENT_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['singleton.rs/agent-image']"}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- $mirrors := list }}
            {{- range $registry, $list := .Values.registryMirrors }}
            {{- range $list }}
            {{- $mirrors = append $mirrors (printf "%s=%s" $registry .) }}
            {{- end }}
            {{- end }}
            {{- $settings := dict "INSECURE_REGISTRIES" (join "," .Values.insecureRegistries) "REGISTRY_MIRRORS" (join "," $mirrors) "REGISTRY_CA" .Values.registryCA }}
            {{- range $name, $value := $settings }}
            {{- with $value }}
            - {name: SINGLETON_{{ $name }}, value: {{ toJson . }}}
            {{- end }}
            {{- end }}
          # The API server goes on calling a terminating pod until it has seen the endpoint go.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          ports:
            - {name: webhook, containerPort: {{ .Values.webhook.port | default 9443 }}}
            - {name: metrics, containerPort: 8080}
            - {name: witness, containerPort: 9747, protocol: UDP}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
