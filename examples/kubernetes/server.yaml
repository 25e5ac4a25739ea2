# A server that records, with a sidecar that serves its metrics and copies its incidents off the pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tickline
data:
  tickline.json: |
    {"enable": 1, "prof_dir": "/traces", "slow": "auto", "every_steps": 16, "max_disk": "1GiB", "reclaim": true, "group_access": true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # Both containers are in this group, and it owns the volumes.
      securityContext: {fsGroup: 2000}
      initContainers:
        # With this restart policy it is a sidecar: it starts before the server, and stops after it.
        - name: tickline
          image: tickline # built from the Dockerfile beside this file
          restartPolicy: Always
          args:
            - watch
            - /traces
            - --listen=0.0.0.0:9464
            - --on-incident=cp -r "$TICKLINE_INCIDENT" /incidents/
          ports:
            - {name: tickline, containerPort: 9464}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: traces, mountPath: /traces}
            - {name: incidents, mountPath: /incidents}
      containers:
        - name: server
          image: server # yours, with the tickline command in it
          env:
            - {name: SERVICE_PROF_CONFIG_PATH, value: /etc/tickline/tickline.json}
          livenessProbe:
            # Status 2 means that nothing listens yet, which is no reason to restart a server that is loading.
            exec: {command: [sh, -c, "tickline health --stalled-for 30s; test $? != 1"]}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          volumeMounts:
            - {name: settings, mountPath: /etc/tickline} # not with subPath, which never updates
            - {name: traces, mountPath: /traces}
      volumes:
        - name: settings
          configMap: {name: tickline}
        - name: traces
          emptyDir: {sizeLimit: 4Gi} # passing it evicts the pod, so leave room for exports
        - name: incidents
          persistentVolumeClaim: {claimName: incidents} # yours, shared by all replicas
