# For `promtool test rules`. Each alert has a host that sets it off, and one that comes close.
rule_files: [../../configs/alerts.yml]
evaluation_interval: 1m
tests:
  - name: the daemon
    interval: 1m
    input_series:
      - {series: 'up{job="colld", instance="bad"}', values: 1 0x20}
      - {series: 'up{job="colld", instance="good"}', values: 1x7 0 0 0 1x10}
      - {series: 'up{job="node", instance="good"}', values: 0x20}
      - {series: 'colld_uptime_seconds{instance="bad"}', values: 50 9 69 9 69 9+60x15}
      - {series: 'colld_uptime_seconds{instance="good"}', values: 5000 9+60x20}
      - {series: 'colld_workers_stuck{instance="bad"}', values: 0 1x20}
      - {series: 'colld_workers_stuck{instance="good"}', values: 0x9 1 0x10}
      - {series: 'colld_log_dropped_lines_total{instance="bad"}', values: 0x5 7x15}
      - {series: 'colld_log_dropped_lines_total{instance="good"}', values: 7x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ColldDown", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldRestarting", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldWorkerStuck", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldLogDropping", instance="bad"}', value: 1}

  - name: certificates, which the tests' clock compares with 1970
    interval: 1m
    input_series:
      - {series: 'colld_certificate_expiry_timestamp_seconds{instance="day"}', values: 86400x5}
      - {series: 'colld_certificate_expiry_timestamp_seconds{instance="week"}', values: 604800x5}
      - {series: 'colld_certificate_expiry_timestamp_seconds{instance="good"}', values: 1900000x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="ColldCertificateAlmostExpired", instance="day"}', value: 1}
          - {labels: '{alertname="ColldCertificateExpiring", instance="day"}', value: 1}
          - {labels: '{alertname="ColldCertificateExpiring", instance="week"}', value: 1}

  - name: jobs
    interval: 1m
    input_series:
      - {series: 'colld_oldest_call_seconds{instance="bad"}', values: 0+60x30}
      - {series: 'colld_oldest_call_seconds{instance="good"}', values: 290x30}
      - {series: 'colld_oldest_forming_seconds{instance="bad"}', values: 0+60x30}
      - {series: 'colld_oldest_forming_seconds{instance="good"}', values: 0x15 0+60x15}
      - {series: 'colld_groups_broken_total{instance="bad", cause="device"}', values: 0x15 1x15}
      - {series: 'colld_groups_broken_total{instance="good", cause="device"}', values: 1x30}
      - {series: 'colld_groups_broken_total{instance="good", cause="mismatch"}', values: 0+1x30}
      - {series: 'colld_link_slowest_bytes_per_second{instance="bad"}', values: 5000000x30}
      - {series: 'colld_link_slowest_bytes_per_second{instance="good"}', values: 110000000x15 5000000x15}
      - {series: 'colld_link_resumes_total{instance="bad"}', values: 0+1x30}
      - {series: 'colld_link_resumes_total{instance="good"}', values: 0x15 900x15}
      - {series: 'colld_quota_refusals_total{instance="bad"}', values: 0+1x30}
      - {series: 'colld_quota_refusals_total{instance="good"}', values: 0x15 900x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ColldJobStuck", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldJobNotForming", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldGroupsBreaking", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldLinkSlow", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldLinksFlapping", instance="bad"}', value: 1}
          - {labels: '{alertname="ColldQuotaRefusing", instance="bad"}', value: 1}
    alert_rule_test:
      - alertname: ColldGroupsBreaking
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, cause: device}
            exp_annotations: {summary: Groups on bad have broken with a device error}

  - name: a forgotten cordon
    interval: 5m
    input_series:
      - {series: 'colld_cordoned{instance="bad"}', values: 1x300}
      - {series: 'colld_cordoned{instance="good"}', values: 0x100 1x200}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 24h10m
        exp_samples:
          - {labels: '{alertname="ColldCordonedForLong", instance="bad"}', value: 1}
