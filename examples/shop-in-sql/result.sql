SELECT strftime(hour, '%H:%M') AS hour, country, cents FROM gold.hourly_revenue ORDER BY ALL
