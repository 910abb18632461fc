# An app that sleeps when idle and grows to its plan's limit under load. Either of these runs it:
#
#   funcyard start examples/scaling.yaml
#   kubectl apply -f examples/scaling.yaml
apiVersion: funcyard.io/v1alpha1
kind: FunctionPlan
metadata:
  name: premium
spec:
  minimumInstances: 1 # waits as a placeholder while the app sleeps
  maximumBurst: 4
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeter
data:
  GREETING: Hello
---
apiVersion: funcyard.io/v1alpha1
kind: FunctionApp
metadata:
  name: greeter
spec:
  plan: premium
  runtime:
    stack: python
  settingsFrom:
    - configMapRef:
        name: greeter
  scale:
    httpConcurrency: 4
    idleSeconds: 20
  package:
    files:
      host.json: '{"version": "2.0"}'
      function_app.py: |
        import asyncio
        import os

        import azure.functions as func

        app = func.FunctionApp(http_auth_level=func.AuthLevel.ANONYMOUS)


        @app.route(route="hello")
        async def hello(req: func.HttpRequest) -> str:
            await asyncio.sleep(0.1)
            return f"{os.environ['GREETING']} from {os.environ['WEBSITE_INSTANCE_ID']}\n"
