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
