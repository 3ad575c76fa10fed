# Each alert is aggregated by workload, so that a change of the elected controller does not restart it.
groups:
  - name: singleton-operator
    rules:
      - alert: SingletonNobodyActive
        expr: max by (namespace, workload) (singleton_workload_active + singleton_workload_suspended) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No pod of {{ $labels.namespace }}/{{ $labels.workload }} is active
          description: Run kubectl singleton status {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonBlocked
        expr: max by (namespace, workload) (singleton_workload_blocked) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The role of {{ $labels.namespace }}/{{ $labels.workload }} cannot move without help
          description: Run kubectl singleton status {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonNotReady
        expr: max by (namespace, workload) (singleton_workload_ready and singleton_workload_active == 1) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The active pod of {{ $labels.namespace }}/{{ $labels.workload }} is not ready
          description: Run kubectl singleton status {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonCrashLoop
        expr: |
          max by (namespace, workload) (max_over_time(singleton_workload_crash_looping[2m])) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The app of {{ $labels.namespace }}/{{ $labels.workload }} keeps exiting
          description: Run kubectl singleton status {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonRolloutStalled
        expr: max by (namespace, workload) (singleton_workload_rollout_stalled) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.namespace }}/{{ $labels.workload }} has stalled, or its new revision has failed
          description: Run kubectl singleton status {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonFlapping
        # A reason's series begins with its first handoff, which increase() would miss.
        expr: |
          sum by (namespace, workload) (
            singleton_handoffs_total{reason!~"Requested|Rollout|Suspended"} unless singleton_handoffs_total offset 15m
              and ignoring (reason) singleton_workload_active offset 15m
            or increase(singleton_handoffs_total{reason!~"Requested|Rollout|Suspended"}[15m])
          ) >= 4
        labels: {severity: warning}
        annotations:
          summary: The role of {{ $labels.namespace }}/{{ $labels.workload }} keeps moving
          description: Run kubectl singleton status {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonNoStandby
        # One replica is enough while the operator is its witness.
        expr: |
          max by (namespace, workload) (
            singleton_workload_standbys + singleton_workload_witnesses and singleton_workload_active == 1
          ) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No pod of {{ $labels.namespace }}/{{ $labels.workload }} could take over, and it has no witness
          description: Run kubectl singleton doctor {{ $labels.workload }} -n {{ $labels.namespace }}
      - alert: SingletonNoController
        expr: absent(singleton_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller is elected and scraped, so the other alerts are blind
          description: Run kubectl singleton doctor
