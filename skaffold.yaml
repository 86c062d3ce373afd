apiVersion: skaffold/v4beta13
kind: Config
metadata:
  name: semel
build:
  artifacts:
    - image: semel
      docker:
        dockerfile: Dockerfile
  # The charts take a tag, so each change of the source must make a new one.
  tagPolicy:
    inputDigest: {}
deploy:
  helm:
    releases:
      - name: semel
        chartPath: charts/semel
        namespace: semel
        createNamespace: true
        wait: true  # the demo needs the CRDs and the injector
        setValueTemplates: &image
          image.repository: "{{.IMAGE_REPO_semel}}"
          image.tag: "{{.IMAGE_TAG_semel}}"
      - name: semel-demo
        chartPath: charts/semel-demo
        namespace: semel-demo
        createNamespace: true
        wait: true
        setValueTemplates: *image
