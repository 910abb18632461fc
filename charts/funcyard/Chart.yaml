apiVersion: v2
name: funcyard
description: Runs unmodified Azure Functions apps on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs have CEL rules.
kubeVersion: ">=1.29.0-0"
keywords: [azure-functions, serverless, autoscaling]
