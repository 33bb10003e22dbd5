apiVersion: v2
name: headgate
description: Rate limits for Envoy, Istio and applications, and a flood filter for nodes
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
