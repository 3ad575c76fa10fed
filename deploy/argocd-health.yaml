# A merge patch for Argo CD's ConfigMap argocd-cm; see docs/installation.md.
data:
  resource.customizations.health.singleton.rs_SingletonWorkload: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, blocked, routed = conditions.Ready, conditions.Blocked, conditions.ServiceRouted

    if ready == nil or ready.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "the controller has not seen the latest spec"}
    elseif blocked ~= nil and blocked.status == "True" then
      -- These pass by themselves: in the rollout that adopts a Deployment, and when an agent's lease runs out.
      local passing = blocked.reason == "UnguardedPod" or (blocked.reason == "HolderUnknown" and obj.spec.mode ~= "Label")
      return {status = passing and "Progressing" or "Degraded", message = blocked.message}
    elseif ready.reason == "SelectorOverlap" then
      return {status = "Degraded", message = ready.message}
    elseif ready.reason == "Suspended" then
      return {status = "Suspended", message = ready.message}
    elseif routed ~= nil and routed.status ~= "True" then
      -- The same sync may be about to create the Service.
      return {status = routed.reason == "ServiceMissing" and "Progressing" or "Degraded", message = routed.message}
    end
    return {status = ready.status == "True" and "Healthy" or "Progressing", message = ready.message}
