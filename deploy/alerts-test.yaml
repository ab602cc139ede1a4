# For `promtool test rules`.
rule_files: [chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: berth_log_cut_by_size
        values: 0x30 1x90
    promql_expr_test:
      - expr: count(ALERTS{alertname="BerthHistoryCutShort", alertstate="firing"})
        eval_time: 80m
        exp_samples: []
      - expr: count(ALERTS{alertname="BerthHistoryCutShort", alertstate="firing"})
        eval_time: 100m
        exp_samples: [{labels: "{}", value: 1}]
  # A pool whose numbers are all cooling, or whose balancers are all cordoned, uses nothing and has no room.
  - interval: 1m
    input_series:
      - {series: 'berth_pool_listeners_used{pool="cooling"}', values: 0x60}
      - {series: 'berth_pool_listeners_capacity{pool="cooling"}', values: 0x60}
      - {series: 'berth_pool_listeners_used{pool="roomy"}', values: 1x60}
      - {series: 'berth_pool_listeners_capacity{pool="roomy"}', values: 4x60}
    promql_expr_test:
      - expr: count by (pool) (ALERTS{alertname="BerthPoolNearlyFull", alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{pool="cooling"}', value: 1}]
