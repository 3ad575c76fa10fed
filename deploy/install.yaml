# Generated from the chart by `make generate`. docs/installation.md says how to name your image.
apiVersion: v1
kind: Namespace
metadata:
  name: singleton-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: singleton-operator
  namespace: "singleton-system"
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: singleton-operator
      app.kubernetes.io/instance: "singleton-operator"
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: singleton-operator
  namespace: "singleton-system"
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: singletonstates.singleton.rs
spec:
  group: singleton.rs
  names:
    kind: SingletonState
    plural: singletonstates
    singular: singletonstate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.current.version
      name: Version
      type: integer
    - jsonPath: .spec.current.schema
      name: Schema
      type: integer
    - jsonPath: .spec.fence
      name: Token
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A document that each holder of a SingletonWorkload or a lock
          finds as the last one left it.
        properties:
          spec:
            description: The state of the SingletonWorkload or lock of the same name.
              Change it with `singleton state`.
            properties:
              current:
                description: The value.
                nullable: true
                properties:
                  data:
                    description: The bytes, which are stored as base64.
                    type: string
                  schema:
                    description: The writer's own number for the layout of the data.
                    minimum: 0
                    type: integer
                  token:
                    description: The writer's token, or 0 if it was not a holder.
                    minimum: 0
                    type: integer
                  version:
                    description: 1 for the first write, and one more for each after
                      it.
                    minimum: 0
                    type: integer
                  writtenAt:
                    description: The writer's clock, in Unix milliseconds.
                    minimum: 0
                    type: integer
                required:
                - data
                - schema
                - token
                - version
                - writtenAt
                type: object
              fence:
                description: The token of the latest holder to have read or written.
                  Lower ones cannot write.
                minimum: 0
                type: integer
              format:
                description: The version of this layout.
                minimum: 0
                type: integer
              name:
                description: The workload's or lock's name, as it was given.
                type: string
              pacedUntil:
                description: The rate limit's clock, in Unix milliseconds. It is stored
                  so that it holds across processes.
                minimum: 0
                type: integer
              previous:
                description: The value before it.
                nullable: true
                properties:
                  data:
                    description: The bytes, which are stored as base64.
                    type: string
                  schema:
                    description: The writer's own number for the layout of the data.
                    minimum: 0
                    type: integer
                  token:
                    description: The writer's token, or 0 if it was not a holder.
                    minimum: 0
                    type: integer
                  version:
                    description: 1 for the first write, and one more for each after
                      it.
                    minimum: 0
                    type: integer
                  writtenAt:
                    description: The writer's clock, in Unix milliseconds.
                    minimum: 0
                    type: integer
                required:
                - data
                - schema
                - token
                - version
                - writtenAt
                type: object
            required:
            - fence
            - format
            - name
            - pacedUntil
            type: object
        title: SingletonState
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: singletonworkloads.singleton.rs
spec:
  group: singleton.rs
  names:
    kind: SingletonWorkload
    plural: singletonworkloads
    shortNames:
    - sw
    singular: singletonworkload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.activePod
      name: Active
      type: string
    - jsonPath: .status.standbys
      name: Standbys
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.activeNode
      name: Node
      priority: 1
      type: string
    - jsonPath: .status.token
      name: Token
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps exactly one pod of a set active, and hands the role on
          when that pod stops.
        properties:
          spec:
            description: Which pods take turns, and how the active one is kept alone.
            properties:
              command:
                description: 'Gate and Notify: what to run in a container that names
                  no command, with no look at the registry. Applies to pods created
                  from now on. Default: the image''s entrypoint.'
                items:
                  maxLength: 16384
                  type: string
                maxItems: 256
                minItems: 1
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: the first item of command must name a program
                  rule: size(self) == 0 || size(self[0]) > 0
              container:
                description: 'Gate and Notify: the container that the agent wraps.
                  Default: the pod''s only container, or the one in its annotation
                  kubectl.kubernetes.io/default-container.'
                maxLength: 63
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: container must be a name of lower-case letters, digits
                    and dashes
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
              failoverTime:
                description: 'Gate and Notify: how long a witness waits for a silent
                  holder. From 1s to 10m. Default: 4s.'
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: failoverTime must be a duration from 1s to 10m, written
                    like 10s or 1m30s
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h)){1,4})$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('10m')
              fencing:
                description: 'Label: what counts as proof that the old active pod
                  has stopped. Strict: its acknowledgement, its kubelet''s report,
                  or an out-of-service or shutdown taint on its node. TrustNodeDeletion:
                  also the deletion of its Node. RoutingOnly: no proof; the label
                  moves at once, nothing is deleted, and two pods may act at the same
                  time. Default: Strict.'
                enum:
                - Strict
                - TrustNodeDeletion
                - RoutingOnly
                - null
                nullable: true
                type: string
              forwardPorts:
                description: 'Gate: the TCP ports that a standby relays to the active
                  pod; an empty list for none. At most 64. Applies to pods created
                  from now on. Default: the container''s TCP ports.'
                items:
                  maximum: 65535
                  minimum: 1
                  type: integer
                maxItems: 64
                nullable: true
                type: array
                x-kubernetes-list-type: set
              hooks:
                description: 'Notify: commands that the agent runs in the container
                  when the role changes. Applies to pods created from now on.'
                nullable: true
                properties:
                  onDemote:
                    description: Runs when the pod must stop being active. Its success
                      acknowledges the demotion.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-validations:
                    - message: the first item of onDemote must name a program
                      rule: size(self) == 0 || size(self[0]) > 0
                  onPromote:
                    description: Runs when the pod becomes active, with SINGLETON_TOKEN
                      set.
                    items:
                      maxLength: 16384
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-validations:
                    - message: the first item of onPromote must name a program
                      rule: size(self) == 0 || size(self[0]) > 0
                type: object
              leaseDuration:
                description: 'Gate and Notify: how long standbys wait for a silent
                  holder that has no witnesses. From 2s to 10m. Default: 10s.'
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: leaseDuration must be a duration from 2s to 10m, written
                    like 10s or 1m30s
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h)){1,4})$')
                    && duration(self) >= duration('2s') && duration(self) <= duration('10m')
              mode:
                description: 'How a pod is kept from acting. Gate: an agent starts
                  the process in the active pod only. Notify: the process runs in
                  every pod, and an agent tells it its role. Label: nothing is added
                  to the pod, which reads its role from its annotations. Immutable.'
                enum:
                - Gate
                - Notify
                - Label
                type: string
              outageTolerance:
                description: 'Gate and Notify: how long the holder may run without
                  the API server, while its witnesses answer or it has no standby.
                  0s turns witnesses off. Up to 24h. Default: 5m.'
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: outageTolerance must be a duration from 0s to 24h, written
                    like 10s or 1m30s
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h)){1,4})$')
                    && duration(self) >= duration('0s') && duration(self) <= duration('24h')
              selector:
                description: 'The pods that take turns, in this namespace. Immutable.
                  Default: those with the label singleton.rs/workload set to this
                  object''s name.'
                nullable: true
                properties:
                  matchExpressions:
                    description: Further requirements on a pod's labels. At most 32.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn. At most 64.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: values must be given for In and NotIn, and left out
                          for Exists and DoesNotExist
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a pod must have, with these values. At
                      most 32.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: each key of matchLabels must be a label name, such
                        as app or example.com/app
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-validations:
                - message: selector must require at least one label; an empty selector
                    would take every pod in the namespace
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions)
                    && self.matchExpressions.exists(e, e.operator in ['In', 'Exists']))
                - message: selector must not use singleton.rs/role, which the controller
                    sets
                  rule: '!(has(self.matchLabels) && ''singleton.rs/role'' in self.matchLabels)
                    && !(has(self.matchExpressions) && self.matchExpressions.exists(e,
                    e.key == ''singleton.rs/role''))'
              service:
                description: The name of a Service without a selector, which the controller
                  points at the active pod.
                maxLength: 63
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: service must be a name of lower-case letters, digits and
                    dashes
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
              startTimeout:
                description: 'Gate: how long a new revision''s app may take to become
                  ready, before the role goes back to the old one. From 1s to 24h.
                  Default: what the app''s startup or liveness probe allows, or else
                  1m.'
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: startTimeout must be a duration from 1s to 24h, written
                    like 10s or 1m30s
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h)){1,4})$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('24h')
              suspend:
                default: false
                description: While true, the active pod steps down and nobody succeeds
                  it.
                type: boolean
              unreadyTimeout:
                default: 10s
                description: An active pod that is unready for this long yields, if
                  a Ready standby exists. From 1s to 24h.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: unreadyTimeout must be a duration from 1s to 24h, written
                    like 10s or 1m30s
                  rule: self.matches('^(0|([0-9]{1,6}([.][0-9]+)?(ms|s|m|h)){1,4})$')
                    && duration(self) >= duration('1s') && duration(self) <= duration('24h')
            required:
            - mode
            type: object
            x-kubernetes-validations:
            - fieldPath: .mode
              message: mode is immutable; delete the SingletonWorkload and create
                it again
              rule: self.mode == oldSelf.mode
            - fieldPath: .selector
              message: selector is immutable; delete the SingletonWorkload and create
                it again
              rule: 'has(self.selector) ? has(oldSelf.selector) && self.selector ==
                oldSelf.selector : !has(oldSelf.selector)'
            - fieldPath: .container
              message: container applies only to mode Gate or Notify; remove it
              rule: '!has(self.container) || self.mode in [''Gate'', ''Notify'']'
            - fieldPath: .command
              message: command applies only to mode Gate or Notify; remove it
              rule: '!has(self.command) || self.mode in [''Gate'', ''Notify'']'
            - fieldPath: .leaseDuration
              message: leaseDuration applies only to mode Gate or Notify; remove it
              rule: '!has(self.leaseDuration) || self.mode in [''Gate'', ''Notify'']'
            - fieldPath: .failoverTime
              message: failoverTime applies only to mode Gate or Notify; remove it
              rule: '!has(self.failoverTime) || self.mode in [''Gate'', ''Notify'']'
            - fieldPath: .outageTolerance
              message: outageTolerance applies only to mode Gate or Notify; remove
                it
              rule: '!has(self.outageTolerance) || self.mode in [''Gate'', ''Notify'']'
            - fieldPath: .forwardPorts
              message: forwardPorts applies only to mode Gate; remove it
              rule: '!has(self.forwardPorts) || self.mode in [''Gate'']'
            - fieldPath: .startTimeout
              message: startTimeout applies only to mode Gate; remove it
              rule: '!has(self.startTimeout) || self.mode in [''Gate'']'
            - fieldPath: .hooks
              message: hooks applies only to mode Notify; remove it
              rule: '!has(self.hooks) || self.mode in [''Notify'']'
            - fieldPath: .fencing
              message: fencing applies only to mode Label; remove it
              rule: '!has(self.fencing) || self.mode in [''Label'']'
          status:
            description: Who is active, who is next, and what stands in the way.
            nullable: true
            properties:
              activeNode:
                description: The node of the active pod.
                nullable: true
                type: string
              activePod:
                description: The pod that holds the role.
                nullable: true
                type: string
              conditions:
                description: 'Ready: a pod is active and Ready. Progressing: the role
                  is moving. Blocked: it cannot move without help. ServiceRouted:
                  spec.service follows the active pod. RolloutStalled: a rollout will
                  not go on by itself.'
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition
                        transitioned from one status to another. This should be when
                        the underlying condition changed.  If that is not known, then
                        using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating
                        details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation
                        that the condition was set based upon. For instance, if .metadata.generation
                        is currently 12, but the .status.conditions[x].observedGeneration
                        is 9, the condition is out of date with respect to the current
                        state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition. Producers
                        of specific condition types may define expected values and
                        meanings for this field, and whether the values are considered
                        a guaranteed API. The value should be a CamelCase string.
                        This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failoverTime:
                description: 'Gate and Notify: how long a takeover would wait if the
                  holder''s node were lost now.'
                nullable: true
                type: string
              handoffs:
                description: The latest changes of the active pod, newest first. At
                  most 5.
                items:
                  description: One change of the active pod.
                  properties:
                    cause:
                      description: What lay behind that reason, such as an exit code,
                        a probe's message or a lost node.
                      nullable: true
                      type: string
                    from:
                      description: The pod that had the role, if known.
                      nullable: true
                      type: string
                    gap:
                      description: The time from the old app's last sign of life until
                        the new one was ready. It is absent until then.
                      nullable: true
                      type: string
                    reason:
                      description: Why the role moved.
                      type: string
                    time:
                      description: When the new pod took the role.
                      format: date-time
                      type: string
                    to:
                      description: The pod that took the role.
                      type: string
                    token:
                      description: The new term's token.
                      format: int64
                      minimum: 0
                      type: integer
                    unplanned:
                      description: Whether a failure moved the role. It is set together
                        with the cause.
                      type: boolean
                  required:
                  - reason
                  - time
                  - to
                  - token
                  type: object
                maxItems: 5
                type: array
              lease:
                description: Set once the Lease has been created. From then on a missing
                  Lease is not taken as free.
                nullable: true
                properties:
                  longestDuration:
                    description: The longest time for which a holder may run without
                      renewing.
                    type: string
                  uid:
                    description: The UID of the Lease.
                    type: string
                required:
                - longestDuration
                - uid
                type: object
              line:
                description: The standbys, in the order in which they would take over.
                  At most 64 are listed.
                items:
                  type: string
                maxItems: 64
                type: array
              lostNodes:
                description: 'Gate and Notify: nodes of this workload''s pods that
                  have fallen silent. New pods avoid them.'
                items:
                  type: string
                maxItems: 64
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              outageTolerance:
                description: 'Gate and Notify: how long the holder could run if the
                  API server went away now.'
                nullable: true
                type: string
              revisions:
                description: 'Gate: the revisions of the pod template that have been
                  tried, while they have pods. At most 32.'
                items:
                  description: What is known of one revision of the pod template.
                  properties:
                    afterToken:
                      description: The token of the term before the trial.
                      format: int64
                      minimum: 0
                      nullable: true
                      type: integer
                    exit:
                      description: How the trial ended, such as the app's exit code.
                      nullable: true
                      type: string
                    name:
                      description: The pods' label pod-template-hash or controller-revision-hash.
                      type: string
                    pod:
                      description: The pod that was tried.
                      nullable: true
                      type: string
                    problem:
                      description: What the app's probe said.
                      nullable: true
                      type: string
                    since:
                      description: When it entered that state.
                      format: date-time
                      type: string
                    state:
                      description: 'Trial: one of its pods is being given the role.
                        Proven: its app has been active and ready. Failed: its app
                        exited or ran out of time.'
                      enum:
                      - Trial
                      - Proven
                      - Failed
                      type: string
                  required:
                  - name
                  - since
                  - state
                  type: object
                maxItems: 32
                type: array
              since:
                description: When the active pod took the role.
                format: date-time
                nullable: true
                type: string
              standbys:
                description: How many pods could take over now. One that is restarting,
                  or on a lost node, does not count.
                format: int32
                nullable: true
                type: integer
              takeoverAt:
                description: 'Gate and Notify: when the wait for a holder that may
                  still run will end, if no witness can shorten it.'
                format: date-time
                nullable: true
                type: string
              token:
                description: 'The highest fencing token seen: the active pod''s, while
                  there is one.'
                format: int64
                minimum: 0
                nullable: true
                type: integer
              weakFence:
                description: 'Gate and Notify: why the active pod''s kernel cannot
                  kill the app by itself. A starved or frozen app may then outlive
                  its Lease.'
                nullable: true
                type: string
              witnesses:
                description: 'Gate and Notify: the standbys and the replica of the
                  operator that answer the holder''s heartbeats.'
                items:
                  type: string
                maxItems: 64
                type: array
            type: object
        required:
        - spec
        title: SingletonWorkload
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 63 characters, because it is used
            as a label value
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: singleton-operator-view
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
# Not state, which is the app's own data.
rules:
  - {apiGroups: [singleton.rs], resources: [singletonworkloads], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: singleton-operator-edit
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [singleton.rs]
    resources: [singletonworkloads, singletonstates]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: singleton-operator
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/version: 0.1.0
  name: singleton-operator
rules:
  # A node's taints can prove that its pods have stopped.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # A namespace's UID tells a restored Lease from the original. The uninstall hook must tell a deleted namespace
  # from one that it may not search.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [singleton-operator]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: singleton-operator
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/version: 0.1.0
  name: singleton-operator-workloads
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: singleton-operator-user
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [singleton.rs], resources: [singletonstates], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: singleton-operator-auditor
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [singleton.rs], resources: [singletonstates], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: singleton-operator
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/version: 0.1.0
  name: singleton-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: singleton-operator}
