# Generated from src by `UPDATE_CRDS=1 cargo test --test crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
        description: >-
          A document that each holder of a SingletonWorkload or a lock finds as the last
          one left it.
        properties:
          spec:
            description: >-
              The state of the SingletonWorkload or lock of the same name. Change it with
              `singleton state`.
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
                    minimum: 0.0
                    type: integer
                  token:
                    description: The writer's token, or 0 if it was not a holder.
                    minimum: 0.0
                    type: integer
                  version:
                    description: 1 for the first write, and one more for each after it.
                    minimum: 0.0
                    type: integer
                  writtenAt:
                    description: The writer's clock, in Unix milliseconds.
                    minimum: 0.0
                    type: integer
                required:
                - data
                - schema
                - token
                - version
                - writtenAt
                type: object
              fence:
                description: The token of the latest holder to have read or written. Lower ones cannot write.
                minimum: 0.0
                type: integer
              format:
                description: The version of this layout.
                minimum: 0.0
                type: integer
              name:
                description: The workload's or lock's name, as it was given.
                type: string
              pacedUntil:
                description: >-
                  The rate limit's clock, in Unix milliseconds. It is stored so that it holds
                  across processes.
                minimum: 0.0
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
                    minimum: 0.0
                    type: integer
                  token:
                    description: The writer's token, or 0 if it was not a holder.
                    minimum: 0.0
                    type: integer
                  version:
                    description: 1 for the first write, and one more for each after it.
                    minimum: 0.0
                    type: integer
                  writtenAt:
                    description: The writer's clock, in Unix milliseconds.
                    minimum: 0.0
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
