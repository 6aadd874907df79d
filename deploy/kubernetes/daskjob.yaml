# Set the image, the volume claim, the fit's arguments, and the workers' number and size.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: ridgedask
spec:
  job:
    spec:
      # With the default, a mistake in the arguments would be repeated for ever.
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: ridgedask-data}
      containers:
        - name: fit
          # A placeholder, which no registry can resolve.
          image: &image YOUR_IMAGE
          # The operator sets this variable.
          command: [ridgedask, fit, --scheduler, $(DASK_SCHEDULER_ADDRESS)]
          args: [/data/data.zarr/X, /data/data.zarr/y, --alpha, "10", -o, /data/model.zarr, --checkpoint, /data/checkpoint]
          env:
            # This pod may start well before the scheduler's.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 300s}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              command: [dask, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME), --no-dashboard]
              # Keep these equal to the resources below.
              args: [--nthreads, "8", --memory-limit, 16GiB]
              resources:
                requests: {cpu: "8", memory: 16Gi}
                limits: {memory: 16Gi}
              securityContext: *confined
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786}
                - {name: http-dashboard, containerPort: 8787}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext: *confined
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: ridgedask # the job's name
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