subjects:
  - {kind: ServiceAccount, name: singleton-operator, namespace: "singleton-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: singleton-operator
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/version: 0.1.0
  name: singleton-operator-workloads
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: singleton-operator-workloads}
subjects:
  - {kind: ServiceAccount, name: singleton-operator, namespace: "singleton-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: singleton-operator
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/version: 0.1.0
  name: singleton-operator
  namespace: singleton-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [singleton-operator], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [singleton-operator-tls], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: singleton-operator
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/version: 0.1.0
  name: singleton-operator
  namespace: singleton-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: singleton-operator}
subjects:
  - {kind: ServiceAccount, name: singleton-operator, namespace: "singleton-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: singleton-operator
  namespace: "singleton-system"
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/component: controller
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: singleton-operator
  namespace: "singleton-system"
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  # Guarded pods cannot be created while no replica serves the webhook.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: singleton-operator
      app.kubernetes.io/instance: "singleton-operator"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: singleton-operator
        app.kubernetes.io/name: singleton-operator
      annotations:
        singleton.rs/agent-image: localhost/singleton-operator:0.1.0
    spec:
      serviceAccountName: singleton-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: controller
                  app.kubernetes.io/instance: singleton-operator
                  app.kubernetes.io/name: singleton-operator
              matchLabelKeys:
              - pod-template-hash
              topologyKey: kubernetes.io/hostname
            weight: 100
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: singleton-operator
              app.kubernetes.io/instance: "singleton-operator"
              app.kubernetes.io/component: controller
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: singleton-operator
              app.kubernetes.io/instance: "singleton-operator"
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: "localhost/singleton-operator:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - controller
            - --name=singleton-operator
            - --log-format=plain
            - --log-level=info
            - --agent-pull-policy=IfNotPresent
            - --webhook-port=9443
          env:
            - name: SINGLETON_AGENT_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['singleton.rs/agent-image']"}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          # The API server goes on calling a terminating pod until it has seen the endpoint go.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: metrics, containerPort: 8080}
            - {name: witness, containerPort: 9747, protocol: UDP}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
---
# The operator makes its own certificate and fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: singleton-operator
  labels:
    app.kubernetes.io/name: singleton-operator
    app.kubernetes.io/instance: "singleton-operator"
    app.kubernetes.io/version: "0.1.0"
  annotations:
    # AKS would rewrite each namespaceSelector, and Helm's next upgrade would conflict with that.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: inject.singleton.rs
    admissionReviewVersions: [v1]
    timeoutSeconds: 10
    clientConfig:
      service:
        name: singleton-operator
        namespace: "singleton-system"
        path: /inject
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
  # The label goes on or comes off several replicas. That can start two copies, so it waits for the operator.
  - name: replicas.singleton.rs
    admissionReviewVersions: [v1]
    timeoutSeconds: 10
    clientConfig:
      service:
        name: singleton-operator
        namespace: "singleton-system"
        path: /inject
    sideEffects: None
    failurePolicy: Fail
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
    matchConditions:
      - {name: label-changes-on-several-replicas, expression: "(request.kind.group == 'apps' && oldObject != null && object.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue() != (oldObject != null && oldObject.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue()) && (request.kind.kind == 'DaemonSet' || object.?spec.?replicas.orValue(1) > 1))"}
  # Any other change to a labelled template. It passes while the operator is down, as each pod is checked too.
  - name: templates.singleton.rs
    admissionReviewVersions: [v1]
    timeoutSeconds: 10
    clientConfig:
      service:
        name: singleton-operator
        namespace: "singleton-system"
        path: /inject
    sideEffects: None
    failurePolicy: Ignore
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs], scope: Namespaced}
    matchConditions:
      - {name: has-the-label, expression: "object.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue() || (oldObject != null && oldObject.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue()) || object.?spec.?jobTemplate.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue()"}
      - {name: spec-changes, expression: "oldObject == null || object.spec != oldObject.spec"}
      - {name: not-asked-already, expression: "!(request.kind.group == 'apps' && oldObject != null && object.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue() != (oldObject != null && oldObject.?spec.?template.?metadata.?labels[?'singleton.rs/workload'].hasValue()) && (request.kind.kind == 'DaemonSet' || object.?spec.?replicas.orValue(1) > 1))"}
