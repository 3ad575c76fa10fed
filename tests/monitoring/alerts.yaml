# Run by `promtool test rules`, from tests/cluster/monitoring.rs.
rule_files: [../../charts/singleton-operator/monitoring/alerts.yaml]
tests:
  - name: nobody active, across a change of controller, unless suspended or brief
    interval: 1m
    input_series:
      - {series: 'singleton_workload_active{namespace="shop", workload="idle", pod="one"}', values: 1 0 0 stale}
      - {series: 'singleton_workload_suspended{namespace="shop", workload="idle", pod="one"}', values: 0 0 0 stale}
      - {series: 'singleton_workload_active{namespace="shop", workload="idle", pod="two"}', values: _ _ _ 0 1}
      - {series: 'singleton_workload_suspended{namespace="shop", workload="idle", pod="two"}', values: _ _ _ 0 0}
      - {series: 'singleton_workload_active{namespace="shop", workload="paused"}', values: 0x4}
      - {series: 'singleton_workload_suspended{namespace="shop", workload="paused"}', values: 1x4}
      - {series: 'singleton_workload_active{namespace="shop", workload="brief"}', values: 1 0 1 0 1}
      - {series: 'singleton_workload_suspended{namespace="shop", workload="brief"}', values: 0x4}
    alert_rule_test:
      - {alertname: SingletonNobodyActive, eval_time: 2m}
      - alertname: SingletonNobodyActive
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, workload: idle}
            exp_annotations:
              summary: No pod of shop/idle is active
              description: Run kubectl singleton status idle -n shop
      - {alertname: SingletonNobodyActive, eval_time: 4m}

  - name: blocked
    interval: 1m
    input_series:
      - {series: 'singleton_workload_blocked{namespace="shop", workload="stuck"}', values: 0 1 1 1 0}
      - {series: 'singleton_workload_blocked{namespace="shop", workload="brief"}', values: 0 0 1 1 0}
    alert_rule_test:
      - alertname: SingletonBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, workload: stuck}
            exp_annotations:
              summary: The role of shop/stuck cannot move without help
              description: Run kubectl singleton status stuck -n shop
      - {alertname: SingletonBlocked, eval_time: 4m}

  - name: active but not ready, unless it is only starting or nobody is active
    interval: 1m
    input_series:
      - {series: 'singleton_workload_active{namespace="shop", workload="sick"}', values: 1x9}
      - {series: 'singleton_workload_ready{namespace="shop", workload="sick"}', values: 1 0x6 1 1}
      - {series: 'singleton_workload_active{namespace="shop", workload="slow"}', values: 1x9}
      - {series: 'singleton_workload_ready{namespace="shop", workload="slow"}', values: 1 0 0 0 1x5}
      - {series: 'singleton_workload_active{namespace="shop", workload="idle"}', values: 0x9}
      - {series: 'singleton_workload_ready{namespace="shop", workload="idle"}', values: 0x9}
    alert_rule_test:
      - {alertname: SingletonNotReady, eval_time: 5m}
      - alertname: SingletonNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, workload: sick}
            exp_annotations:
              summary: The active pod of shop/sick is not ready
              description: Run kubectl singleton status sick -n shop
      - {alertname: SingletonNotReady, eval_time: 8m}

  - name: a crash loop, though the app runs now and then, and not a single crash
    interval: 1m
    input_series:
      - {series: 'singleton_workload_crash_looping{namespace="shop", workload="looping"}', values: 0 1 1 0 1 1 1 0x5}
      - {series: 'singleton_workload_crash_looping{namespace="shop", workload="once"}', values: 0 1 0x10}
    alert_rule_test:
      - {alertname: SingletonCrashLoop, eval_time: 5m}
      - alertname: SingletonCrashLoop
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, workload: looping}
            exp_annotations:
              summary: The app of shop/looping keeps exiting
              description: Run kubectl singleton status looping -n shop
      - {alertname: SingletonCrashLoop, eval_time: 10m}

  - name: a failed revision
    interval: 1m
    input_series:
      - {series: 'singleton_workload_rollout_stalled{namespace="shop", workload="failed"}', values: 0 1 1 0}
      - {series: 'singleton_workload_rollout_stalled{namespace="shop", workload="fine"}', values: 0x3}
    alert_rule_test:
      - {alertname: SingletonRolloutStalled, eval_time: 1m}
      - alertname: SingletonRolloutStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: failed}
            exp_annotations:
              summary: The rollout of shop/failed has stalled, or its new revision has failed
              description: Run kubectl singleton status failed -n shop
      - {alertname: SingletonRolloutStalled, eval_time: 3m}

  - name: flapping counts first handoffs, and neither requested ones nor those from before the first scrape
    interval: 1m
    input_series:
      - {series: 'singleton_workload_active{namespace="shop", workload="restless"}', values: 1x60}
      - {series: 'singleton_handoffs_total{namespace="shop", workload="restless", reason="Exited"}', values: _x20 1 2x39}
      - {series: 'singleton_handoffs_total{namespace="shop", workload="restless", reason="Expired"}', values: _x22 1 2x37}
      - {series: 'singleton_workload_active{namespace="shop", workload="steered"}', values: 1x60}
      - {series: 'singleton_handoffs_total{namespace="shop", workload="steered", reason="Requested"}', values: 0+1x60}
      - {series: 'singleton_workload_active{namespace="shop", workload="old"}', values: _x20 1x40}
      - {series: 'singleton_handoffs_total{namespace="shop", workload="old", reason="Exited"}', values: _x20 90x40}
    alert_rule_test:
      - {alertname: SingletonFlapping, eval_time: 22m}
      - alertname: SingletonFlapping
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: restless}
            exp_annotations:
              summary: The role of shop/restless keeps moving
              description: Run kubectl singleton status restless -n shop
      - {alertname: SingletonFlapping, eval_time: 45m}

  - name: no standby, while a pod is active
    interval: 1m
    input_series:
      - {series: 'singleton_workload_standbys{namespace="shop", workload="alone"}', values: 1 0x20}
      - {series: 'singleton_workload_active{namespace="shop", workload="alone"}', values: 1x21}
      - {series: 'singleton_workload_witnesses{namespace="shop", workload="alone"}', values: 1 0x20}
      - {series: 'singleton_workload_standbys{namespace="shop", workload="watched"}', values: 0x21}
      - {series: 'singleton_workload_witnesses{namespace="shop", workload="watched"}', values: 1x21}
      - {series: 'singleton_workload_active{namespace="shop", workload="watched"}', values: 1x21}
      - {series: 'singleton_workload_witnesses{namespace="shop", workload="pair"}', values: 0x21}
      - {series: 'singleton_workload_standbys{namespace="shop", workload="pair"}', values: 1x21}
      - {series: 'singleton_workload_active{namespace="shop", workload="pair"}', values: 1x21}
      - {series: 'singleton_workload_standbys{namespace="shop", workload="empty"}', values: 0x21}
      - {series: 'singleton_workload_witnesses{namespace="shop", workload="empty"}', values: 0x21}
      - {series: 'singleton_workload_active{namespace="shop", workload="empty"}', values: 0x21}
    alert_rule_test:
      - {alertname: SingletonNoStandby, eval_time: 15m}
      - alertname: SingletonNoStandby
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, workload: alone}
            exp_annotations:
              summary: No pod of shop/alone could take over, and it has no witness
              description: Run kubectl singleton doctor alone -n shop

  - name: no controller
    interval: 1m
    input_series:
      - {series: 'singleton_controller_leader{pod="one"}', values: 1x9 stale}
      - {series: 'singleton_controller_leader{pod="two"}', values: 0x20}
    alert_rule_test:
      - {alertname: SingletonNoController, eval_time: 14m}
      - alertname: SingletonNoController
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No controller is elected and scraped, so the other alerts are blind
              description: Run kubectl singleton doctor
