# The shop is part of Semel's own image.
image:
  repository: localhost/semel
  tag: dev
  pullPolicy: IfNotPresent
  pullSecrets: []
