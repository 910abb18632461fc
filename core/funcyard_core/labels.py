"""funcyard's API group, and its labels on pods.

They are apart from resources.py so that a service can name them without importing pydantic.
"""

GROUP = "funcyard.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
APP_LABEL = f"{GROUP}/app"
PLAN_LABEL = f"{GROUP}/plan"
