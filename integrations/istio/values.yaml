# helm install headgate packaging/helm/headgate -n headgate --create-namespace -f THIS_FILE
redis:
  url: redis://redis.headgate.svc:6379
networkPolicy:
  from:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: istio-system}}
envoyRules:
  files:
    ingress.yaml: |
      domain: ingress
      descriptors:
        - key: remote_address
          rate_limit: {unit: minute, requests_per_unit: 60}
