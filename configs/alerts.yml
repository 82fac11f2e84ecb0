# Prometheus's alerts for colld. List this file under rule_files, and call the scrape job "colld".
# The runbook says what to do about each.
groups:
  - name: colld
    rules:
      - alert: ColldDown
        expr: up{job="colld"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "colld on {{ $labels.instance }} does not answer; see `systemctl status colld`"

      - alert: ColldRestarting
        expr: resets(colld_uptime_seconds[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "colld on {{ $labels.instance }} keeps restarting; see `journalctl -u colld`"

      - alert: ColldWorkerStuck
        expr: colld_workers_stuck > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A worker on {{ $labels.instance }} is stuck; restart the daemon"

      - alert: ColldCertificateExpiring
        expr: colld_certificate_expiry_timestamp_seconds - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under three weeks left"

      - alert: ColldCertificateAlmostExpired
        expr: colld_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under two days left"

      - alert: ColldJobStuck
        expr: colld_oldest_call_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A call on {{ $labels.instance }} has waited for five minutes; run `collctl why`"

      - alert: ColldJobNotForming
        expr: colld_oldest_forming_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A group on {{ $labels.instance }} has lacked ranks for five minutes; run `collctl why`"

      # Mismatches, aborts and lost ranks are mostly a job's own doing. These causes are the host's.
      - alert: ColldGroupsBreaking
        expr: increase(colld_groups_broken_total{cause=~"device|internal"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Groups on {{ $labels.instance }} have broken with a {{ $labels.cause }} error"

      # About 0.4 Gbit/s. Raise it to a quarter of what `collctl ping` shows between good hosts.
      - alert: ColldLinkSlow
        expr: colld_link_slowest_bytes_per_second < 50e6
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A job waits for a slow link to {{ $labels.instance }}; `collctl why` says which end is at fault"

      - alert: ColldLinksFlapping
        expr: increase(colld_link_resumes_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Links of {{ $labels.instance }} keep being cut; the log names the peers"

      - alert: ColldQuotaRefusing
        expr: increase(colld_quota_refusals_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "A user on {{ $labels.instance }} keeps hitting a quota; the log says who"

      - alert: ColldLogDropping
        expr: increase(colld_log_dropped_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.instance }} loses lines; check its journal and its disk"

      - alert: ColldCordonedForLong
        expr: colld_cordoned == 1
        for: 24h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has been cordoned for a day; `collctl status` says why"
