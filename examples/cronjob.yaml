# The payout runs once a day, although the CronJob tries every hour and Kubernetes may start a Job twice.
# The pods are no candidates of any workload: they only copy the binary from the operator's image.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: payout
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: payout
# The chart names this role after its release.
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: singleton-operator-user}
subjects:
  - {kind: ServiceAccount, name: payout}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: payout
spec:
  schedule: "0 * * * *"
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          serviceAccountName: payout
          restartPolicy: Never
          initContainers:
            - name: singleton
              image: localhost/singleton-operator:dev
              args: [install, /.singleton]
              volumeMounts: [{name: singleton, mountPath: /.singleton}]
          containers:
            - name: payout
              image: busybox:stable
              command:
                - sh
                - -c
                # exec, so that SIGTERM reaches the command. Give the bank the same key as its idempotency key.
                - |
                  exec /.singleton/singleton once "payout $(date -u +%F)" --expire 90d -- \
                    sh -c 'echo "$SINGLETON_NAME: paid by $HOSTNAME"'
              volumeMounts: [{name: singleton, mountPath: /.singleton}]
          volumes:
            - {name: singleton, emptyDir: {}}
