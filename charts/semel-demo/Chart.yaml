apiVersion: v2
name: semel-demo
description: A shop behind Semel's gateway, and a sink with a flaky receiver. Install the semel chart first.
type: application
version: 0.1.0
appVersion: 0.1.0
