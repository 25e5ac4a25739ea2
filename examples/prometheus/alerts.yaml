groups:
  - name: tickline
    rules:
      - alert: EngineStalled
        expr: tickline_stalled > 0
        labels: {severity: critical}
        annotations:
          summary: "An engine on {{ $labels.instance }} has work and makes no progress"
          description: "`tickline report --last 5m` names the line that it is stuck in."
      - alert: EngineLosesTime
        expr: sum by (instance, cause) (rate(tickline_excess_seconds_total{cause!="hang"}[5m])) / on (instance) group_left sum by (instance) (rate(tickline_step_duration_seconds_sum[5m])) > 0.08
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loses {{ $value | humanizePercentage }} of its steps' time; the cause is {{ $labels.cause }}"
          description: "`tickline report --last 10m` names the span and the code."
      - alert: RequestsFail
        expr: sum by (instance) (rate(tickline_requests_total{outcome="failed"}[5m])) / sum by (instance) (rate(tickline_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests on {{ $labels.instance }} fail"
      - alert: ProcessDiedOrPanicked
        expr: increase(tickline_incidents_total{cause=~"death|panic"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.cause }} on {{ $labels.instance }}"
      - alert: ProfilerLosesEvents
        expr: increase(tickline_lost_events_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "Tickline's recording on {{ $labels.instance }} is incomplete"
          description: "`tickline report --last 10m` says which budget was too small."
