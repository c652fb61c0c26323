apiVersion: v2
name: sidegate
description: A sidecar proxy that authorizes, limits, masks and audits an AI product's model and tool calls
type: application
version: 0.1.0
appVersion: 0.1.0
# Native sidecars are on from 1.29, and validating admission policies from 1.30.
kubeVersion: ">=1.30.0-0"
