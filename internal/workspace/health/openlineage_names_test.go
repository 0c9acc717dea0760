package health

import (
	"strings"
	"testing"
)

func TestDatasetsAreNamedByTheConventions(t *testing.T) {
	for _, c := range []struct{ address, table, want string }{
		{"postgresql://u:p%40ss@DB/shop?sslmode=require", "Orders", "postgres://db:5432 shop.public.orders"},
		{"postgres://u:p@db:6432/shop", `sales."Order Items"`, "postgres://db:6432 shop.sales.Order Items"},
		{"postgres://u:p@db", "", "postgres://db:5432 u.public.query:stream"},
		{"mariadb://u:p@db/shop", "Orders", "mysql://db:3306 shop.Orders"},
		{"mysql://u:p@db/shop", "`other`.orders", "mysql://db:3306 other.orders"},
		{"sqlserver://u:p@db?database=shop", "orders", "mssql://db:1433 shop.dbo.orders"},
		{"sqlserver://u:p@db/second?database=shop", "orders", `mssql://db\second:1433 shop.dbo.orders`},
		{"sqlserver://u:p@db:1433/shop", "[sales].[orders]", "mssql://db:1433 shop.sales.orders"},
		{"sqlite://app.db", "orders", "sqlite:///srv/app.db orders"},
		{"kafka://a:9092,b:9092/x,y", "", "kafka://a:9092 x; kafka://a:9092 y"},
		{"s3://bucket/in/a@b/?region=x", "", "s3://bucket in/a@b"},
		{"azblob://box/in?storage_account=acme", "", "wasbs://box@acme.dfs.core.windows.net in"},
		{"sftp://u:${file:keys/p}@host/out", "", "file://host /out"},
		{"file:///data/in", "", "file /data/in"},
		{"landing", "", "file /srv/landing"},
	} {
		sets := serverNames(c.address, "/srv", "stream", datasetOptions{Table: c.table})
		if sets == nil {
			sets = []named{locationName(c.address, "/srv")}
		}
		var got []string
		for _, set := range sets {
			got = append(got, set.Namespace+" "+set.Name)
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s, %s: got %q, want %s", c.address, c.table, got, c.want)
		}
	}
}
