# Prometheus alert rules for sendonce. They assume that it is scraped as the job "sendonce".
# Instances that share a database all show the same wallets, hence `max by`.
groups:
  - name: sendonce
    rules:
      - alert: SendonceDown
        expr: up{job="sendonce"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: SendonceJournalDown
        expr: sendonce_journal_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot read its journal, and sends nothing"

      - alert: SendonceWalletNotRunning
        expr: max by (wallet, chain) (sendonce_lane_held) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No instance runs {{ $labels.wallet }} on {{ $labels.chain }}"

      - alert: SendonceWalletStopped
        expr: max by (wallet, chain) (sendonce_wallet_stopped) == 1
        labels: { severity: page }
        annotations:
          summary: "An internal error has stopped {{ $labels.wallet }} on {{ $labels.chain }}"
          description: "`sendonce wallet list` shows the error. Run `sendonce audit`."

      - alert: SendonceWorkStranded
        expr: max(sendonce_stranded_executions) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} executions have no outcome, and no instance has their wallet"
          description: "`sendonce wallet list` names the address. Put it back into the configuration."

      - alert: SendonceWalletBlocked
        expr: max by (wallet, chain) (sendonce_wallet_blocked) == 1
        labels: { severity: page }
        annotations:
          summary: "An uncertain execution or an outside transaction holds up {{ $labels.wallet }} on {{ $labels.chain }}"
          description: "`sendonce wallet list` names it, and says what to do."

      - alert: SendonceOutsideTransaction
        expr: max by (wallet, chain) (sendonce_wallet_unexplained - sendonce_wallet_unexplained_marked) > 0
        labels: { severity: page }
        annotations:
          summary: "The key of {{ $labels.wallet }} has signed on {{ $labels.chain }} outside sendonce"
          description: "`sendonce wallet list` shows what. If it was none of yours, move the funds. Otherwise dismiss it."

      - alert: SendonceLostWork
        expr: max by (wallet, chain) (sendonce_wallet_unexplained_marked) > 0
        labels: { severity: ticket }
        annotations:
          summary: "The journal lacks {{ $value }} transactions that {{ $labels.wallet }} sent on {{ $labels.chain }}"
          description: "Clients get them back by repeating their keys. Check that no second server has the wallet."

      - alert: SendoncePaidTwice
        expr: sum by (wallet, chain) (increase(sendonce_events_total{event="wallet.duplicate"}[1h])) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.wallet }} on {{ $labels.chain }} has made a payment twice"
          description: "`sendonce audit` names the execution and both transactions."

      - alert: SendonceWalletPaused
        expr: max by (wallet, chain) (sendonce_wallet_paused) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.wallet }} on {{ $labels.chain }} is paused, and refuses new work"
          description: "`sendonce wallet unpause` shows why before it asks."

      - alert: SendonceExecutionUncertain
        expr: max by (wallet, chain) (sendonce_wallet_uncertain) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} executions of {{ $labels.wallet }} on {{ $labels.chain }} need a decision"
          description: "`sendonce ex list --state uncertain` shows them. Do not pay them again under a new key."

      - alert: SendonceAwaitingApproval
        expr: max by (wallet, chain) (sendonce_wallet_awaiting_approval) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} executions of {{ $labels.wallet }} on {{ $labels.chain }} await approval"
          description: "The console's front page lists them. Unless they say otherwise, they expire after seven days."

      # Too tight for Bitcoin, where an hour can pass without a block.
      - alert: SendonceNoProgress
        expr: |
          max by (wallet, chain) (sendonce_wallet_queued + sendonce_wallet_in_flight) > 0
          unless sum by (wallet, chain) (increase(sendonce_events_total{event=~"execution.(completed|failed)"}[15m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.wallet }} on {{ $labels.chain }} has work, and none has ended in 15 minutes"
          description: "`waitingFor` in an execution's status says why."

      - alert: SendonceLowBalance
        expr: max by (wallet, chain) (sendonce_wallet_low_balance) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.wallet }} on {{ $labels.chain }} needs funds"

      - alert: SendonceLowTokenBalance
        expr: max by (wallet, chain, token) (sendonce_wallet_token_low_balance) == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.wallet }} on {{ $labels.chain }} needs {{ $labels.token }}"

      - alert: SendonceChainUnreachable
        expr: max by (instance, chain, wallet) (sendonce_provider_up) == 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: "No provider of {{ $labels.chain }} answers {{ $labels.instance }}"

      - alert: SendonceProviderFailing
        expr: rate(sendonce_provider_errors_total[15m]) / rate(sendonce_provider_calls_total[15m]) > 0.25
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.provider }} on {{ $labels.chain }} leaves many calls unanswered"

      # Some throttling is normal while a limit is learnt. A queue that never empties means that the plan is too small.
      - alert: SendonceProviderAtItsLimit
        expr: |
          min_over_time(sendonce_provider_waiting_calls[15m]) > 0
          or rate(sendonce_provider_throttled_calls_total[15m]) / rate(sendonce_provider_calls_total[15m]) > 0.25
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The rate limit of {{ $labels.provider }} slows payments on {{ $labels.chain }}"
          description: "`sendonce wallet list` shows the limit. Raise it with the provider, or use another."

      - alert: SendonceRequestsFailing
        expr: sum by (instance) (rate(sendonce_http_requests_total{status=~"5.."}[5m])) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} keeps answering 5xx"

      - alert: SendonceWebhooksStuck
        expr: max by (endpoint) (min_over_time(sendonce_webhooks_pending[15m])) > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "The queue of webhook {{ $labels.endpoint }} does not empty"
