# For /etc/grafana/provisioning/datasources/, if Grafana has no Prometheus yet.
apiVersion: 1
datasources:
  - name: Prometheus for rechain
    uid: rechain-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 2s
