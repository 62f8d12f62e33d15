# A StatefulSet must name a service. Nothing connects to the pod, so this one has no ports.
apiVersion: v1
kind: Service
metadata:
  name: cotal-pi
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: cotal-pi
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cotal-pi
spec:
  # One pod runs the whole team. A second would claim the same names, so raise `count` in team.yaml instead.
  replicas: 1
  serviceName: cotal-pi
  # A pod is not ready while a seat needs you, and that must not hold up an update.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: cotal-pi
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cotal-pi
    spec:
      # SIGTERM lets turns finish. One that takes longer is cut off, and goes on in the next pod.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise each mount opens the home's files to the group, and cotal-pi refuses a home that is not private.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cotal-pi
          image: cotal-pi:0.2.0
          args: [cotal-pi, up, /etc/cotal-pi/team.yaml, --foreground]
          env:
            - name: COTAL_SERVERS
              value: nats://nats:4222
            - name: COTAL_SPACE
              value: main
            - name: COTAL_TOKEN
              valueFrom:
                secretKeyRef:
                  name: nats-auth
                  key: token
          envFrom:
            - secretRef:
                name: model-keys
          # Fails while a seat or a task needs a person. A restart would not help there.
          readinessProbe:
            exec:
              command: [cotal-pi, status, --check]
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 20
          # Fails only when the daemon does not answer. An outage of NATS restarts nothing.
          livenessProbe:
            exec:
              command: [cotal-pi, status]
            initialDelaySeconds: 60
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 5
          resources:
            requests:
              cpu: 500m
              memory: 1Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /state
            - name: work
              mountPath: /work
            - name: tmp
              mountPath: /tmp
            # A team is known by its file's real path. Without subPath that is in a folder which changes with every pod.
            - name: team
              mountPath: /etc/cotal-pi/team.yaml
              subPath: team.yaml
              readOnly: true
      volumes:
        - name: tmp
          emptyDir: {}
        - name: team
          configMap:
            name: cotal-pi-team
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
    - metadata:
        name: work
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
