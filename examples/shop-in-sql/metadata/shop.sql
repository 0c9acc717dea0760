-- Orders and a change feed of customers, to hourly revenue by country.

CREATE OR REFRESH STREAMING TABLE orders (
  CONSTRAINT paid EXPECT (cents > 0) ON VIOLATION QUARANTINE
)
COMMENT 'One row for each order'
AS SELECT * FROM STREAM read_files('landing/orders', format => 'json');

CREATE OR REFRESH STREAMING TABLE customers COMMENT 'Each customer as they are now';

CREATE FLOW customer_changes AS AUTO CDC INTO customers
FROM STREAM read_files('landing/customers', format => 'csv')
KEYS (id)
APPLY AS DELETE WHEN op = 'delete'
SEQUENCE BY seq
COLUMNS * EXCEPT (op, seq);

CREATE OR REFRESH MATERIALIZED VIEW hourly_revenue AS
SELECT window.start AS hour, nvl(c.country, 'unknown') AS country, sum(o.cents) AS cents
FROM orders o LEFT JOIN customers c ON c.id = o.customer
GROUP BY window(o.placed, '1 hour'), c.country;
