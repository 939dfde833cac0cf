# One load from four pods. docs/plans.md explains it. Set the image, the URL and the claim, then:
#   sed "s/START/$(date -d +3min +%s)/" deploy/job.yaml | kubectl create -f -
apiVersion: batch/v1
kind: Job
metadata:
  generateName: inferload-
spec:
  completionMode: Indexed
  # These two and the number in --shard must be equal, so that all the shards run at once.
  completions: 4
  parallelism: 4
  # A shard that was started again would be late.
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: inferload
    spec:
      restartPolicy: Never
      securityContext:
        fsGroup: 65532
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: inferload
      containers:
        - name: inferload
          image: inferload
          args:
            - run
            - --url=vllm:8000
            - --concurrency=4096
            - --duration=5m
            - --shard=auto/4
            - --start-at=START
            - --out=/results/START
          # No CPU limit: a throttled client sends late.
          resources:
            requests:
              cpu: "2"
              memory: 512Mi
          volumeMounts:
            - name: results
              mountPath: /results
      volumes:
        # A ReadWriteMany claim, since every pod writes to it.
        - name: results
          persistentVolumeClaim:
            claimName: inferload-results
