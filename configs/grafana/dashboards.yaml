# For /etc/grafana/provisioning/dashboards/.
apiVersion: 1
providers:
  - name: rechain
    folder: rechain
    type: file
    options:
      path: /usr/local/share/rechain/grafana/dashboards
