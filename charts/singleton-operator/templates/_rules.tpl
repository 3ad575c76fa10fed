{{/* src/api/rights.rs has the same rights for `doctor`, and a test compares the two. */}}

{{/* In each namespace that is served. */}}
{{- define "singleton.workloadRules" -}}
- {apiGroups: [singleton.rs], resources: [singletonworkloads], verbs: [get, list, watch, patch]}
- {apiGroups: [singleton.rs], resources: [singletonworkloads/status], verbs: [patch]}
# Some clusters ask this of whoever sets owner references, along with delete on the owned kind.
- {apiGroups: [singleton.rs], resources: [singletonworkloads/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
# To take a lost node's pods out of their Services and have them replaced, and likewise those with a void token.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# For spec.service.
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, create, patch, delete]}
# OpenShift asks this of whoever puts a pod's address in an EndpointSlice.
- {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
# For the size of the init container.
- {apiGroups: [""], resources: [limitranges], verbs: [list]}
# For the agents: their heartbeat key, command and hooks, which the operator cannot read back, and their rights.
# Kubernetes lets it grant only rights that it has.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [singleton.rs], resources: [singletonstates], verbs: [get, watch, create, patch]}
# For the uninstall hook, which looks for templates that ask for the agent.
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
{{- end }}

{{/* In the operator's namespace: its election, its replicas and the webhook's certificate. */}}
{{- define "singleton.ownRules" -}}
{{- $name := include "singleton.name" . -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- if .Values.webhook.enabled }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-tls], verbs: [get, list, watch, update]}
{{- end }}
{{- end }}

{{- define "singleton.clusterRules" -}}
# A node's taints can prove that its pods have stopped.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
# A namespace's UID tells a restored Lease from the original. The uninstall hook must tell a deleted namespace
# from one that it may not search.
- {apiGroups: [""], resources: [namespaces], {{ with .Values.watchNamespaces }}resourceNames: {{ toJson . }}, {{ end }}verbs: [get]}
{{- if .Values.webhook.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "singleton.name" . }}]
  verbs: [get, list, watch, patch]
{{- end }}
{{- end }}

{{/* A role and its binding to the operator. Takes root, name, rules, and namespace unless cluster-wide. */}}
{{- define "singleton.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := merge (pick . "name" "namespace") (dict "labels" (include "singleton.labels" .root | fromYaml)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "singleton.name" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}
