"""Scaling decisions. They are told the time, and do no I/O: an import contract holds that.

In one pass, for one app, AppScaler gathers `facts` and then asks, in this order:

1. `replacing`: which instances are current, outdated, or trying a new revision.
2. `demand`: how many instances the app's work calls for, within its `policies`.
3. `assessment`: what the app claims from its plan, with its place in line from `turns`.
4. `sharing`, which PlanState asks for all of a plan's apps: how many instances each is granted.
5. `actions`: which instances to stop and how many to start, in the steps that `rollout` gives.

PlanState then asks `placeholders` which shapes to keep ready.
"""
