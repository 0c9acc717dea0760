package main

import (
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"ingest/internal/testkit"
)

// adds runs `ingest add`, wants some texts in what it proposes, and returns all that it printed.
func (r *rig) adds(args []string, wants ...string) string {
	r.Helper()
	stdout, stderr := r.run(0, append([]string{"add"}, args...)...)
	for _, want := range wants {
		if !strings.Contains(stdout, want) {
			r.Fatalf("no %q in:\n%s%s", want, stdout, stderr)
		}
	}
	return stdout + stderr
}

func TestAddAnAPI(t *testing.T) {
	t.Parallel()
	api, r := newWebHost(t), &rig{t, t.TempDir()}
	api.bodies.Store("/v1/users?api_key=s3cret", `{"tags":["a"],"result":{"people":[{"id":1,"name":"ann"}]},"links":{"next":"?p=2"}}`)
	api.bodies.Store("/v1/users?p=2&api_key=s3cret", `{"result":{"people":[{"id":2,"name":"bo"}]}}`)
	shown := r.adds([]string{api.URL + "/v1/users?api_key=s3cret", "-o", "token=s3cret-2", "-o", "headers.X-Key=s3cret-3", "--write"},
		"name: users", "api_key=${env:USERS_API_KEY}", "token: ${env:USERS_TOKEN}", "X-Key: ${env:USERS_X_KEY}",
		"records_path: result.people", "next_path: links.next", "# 1   ann")
	_, failure := r.run(exitFailed, "add", api.URL+"/gone?api_key=s3cret")
	r.storesNo("s3cret", "")
	if strings.Contains(shown+failure, "s3cret") {
		t.Errorf("a secret is in:\n%s%s", shown, failure)
	}
	sync := r.command("sync")
	sync.Env = append(os.Environ(), "USERS_API_KEY=s3cret", "USERS_TOKEN=t", "USERS_X_KEY=k")
	if output, err := sync.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	r.want("SELECT * FROM silver.users", "1,ann", "2,bo")
}

func TestAddTopics(t *testing.T) {
	t.Parallel()
	broker, r := testkit.StartFakeKafka(t), &rig{t, t.TempDir()}
	send := func(topic, key, value string, settings ...string) {
		broker.Send(&kgo.Record{Topic: broker.Topic(topic, 1, settings...), Key: []byte(key), Value: []byte(value)})
	}
	send("shop.clicks", "7", `{"user":7,"page":"a"}`)
	send("shop.prices", "x", `{"sku":"x","price":1}`, "cleanup.policy=compact")
	send("shop.orders", `{"schema":{},"payload":{"shop":1,"no":2}}`, `{"op":"c","after":{"no":2,"shop":1},"source":{}}`)
	send("shop.log", "", "started")
	send("other", "", "{}")
	shown := r.adds([]string{broker.URL("shop.*"), "--write"},
		"keyed by user", "format: json\n    cdc_keys: [sku]", "format: debezium\n    cdc_keys: [shop, \"no\"]",
		"format: text", broker.URL("shop.orders"))
	if strings.Contains(shown, "other") || strings.Contains(shown, "[user]") ||
		len(broker.GroupOffsets("ingest.shop_clicks", "shop.clicks")) > 0 {
		t.Errorf("got:\n%s", shown)
	}
	r.run(0, "sync")
	r.want("SELECT shop, no FROM silver.shop_orders", "1,2")
}

func TestAddAPostgresSchema(t *testing.T) {
	t.Parallel()
	url, db := testkit.Postgres(t).Database(t)
	r := &rig{t, t.TempDir()}
	_, err := db.Exec(`CREATE SCHEMA sales;
		CREATE TABLE sales."Order Lines" (line int, "order no" int, n numeric(5,2), PRIMARY KEY ("order no", line));
		INSERT INTO sales."Order Lines" VALUES (1, 2, 3.5); CREATE TABLE sales.notes (note text); CREATE TABLE public.other (id int)`)
	r.must(err)
	shown := r.adds([]string{url, "--table", "sales.*", "--write"}, "name: order_lines",
		"cdc_keys: [order_no, line]", "DECIMAL(5,2)", "no primary key", "_PASSWORD}@")
	shown += r.adds([]string{url, "--table", `sales."Order Lines"`, "--json"}, `"cdc_keys":["order_no","line"]`, `"sample":[["1","2","3.50"]]`)
	var traces int
	r.must(db.QueryRow("SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()) + " +
		"(SELECT count(*) FROM pg_publication)").Scan(&traces))
	r.storesNo(testkit.DatabasePassword, "")
	if traces > 0 || strings.Contains(shown, testkit.DatabasePassword) || strings.Contains(shown, "name: other") {
		t.Errorf("%d slots and publications after:\n%s", traces, shown)
	}
}
