groups:
  - name: cacheable
    rules:
      - alert: CacheableOutage
        expr: sum by (job) (rate(cacheable_misses_total{reason="outage"}[2m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Redis is down or refuses lookups, so the database takes the calls. Run `cacheable doctor`."
      - alert: CacheableEvictionsLost
        expr: sum by (job, template) (increase(cacheable_lost_evictions_total[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "The eviction queue has overflowed, or a writer of {{ $labels.template }} was dropped before it knew its key. The log says which."
      - alert: CacheableMismatch
        expr: sum by (job, template) (increase(cacheable_mismatches_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "An entry of {{ $labels.template }} was wrong: a write does not evict it, or its key lacks an argument. See `mismatch:` in the log."
      - alert: CacheableErrors
        expr: sum by (job, template) (rate(cacheable_errors_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Calls of {{ $labels.template }} keep failing to use the cache. The log has the fix."
      - alert: CacheableOverload
        expr: sum by (job) (cacheable_queued_callers + cacheable_adaptive_limit) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Misses come faster than the database answers, or than `max_loads` allows."
