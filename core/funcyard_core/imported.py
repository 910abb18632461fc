"""How the Secrets that hold an app's imported settings are marked."""

from funcyard_core.resources import GROUP

# The app's name.
SETTINGS_LABEL = f"{GROUP}/settings-of"
# The uid of the FunctionApp whose later publishes may delete the Secret, once no rollback needs
# it. An owner reference would not do: Kubernetes would delete the Secret with the app.
REPLACEABLE_ANNOTATION = f"{GROUP}/replaceable-by"
