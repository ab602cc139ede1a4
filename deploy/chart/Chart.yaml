apiVersion: v2
name: berth
description: Puts many Kubernetes Services and pods behind few load balancers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.21.0-0"
