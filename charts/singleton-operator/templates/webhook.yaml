apiVersion: v1
kind: Service
metadata: {{- include "singleton.metadata" . | nindent 2 }}
spec:
  selector: {{- include "singleton.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- if .Values.webhook.enabled }}
---
# The operator makes its own certificate and fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "singleton.name" . }}
  labels: {{- include "singleton.labels" . | nindent 4 }}
  annotations:
    # AKS would rewrite each namespaceSelector, and Helm's next upgrade would conflict with that.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: inject.singleton.rs
    {{- include "singleton.webhook" . | nindent 4 }}
    # It stores a workload's command and hooks in a Secret.
    sideEffects: NoneOnDryRun
    # A pod that asks for the agent must never start without it.
    failurePolicy: Fail
    # Another webhook may change the container after this one.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: singleton.rs/workload, operator: Exists}
  {{- /* The next two change nothing. They are here, and not validating webhooks, to share the caBundle. */}}
  {{- $labelled := "%s.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue()" }}
  {{- $is := printf $labelled "object" }}
  {{- $was := printf "(oldObject != null && %s)" (printf $labelled "oldObject") }}
  {{- $scheduled := printf $labelled "object.?spec.?jobTemplate" }}
  {{- $several := "(request.kind.kind == 'DaemonSet' || object.?spec.?replicas.orValue(1) > 1)" }}
  {{- $risky := printf "(request.kind.group == 'apps' && oldObject != null && %s != %s && %s)" $is $was $several }}
  # The label goes on or comes off several replicas. That can start two copies, so it waits for the operator.
  - name: replicas.singleton.rs
    {{- include "singleton.webhook" . | nindent 4 }}
    sideEffects: None
    failurePolicy: Fail
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
    matchConditions:
      - {name: label-changes-on-several-replicas, expression: {{ quote $risky }}}
  # Any other change to a labelled template. It passes while the operator is down, as each pod is checked too.
  - name: templates.singleton.rs
    {{- include "singleton.webhook" . | nindent 4 }}
    sideEffects: None
    failurePolicy: Ignore
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs], scope: Namespaced}
    matchConditions:
      - {name: has-the-label, expression: {{ printf "%s || %s || %s" $is $was $scheduled | quote }}}
      - {name: spec-changes, expression: "oldObject == null || object.spec != oldObject.spec"}
      - {name: not-asked-already, expression: {{ printf "!%s" $risky | quote }}}
{{- end }}
