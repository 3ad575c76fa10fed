{{/* Short enough for a suffix to fit in 63 characters. */}}
{{- define "singleton.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) }}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "singleton.image" -}}
{{- $image := .Values.image }}
{{- $tag := $image.tag | default .Chart.AppVersion }}
{{- if $image.digest }}
{{- printf "%s@%s" $image.repository $image.digest }}
{{- else }}
{{- /* A tag made of digits arrives as a number. */}}
{{- printf "%s:%v" $image.repository (ternary $tag (int64 $tag) (kindIs "string" $tag)) }}
{{- end }}
{{- end }}

{{- define "singleton.releaseLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "singleton.selector" -}}
{{ include "singleton.releaseLabels" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "singleton.labels" -}}
{{ include "singleton.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The name, namespace and labels that most objects have. */}}
{{- define "singleton.metadata" -}}
name: {{ include "singleton.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "singleton.labels" . | nindent 2 }}
{{- end }}

{{/* What the controller's pod and the uninstall hook's have in common. */}}
{{- define "singleton.pod" -}}
serviceAccountName: {{ include "singleton.name" . }}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
nodeSelector: {{- merge (deepCopy (.Values.nodeSelector | default dict)) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- /* The scheduler ignores the spread constraints on nodes that have no zone. */}}
{{- $replicas := dict "matchLabels" (include "singleton.selector" . | fromYaml) }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $replicas "matchLabelKeys" (list "pod-template-hash") }}
{{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $term)) }}
affinity: {{- merge (deepCopy (.Values.affinity | default dict)) (dict "podAntiAffinity" $apart) | toYaml | nindent 2 }}
{{- range $field := list "imagePullSecrets" "priorityClassName" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* What their containers have in common. It ends in the middle of args, which the caller goes on with. */}}
{{- define "singleton.container" -}}
{{- $verb := last . }}
{{- with first . -}}
name: {{ $verb }}
image: {{ include "singleton.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
args:
  - {{ $verb }}
  {{- range .Values.watchNamespaces }}
  - --watch-namespace={{ . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What the webhooks have in common. */}}
{{- define "singleton.webhook" -}}
admissionReviewVersions: [v1]
timeoutSeconds: 10
clientConfig:
  service:
    name: {{ include "singleton.name" . }}
    namespace: {{ .Release.Namespace | quote }}
    path: /inject
{{- with .Values.watchNamespaces }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}
