package propose

import (
	"testing"

	"ingest/internal/metadata/secret"
)

func TestSecretsInURLsBecomeReferences(t *testing.T) {
	for written, want := range map[string]string{
		"postgres://ann:pw@db/shop":                 "postgres://ann:${env:S_PASSWORD}@db/shop",
		"postgres://ann:p/w?#@x@db:5432/shop":       "postgres://ann:${env:S_PASSWORD}@db:5432/shop",
		"postgres://ann:12/34@db/shop":              "postgres://ann:${env:S_PASSWORD}@db/shop",
		"postgres://ann:a@b/c@db/shop":              "postgres://ann:${env:S_PASSWORD}@db/shop",
		"postgres://${env:U}:pw@db/shop":            "postgres://${env:U}:${env:S_PASSWORD}@db/shop",
		"postgres://ann:${file:/a/b}@db/shop":       "postgres://ann:${file:/a/b}@db/shop",
		"postgres://ann@db/shop":                    "postgres://ann@db/shop",
		"sqlserver://db:1433?user=a&password=p@w":   "sqlserver://db:1433?user=a&password=${env:S_PASSWORD}",
		"https://ann:p/w@api.test/x":                "https://ann:${env:S_PASSWORD}@api.test/x",
		"https://ann:pw@api.test/u/a@b.test":        "https://ann:${env:S_PASSWORD}@api.test/u/a@b.test",
		"https://sk_live:@api.test/x":               "https://${env:S_KEY}@api.test/x",
		"https://api.test:8443/u/a@b.test?page=2":   "https://api.test:8443/u/a@b.test?page=2",
		"https://api.test/x?a=1&api_key=k&sort=key": "https://api.test/x?a=1&api_key=${env:S_API_KEY}&sort=key",
		"landing/a:b@c":                             "landing/a:b@c",
	} {
		if got := (&hider{vault: secret.New(""), sourceName: "s"}).inURL(written, ""); got != want {
			t.Errorf("%s: got %s, want %s", written, got, want)
		}
	}
}

func TestNames(t *testing.T) {
	for source, want := range map[string]string{
		"landing/Web Orders/":                    "web_orders",
		"landing/orders/**/*.csv":                "orders",
		"landing/orders/day=1/2024-01-02.csv.gz": "orders",
		"users.json":                             "users",
		"s3://bucket/2024/":                      "bucket",
		"sqlite://data/app.db":                   "app",
		"postgres://ann:${env:P}@db:5432/shop":   "shop",
		"https://api.test/users/v2?key=${env:K}": "users",
		"https://api.test:8443/${env:PATH_KEY}":  "api_test",
		".":                                      "source",
	} {
		if got := nameOf(source); got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
}
