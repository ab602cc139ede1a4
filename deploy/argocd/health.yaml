# Health checks for Argo CD, which otherwise calls every claim and pool healthy.
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.berth.dev_PortClaim: |
    local conditions = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function health(status, condition)
      return {status = status, message = (condition.reason or "") .. (condition.message and ": " .. condition.message or "")}
    end

    local ready = conditions.Ready
    if ready == nil or ready.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Berth has yet to read it"}
    end
    if ready.status ~= "True" then
      local endsByItself = ready.reason == "Pending" or ready.reason == "PortCooling"
      return health(endsByItself and "Progressing" or "Degraded", ready)
    end
    -- BackendsAvailable does not count: a claim's pods may come in a later wave, and wait for its address.
    for _, aspect in ipairs({"DriverReachable", "BackendsRegistered"}) do
      local condition = conditions[aspect]
      if condition ~= nil and condition.status == "False" then
        return health(condition.reason == "Pending" and "Progressing" or "Degraded", condition)
      end
    end
    return health("Healthy", ready)
  resource.customizations.health.berth.dev_BalancerPool: |
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        local status = "Degraded"
        if condition.status == "True" then
          status = "Healthy"
        elseif condition.reason == "Pending" then
          status = "Progressing"
        end
        return {status = status, message = (condition.reason or "") .. (condition.message and ": " .. condition.message or "")}
      end
    end
    return {status = "Progressing", message = "Berth has yet to read it"}
