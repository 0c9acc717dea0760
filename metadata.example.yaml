# The workspace that `ingest demo` builds: a small web shop.
# Each entry under `streams` is one row of the control table; docs/reference/fields.md lists every field.

vars:
  landing: landing

streams:
  # JSON files become bronze.orders, then silver.orders and quarantine.orders, then a gold view.
  - name: orders
    source: ${landing}/orders
    format: json
    owner: checkout
    comment: One row for each order placed.
    tags: [sales]
    filter: channel <> 'test'
    expectations:
      - {name: has_id, expr: order_id IS NOT NULL, action: fail}
      - {name: paid, expr: amount > 0, action: quarantine}
      - {name: has_items, expr: quantity > 0, action: drop}
      - {name: usual_size, expr: quantity <= 10, action: warn}
    # A check judges the whole table before a batch is published.
    checks:
      - {name: one_per_order, unique: [order_id]}
    gold:
      - name: daily_revenue
        comment: Orders and revenue for each day.
        sql: >
          SELECT ordered_at::DATE AS day, count(*) AS orders, sum(amount) AS revenue
          FROM silver.orders GROUP BY ALL
    schema: {amount: "decimal(12,2)"}

  # A CSV feed of changes. Naming the key keeps each customer's whole history (SCD 2).
  - name: customers
    source: ${landing}/customers
    format: csv
    owner: crm
    comment: Each version of each customer.
    tags: [pii]
    cdc_keys: [customer_id]
    sequence_by: [changed_at]
    scd_type: 2
    apply_as_deletes: op = 'delete'
    except_columns: [op, changed_at]

  # A view over both. Its dependencies come from its SQL.
  - name: revenue_by_country
    template: materialized_view
    owner: finance
    comment: Revenue by the country where each customer lives now.
    tags: [sales]
    sql: >
      SELECT c.country, count(*) AS orders, sum(o.amount) AS revenue
      FROM silver.orders o
      JOIN silver.customers c ON c.customer_id = o.customer_id AND c.__END_AT IS NULL
      GROUP BY c.country

# `ingest test` runs the real flows on these rows, in a scratch lake.
tests:
  - name: revenue_follows_a_customer_who_moves
    given:
      orders:
        - {order_id: 1, customer_id: 7, channel: web, quantity: 1, amount: 10.50, ordered_at: "2026-03-01T09:00:00Z"}
        - {order_id: 2, customer_id: 7, channel: web, quantity: 1, amount: -4.00, ordered_at: "2026-03-01T10:00:00Z"}
        - {order_id: 3, customer_id: 7, channel: test, quantity: 1, amount: 99.00, ordered_at: "2026-03-01T11:00:00Z"}
      customers:
        - {customer_id: 7, country: Kenya, op: upsert, changed_at: "2026-03-01T00:00:00Z"}
    expect:
      gold.revenue_by_country: [{country: Kenya, orders: 1, revenue: 10.50}]
      quarantine.orders: [{order_id: 2, _failed_rules: [paid]}]
    then:
      - given:
          customers: [{customer_id: 7, country: Norway, op: upsert, changed_at: "2026-03-02T00:00:00Z"}]
        expect:
          gold.revenue_by_country: [{country: Norway, revenue: 10.50}]
