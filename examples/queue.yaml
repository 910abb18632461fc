# An app that a Storage queue wakes and scales. POST to /api/jobs?count=500 to fill the queue.
#
#   funcyard start examples/queue.yaml
#   kubectl apply -f examples/queue.yaml    # with your account's connection string in the Secret
apiVersion: v1
kind: Secret
metadata:
  name: jobs
stringData:
  AzureWebJobsStorage: UseDevelopmentStorage=true
---
apiVersion: funcyard.io/v1alpha1
kind: FunctionApp
metadata:
  name: jobs
spec:
  runtime:
    stack: python
  settingsFrom:
    - secretRef:
        name: jobs
  scale:
    maximumInstances: 3
    idleSeconds: 20
  package:
    files:
      host.json: '{"version": "2.0"}'
      function_app.py: |
        import asyncio
        import json
        import logging

        import azure.functions as func

        app = func.FunctionApp()


        @app.route(route="jobs", methods=["POST"])
        @app.queue_output(arg_name="jobs", queue_name="jobs", connection="AzureWebJobsStorage")
        def submit(req: func.HttpRequest, jobs: func.Out[str]) -> str:
            count = min(int(req.params.get("count", 1)), 1000)
            jobs.set(json.dumps([f"job {number}" for number in range(count)]))
            return f"Queued {count}.\n"


        @app.queue_trigger(arg_name="job", queue_name="jobs", connection="AzureWebJobsStorage")
        async def work(job: func.QueueMessage) -> None:
            await asyncio.sleep(1)
            logging.info("Finished %s", job.get_body().decode())
