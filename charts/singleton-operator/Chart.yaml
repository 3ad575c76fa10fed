apiVersion: v2
name: singleton-operator
description: Keeps exactly one pod of a set active
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [leader-election, singleton, lease, failover]
annotations:
  artifacthub.io/license: Apache-2.0
