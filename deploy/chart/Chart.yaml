apiVersion: v2
name: berth
description: Puts many Kubernetes Services and pods behind few load balancers
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
