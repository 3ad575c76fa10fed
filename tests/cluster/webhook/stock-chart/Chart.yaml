apiVersion: v2
name: stock
description: Shaped like a public chart of a one-replica app, which knows nothing of this operator
version: 1.0.0
