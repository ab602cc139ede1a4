# docs/operations.md says what to do about each.
groups:
  - name: berth
    rules:
      - alert: BerthNotActing
        expr: absent(berth_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No Berth is acting, so backends do not follow their pods."
      - alert: BerthLogFailing
        expr: berth_log_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Berth's disk is full, failing or hung, so it has stopped deciding."
      - alert: BerthHistoryCutShort
        expr: berth_log_cut_by_size == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The log has reached its size, so complete history is shorter than --retain-age."
      - alert: BerthStandbyBehind
        expr: berth_standby_lag_seconds > 30
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A standby is behind the leader's log, so a lost node would cost history."
      - alert: BerthNoStandby
        expr: berth_standbys == 0 and berth_standby == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No standby is in step with the leader."
      - alert: BerthDriverFailing
        expr: berth_pool_operations_failing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Driver operations of pool {{ $labels.pool }} keep failing."
      - alert: BerthClaimsWaiting
        expr: berth_pool_claims_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} claims wait for a place in pool {{ $labels.pool }}."
      - alert: BerthPoolNearlyFull
        expr: berth_pool_listeners_used >= 0.9 * berth_pool_listeners_capacity
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} is at least 90% full, counting its port range, cooling ports and cordons."
      - alert: BerthSlowBackends
        expr: histogram_quantile(0.9, sum by (le) (rate(berth_confirm_seconds_bucket{change=~"backend_.*"}[10m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Backend changes take over 30 s to be confirmed."
      - alert: BerthRecovered
        expr: berth_recoveries_total > 0 unless berth_recoveries_total == berth_recoveries_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "Berth found its log missing, stale or damaged."
      - alert: BerthActorPanicked
        expr: increase(berth_actor_panics_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An actor panicked and was rebuilt from the log."
      - alert: BerthTaskPanicked
        expr: increase(berth_panics_total[1h]) > increase(berth_actor_panics_total[1h])
        labels: {severity: warning}
        annotations:
          summary: "A task panicked, and its work was tried again."
      - alert: BerthCrashed
        expr: berth_crashes_total > 0 unless berth_crashes_total == berth_crashes_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "Berth was started again after a panic, a kill or a lost node."
      - alert: BerthOrphans
        expr: berth_pool_orphans > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} has listeners with Berth's mark that no claim holds."
  # docs/nginx.md says what to do about each.
  - name: berth-nginx
    rules:
      - alert: BerthNginxDown
        expr: berth_nginx_up == 0 or (max by (job) (berth_nginx_up offset 1h) unless max by (job) (berth_nginx_up))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The nginx driver does not serve its listeners."
      - alert: BerthNginxPortLost
        expr: berth_nginx_unbound_ports > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Other programs hold {{ $value }} of nginx's ports."
      - alert: BerthNginxRefusing
        expr: rate(berth_nginx_refused_total[2m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.protocol }} {{ $labels.address }}:{{ $labels.port }} is at a connection limit."
      - alert: BerthNginxOldWorkers
        expr: berth_nginx_old_workers > 0.75 * berth_nginx_max_old_workers
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A few more reloads, and nginx must end open connections."
      - alert: BerthNginxEndedConnections
        expr: increase(berth_nginx_evictions_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "nginx had too many old workers, and ended open connections."
      - alert: BerthAgentNotReady
        expr: berth_agent_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.node }} has no rules in place, or no working tunnel."
      - alert: BerthAgentPeersUnreachable
        expr: berth_agent_unreachable_peers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes do not answer {{ $labels.node }} through the tunnel."
