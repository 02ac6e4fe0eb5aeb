# Runs job.yaml with two learners on Kubernetes, under KubeRay 1.6 or later. It has not been run.
# Put your own image's name in place of ray-rl:0.3.0, and then: kubectl apply --filename examples/cluster/rayjob.yml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ray-rl-runs
spec:
  accessModes: [ReadWriteOnce]  # only the driver writes the run, and it is on the head
  resources:
    requests: {storage: 10Gi}
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ray-rl
spec:
  entrypoint: ray-rl train cluster/job.yaml num_learners=2 run_dir=/runs/first
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # that of the image
    authOptions: {mode: token}  # KubeRay makes the token, and gives it to every pod
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # which leaves the head's to the driver
      template:
        spec:
          securityContext: {fsGroup: 1000}  # so that the image's user can write to the volume
          containers:
            - name: head
              image: &image ray-rl:0.3.0
              resources:
                limits: {cpu: 2, memory: 4Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: ray-rl-runs}
    workerGroupSpecs:
      # Each pod has room for one learner, so losing a pod never loses both. Env runners take the other CPUs.
      - groupName: learners
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams:
          resources: '"{\"learns\": 1}"'
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: 3, memory: 4Gi}
      - groupName: renderers
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams:
          resources: '"{\"renders\": 1}"'
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: 3, memory: 4Gi}
