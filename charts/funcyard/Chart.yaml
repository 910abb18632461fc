apiVersion: v2
name: funcyard
description: Runs unmodified Azure Functions apps on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# From here on, a service account's token names its pod to a TokenReview, and CRDs have CEL rules.
kubeVersion: ">=1.29.0-0"
keywords: [azure-functions, serverless, autoscaling]
